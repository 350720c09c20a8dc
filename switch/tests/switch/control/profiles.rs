//! Action profiles and selectors. The selector's hash is the identity, so a flow picks `flow % total weight`.

use homafab_base::Port;
use homafab_p4runtime::Code;
use homafab_p4runtime::proto::v1::action_profile_group::{Member, member::WatchKind};
use homafab_p4runtime::proto::v1::entity::Entity::{self, TableEntry};
use homafab_p4runtime::proto::v1::table_action::Type::{
    ActionProfileActionSet, ActionProfileGroupId, ActionProfileMemberId,
};
use homafab_p4runtime::proto::v1::update::Type;
use homafab_p4runtime::proto::v1::{self as p4};

use super::rig::*;

const MISS: u8 = 255;

fn profile_id(rig: &Rig, with_selector: bool) -> u32 {
    id_of(&rig.p4info.action_profiles.iter().find(|profile| profile.with_selector == with_selector).unwrap().preamble)
}

fn member(rig: &Rig, with_selector: bool, member_id: u32, action: p4::Action) -> Entity {
    let action_profile_id = profile_id(rig, with_selector);
    Entity::ActionProfileMember(p4::ActionProfileMember { action_profile_id, member_id, action: Some(action) })
}

/// Group 1, of these members and weights. Each member watches the port with its number.
fn group(rig: &Rig, members: &[(u8, i32)]) -> Entity {
    let member = |&(id, weight): &(u8, i32)| Member {
        member_id: id.into(),
        weight,
        watch_kind: Some(WatchKind::WatchPort(vec![id])),
    };
    let (action_profile_id, members) = (profile_id(rig, true), members.iter().map(member).collect());
    Entity::ActionProfileGroup(p4::ActionProfileGroup { action_profile_id, group_id: 1, members, max_size: 8 })
}

/// Members 1 and 2 of the selector answer 10 and 20. Key 1 has group 1, in which they weigh 1 and 2.
fn with_group() -> Rig {
    let mut rig = Rig::new();
    for id in [1, 2] {
        rig.insert(member(&rig, true, id.into(), rig.action("answer", 10 * id)));
    }
    rig.insert(group(&rig, &[(1, 1), (2, 2)]));
    rig.insert(TableEntry(rig.entry("by_selector", 1, Some(ActionProfileGroupId(1)))));
    rig
}

fn picks(rig: &mut Rig, key: u8) -> [u8; 4] {
    [0, 1, 2, 3].map(|flow| rig.ask(Op::Select, key, flow))
}

#[test]
fn entries_follow_their_member_and_keep_it_from_being_deleted() {
    let mut rig = Rig::new();
    let entries = [1, 2].map(|key| TableEntry(rig.entry("by_profile", key, Some(ActionProfileMemberId(7)))));
    assert_eq!(rig.write(Type::Insert, entries[0].clone()), Code::NotFound);
    rig.insert(member(&rig, false, 7, rig.action("answer", 5)));
    entries.iter().for_each(|entry| rig.insert(entry.clone()));
    assert_eq!([1, 2, 3].map(|key| rig.ask(Op::Profile, key, 0)), [5, 5, 0]);
    assert_eq!(rig.read(TableEntry(rig.all("by_profile"))), entries);

    // The program sets the result to 100 if the action that ran was `forward`.
    let forward = member(&rig, false, 7, rig.action("forward", 2));
    rig.modify(forward.clone());
    let [(port, answer)] = &rig.pass(&frame(Op::Profile, 2, 0))[..] else { panic!("one frame should leave") };
    assert_eq!((*port, answer[17]), (2, 100));
    assert_eq!(rig.read(Entity::ActionProfileMember(Default::default())), std::slice::from_ref(&forward));

    for entry in entries {
        assert_eq!(rig.write(Type::Delete, forward.clone()), Code::FailedPrecondition);
        assert_eq!(rig.write(Type::Delete, entry), Code::Ok);
    }
    assert_eq!(rig.write(Type::Delete, forward), Code::Ok);
}

#[test]
fn a_group_shares_flows_by_weight_and_follows_its_members() {
    let mut rig = with_group();
    rig.insert(TableEntry(rig.entry("by_selector", 2, Some(ActionProfileMemberId(2)))));
    assert_eq!([1, 2, 3].map(|key| picks(&mut rig, key)), [[10, 20, 20, 10], [20; 4], [MISS; 4]]);
    rig.modify(member(&rig, true, 2, rig.action("answer", 30)));
    assert_eq!(picks(&mut rig, 1), [10, 30, 30, 10]);
    rig.modify(group(&rig, &[(2, 1), (1, 1)]));
    assert_eq!(picks(&mut rig, 1), [10, 30, 10, 30]);
    assert_eq!(rig.read(Entity::ActionProfileGroup(Default::default())), [group(&rig, &[(2, 1), (1, 1)])]);
    rig.modify(group(&rig, &[]));
    assert_eq!(picks(&mut rig, 1), [0; 4]);
}

