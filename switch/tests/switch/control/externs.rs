//! Digests, value sets, registers, logs, assertions, and egress for a port that does not exist.

use homafab_p4runtime::Code;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::p4_data::Data;
use homafab_p4runtime::proto::v1::update::Type;
use homafab_p4runtime::proto::v1::{self as p4, field_match};
use homafab_switch::Notice;

use super::rig::*;

fn bits(bytes: &[u8]) -> p4::P4Data {
    p4::P4Data { data: Some(Data::Bitstring(bytes.into())) }
}

fn learn(rig: &mut Rig, keys: &[u8]) {
    keys.iter().for_each(|key| _ = rig.ask(Op::Learn, *key, 0));
}

#[test]
fn digests_come_in_lists_and_again_only_after_an_acknowledgement_or_its_timeout() {
    let mut rig = Rig::new();
    let digest_id = id_of(&rig.p4info.digests[0].preamble);
    let list = |list_id, keys: &[u8]| {
        let digest = |key: &u8| Data::Struct(p4::P4StructLike { members: vec![bits(&[9]), bits(&[*key])] });
        let data = keys.iter().map(|key| p4::P4Data { data: Some(digest(key)) }).collect();
        [Notice::Digests(p4::DigestList { digest_id, list_id, data, timestamp: 0 })]
    };
    learn(&mut rig, &[1]);
    assert_eq!(rig.wait(100), []);

    let config = p4::digest_entry::Config { max_timeout_ns: 10_000_000, max_list_size: 2, ack_timeout_ns: 500_000_000 };
    let entry = Entity::DigestEntry(p4::DigestEntry { digest_id, config: Some(config) });
    rig.insert(entry.clone());
    assert_eq!(rig.read(Entity::DigestEntry(Default::default())), std::slice::from_ref(&entry));
    learn(&mut rig, &[1, 1, 2, 3]);
    assert_eq!(rig.wait(9), list(1, &[1, 2]));
    assert_eq!(rig.wait(1), list(2, &[3]));

    assert!(rig.both(|switch| switch.acknowledge(&p4::DigestListAck { digest_id, list_id: 2 }).is_ok()));
    learn(&mut rig, &[1, 2, 3]);
    assert_eq!(rig.wait(490), list(3, &[3]));
    learn(&mut rig, &[1, 3]);
    assert_eq!(rig.wait(10), list(4, &[1]));

    assert_eq!(rig.write(Type::Delete, entry), Code::Ok);
    learn(&mut rig, &[7]);
    assert_eq!(rig.wait(100), []);
}

#[test]
fn a_value_set_steers_the_parser_and_a_write_replaces_its_members() {
    let mut rig = Rig::new();
    let value_set_id = id_of(&rig.p4info.value_sets[0].preamble);
    let set = |types: &[u8]| {
        let member = |low: &u8| {
            let exact = field_match::FieldMatchType::Exact(field_match::Exact { value: vec![0x88, *low] });
            p4::ValueSetMember { r#match: vec![p4::FieldMatch { field_id: 1, field_match_type: Some(exact) }] }
        };
        Entity::ValueSetEntry(p4::ValueSetEntry { value_set_id, members: types.iter().map(member).collect() })
    };
    let parsed = |rig: &mut Rig| {
        [1, 2, 3].map(|low| {
            let mut frame = frame(Op::Pass, 0, 0);
            frame[13] = low;
            rig.pass(&frame)[0].1[17]
        })
    };
    assert_eq!(parsed(&mut rig), [0, 0, 0]);
    rig.modify(set(&[1, 2]));
    assert_eq!(parsed(&mut rig), [1, 1, 0]);
    rig.modify(set(&[3]));
    assert_eq!(rig.write(Type::Modify, set(&[1, 2, 3])), Code::ResourceExhausted);
    assert_eq!(rig.write(Type::Modify, set(&[1, 1])), Code::AlreadyExists);
    assert_eq!(rig.write(Type::Insert, set(&[1])), Code::InvalidArgument);
    assert_eq!(parsed(&mut rig), [0, 0, 1]);
    assert_eq!(rig.read(Entity::ValueSetEntry(Default::default())), [set(&[3])]);
}

#[test]
fn a_controller_writes_and_reads_a_register() {
    let mut rig = Rig::new();
    let register = rig.p4info.registers.iter().find(|register| register.size == 4).unwrap();
    let register_id = id_of(&register.preamble);
    let cell = |index, value: &[u8]| {
        Entity::RegisterEntry(p4::RegisterEntry {
            register_id,
            index: Some(p4::Index { index }),
            data: Some(bits(value)),
        })
    };
    assert_eq!(rig.ask(Op::Pass, 2, 0), 1);
    rig.modify(cell(2, &[40]));
    assert_eq!(rig.ask(Op::Pass, 2, 0), 41);
    assert_eq!(rig.write(Type::Modify, cell(2, &[1, 0])), Code::InvalidArgument);
    assert_eq!(rig.write(Type::Modify, cell(4, &[1])), Code::OutOfRange);
    let all = [cell(0, &[0]), cell(1, &[0]), cell(2, &[40]), cell(3, &[0])];
    assert_eq!(rig.read(Entity::RegisterEntry(Default::default())), all);
}

#[test]
fn log_lines_are_filled_in_and_a_failed_assertion_drops_its_packet() {
    let mut rig = Rig::new();
    assert_eq!(rig.pass(&frame(Op::Check, 254, 0)).len(), 1);
    assert_eq!(rig.wait(0), [Notice::Log("key 254 is -2 with a sign".into())]);
    assert_eq!(rig.pass(&frame(Op::Check, 0, 0)), []);
    let [_, Notice::Failure(text)] = &rig.wait(0)[..] else { panic!("a line and a failure should be reported") };
    assert!(text.starts_with("control.p4:") && text.ends_with("assert(hdr.request.key != 0) failed"), "{text}");
}

#[test]
fn egress_runs_for_a_port_that_does_not_exist() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask(Op::Detour, 0, 0), 77);
    let mut unrouted = frame(Op::Pass, 0, 0);
    unrouted[5] = 2;
    assert_eq!(rig.pass(&unrouted), []);
    assert_eq!(rig.both(|switch| switch.counts().pipeline_drops), 1);
}
