//! What other servers return, and ours does not.

use homafab_p4runtime::Status;
use homafab_p4runtime::proto::config::v1 as info;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::field_match::{self, FieldMatchType};
use homafab_p4runtime::proto::v1::{p4_data, table_action};
use serde_json::json;

use super::*;

/// Answers each query with what a function gives.
struct Scripted<F>(F);

impl<F: FnMut(Entity) -> Result<Vec<Entity>, Status>> Target for Scripted<F> {
    fn pipeline(&mut self) -> Result<Option<p4::ForwardingPipelineConfig>, Error> {
        Ok(None)
    }

    fn set_pipeline(&mut self, _: p4::ForwardingPipelineConfig) -> Result<(), Error> {
        panic!("`tables` only reads")
    }

    fn write(&mut self, _: Vec<p4::Update>) -> Result<(), Error> {
        panic!("`tables` only reads")
    }

    fn read(&mut self, mut queries: Vec<p4::Entity>) -> Result<Vec<p4::Entity>, Error> {
        let found = self.0(queries.remove(0).entity.unwrap())?;
        Ok(found.into_iter().map(|entity| p4::Entity { entity: Some(entity) }).collect())
    }
}

fn named(id: u32, name: &str) -> Option<info::Preamble> {
    Some(info::Preamble { id, name: name.into(), ..Default::default() })
}

fn program() -> P4Info {
    let field = |id, name: &str, bitwidth| info::MatchField { id, name: name.into(), bitwidth, ..Default::default() };
    let port = info::action::Param { id: 1, name: "port".into(), bitwidth: 0, ..Default::default() };
    let match_fields = vec![field(1, "vrf", 0), field(2, "tag", 160)];
    P4Info {
        tables: vec![info::Table { preamble: named(1, "routes"), match_fields, ..Default::default() }],
        actions: vec![info::Action { preamble: named(2, "send"), params: vec![port] }],
        action_profiles: vec![info::ActionProfile {
            preamble: named(3, "ecmp"),
            with_selector: true,
            ..Default::default()
        }],
        value_sets: vec![info::ValueSet { preamble: named(4, "ports"), r#match: vec![field(1, "port", 16)], size: 4 }],
        registers: vec![info::Register { preamble: named(5, "seen"), ..Default::default() }],
        ..Default::default()
    }
}

fn send(port: &str) -> Option<p4::Action> {
    Some(p4::Action { action_id: 2, params: vec![p4::action::Param { param_id: 1, value: port.into() }] })
}

fn exact(field_id: u32, value: &[u8]) -> p4::FieldMatch {
    let exact = field_match::Exact { value: value.into() };
    p4::FieldMatch { field_id, field_match_type: Some(FieldMatchType::Exact(exact)) }
}

fn answer(query: Entity) -> Result<Vec<Entity>, Status> {
    let entry = |key: Vec<_>, action| {
        let action = Some(p4::TableAction { r#type: Some(action) });
        Entity::TableEntry(p4::TableEntry { table_id: 1, r#match: key, action, ..Default::default() })
    };
    Ok(match query {
        Entity::TableEntry(query) if query.is_default_action => return Err(Status::internal("no default")),
        Entity::TableEntry(_) => {
            let choice = |port, weight| p4::ActionProfileAction { action: send(port), weight, watch_kind: None };
            let action_profile_actions = vec![choice("a", 1), choice("b", 3)];
            let set = p4::ActionProfileActionSet { action_profile_actions, ..Default::default() };
            vec![
                entry(vec![exact(9, &[1]), exact(1, b"red")], table_action::Type::ActionProfileActionSet(set)),
                entry(vec![exact(2, &[0xAB; 17]), exact(1, b"blue")], table_action::Type::ActionProfileGroupId(7)),
            ]
        }
        Entity::ActionProfileMember(query) => {
            vec![Entity::ActionProfileMember(p4::ActionProfileMember { member_id: 8, action: send("c"), ..query })]
        }
        Entity::ActionProfileGroup(query) => {
            let members = vec![p4::action_profile_group::Member { member_id: 8, weight: 2, watch_kind: None }];
            vec![Entity::ActionProfileGroup(p4::ActionProfileGroup { group_id: 7, members, ..query })]
        }
        Entity::ValueSetEntry(query) => {
            let members = vec![p4::ValueSetMember { r#match: vec![exact(1, &[1, 0])] }];
            vec![Entity::ValueSetEntry(p4::ValueSetEntry { members, ..query })]
        }
        Entity::RegisterEntry(_) => Vec::from([0, 5].map(|value| {
            let data = Some(p4::P4Data { data: Some(p4_data::Data::Bitstring(vec![value])) });
            Entity::RegisterEntry(p4::RegisterEntry { register_id: 5, index: Some(p4::Index { index: 3 }), data })
        })),
        _ => return Err(Status::unimplemented("not yet")),
    })
}

#[test]
fn selectors_strings_wide_keys_and_refusals_are_all_shown() {
    let p4info = program();
    let listings: Vec<_> =
        objects::all(&p4info).iter().map(|object| read(&mut Scripted(answer), &p4info, object).unwrap()).collect();
    let expected = [
        "table routes",
        "  vrf=blue tag=0xababababababababababababababababab -> group 7",
        "  vrf=red #9=0x1 -> one of [send(port=a), 3 x send(port=b)]",
        "  not read: the switch answered Internal: no default",
        "action_profile ecmp",
        "  member 8 -> send(port=c)",
        "  group 7 -> one of [2 x member 8]",
        "value_set ports",
        "  port=256",
        "register seen",
        "  [3] 5",
        "replication multicast_groups",
        "  not read: the switch answered Unimplemented: not yet",
    ];
    assert_eq!(listings[..5].iter().flat_map(Listing::lines).collect::<Vec<_>>(), expected);
    assert_eq!(listings.iter().map(|it| it.has_failed).collect::<Vec<_>>(), [true, false, false, false, false, false]);
    assert_eq!(
        serde_json::to_value(&listings[1].entries).unwrap(),
        json!([
            { "member": 8, "action": { "name": "send", "params": { "port": "c" } } },
            { "group": 7, "one_of": [{ "member": 8, "weight": 2 }] },
        ])
    );
}