#[test]
fn a_member_is_left_out_while_the_port_that_it_watches_is_down() {
    let mut rig = with_group();
    for (port, is_up, expected) in
        [(2, false, [10; 4]), (1, false, [0; 4]), (2, true, [20; 4]), (1, true, [10, 20, 20, 10])]
    {
        rig.both(|switch| switch.set_port_is_up(Port(port), is_up));
        assert_eq!(picks(&mut rig, 1), expected);
    }
}

#[test]
fn a_one_shot_set_is_a_group_that_lives_as_long_as_its_entry() {
    let mut rig = with_group();
    let one_shot = |rig: &Rig, key, choices: &[(u8, i32)]| {
        let choice = |&(result, weight): &(u8, i32)| p4::ActionProfileAction {
            action: Some(rig.action("answer", result)),
            weight,
            watch_kind: None,
        };
        let set = p4::ActionProfileActionSet {
            action_profile_actions: choices.iter().map(choice).collect(),
            ..Default::default()
        };
        TableEntry(rig.entry("by_selector", key, Some(ActionProfileActionSet(set))))
    };
    rig.insert(one_shot(&rig, 2, &[(4, 3), (5, 1)]));
    assert_eq!(picks(&mut rig, 2), [4, 4, 4, 5]);
    rig.modify(one_shot(&rig, 2, &[(6, 1), (7, 1)]));
    rig.insert(one_shot(&rig, 3, &[(8, 1)]));
    assert_eq!(rig.write(Type::Modify, one_shot(&rig, 2, &[(9, 1), (9, 0)])), Code::InvalidArgument);
    assert_eq!([1, 2, 3].map(|key| picks(&mut rig, key)), [[10, 20, 20, 10], [6, 7, 6, 7], [8; 4]]);
    assert_eq!(rig.read(TableEntry(rig.entry("by_selector", 2, None))), [one_shot(&rig, 2, &[(6, 1), (7, 1)])]);
    assert_eq!(rig.read(Entity::ActionProfileGroup(Default::default())).len(), 1);
}

#[test]
fn a_wrong_write_gets_the_specifications_code_and_changes_nothing() {
    let mut rig = with_group();
    for id in [1, 2] {
        rig.insert(member(&rig, false, id, rig.action("answer", 1)));
    }
    let cases = [
        (Type::Insert, member(&rig, false, 3, rig.action("answer", 1)), Code::ResourceExhausted),
        (Type::Insert, member(&rig, true, 0, rig.action("answer", 1)), Code::InvalidArgument),
        (Type::Insert, member(&rig, true, 1, rig.action("answer", 1)), Code::AlreadyExists),
        (Type::Modify, member(&rig, true, 1, rig.action("forward", 1)), Code::InvalidArgument),
        (Type::Delete, member(&rig, true, 1, rig.action("answer", 1)), Code::FailedPrecondition),
        (Type::Modify, group(&rig, &[(1, 1), (3, 1)]), Code::NotFound),
        (Type::Modify, group(&rig, &[(1, 1), (1, 1)]), Code::InvalidArgument),
        (Type::Modify, group(&rig, &[(1, 0)]), Code::InvalidArgument),
        (Type::Modify, group(&rig, &[(1, 9)]), Code::ResourceExhausted),
        (Type::Delete, group(&rig, &[]), Code::FailedPrecondition),
        (Type::Modify, TableEntry(rig.entry("by_selector", 1, rig.answer(1))), Code::InvalidArgument),
        (Type::Modify, TableEntry(rig.entry("by_selector", 1, Some(ActionProfileGroupId(2)))), Code::NotFound),
        (Type::Insert, TableEntry(rig.entry("by_profile", 1, Some(ActionProfileGroupId(1)))), Code::InvalidArgument),
        (Type::Insert, TableEntry(rig.entry("flows", 1, Some(ActionProfileMemberId(1)))), Code::InvalidArgument),
        (
            Type::Modify,
            TableEntry(p4::TableEntry { is_default_action: true, ..rig.all("by_profile") }),
            Code::PermissionDenied,
        ),
    ];
    for (kind, entity, code) in cases {
        assert_eq!(rig.write(kind, entity.clone()), code, "{kind:?} {entity:?}");
    }
    assert_eq!(picks(&mut rig, 1), [10, 20, 20, 10]);
}
