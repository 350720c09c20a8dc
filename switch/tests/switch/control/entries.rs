//! Metadata, filters, constant entries and idle timeouts.
#![allow(deprecated, reason = "`controller_metadata` is still served")]

use homafab_p4runtime::Code;
use homafab_p4runtime::proto::v1::entity::Entity::TableEntry;
use homafab_p4runtime::proto::v1::update::Type;
use homafab_p4runtime::proto::v1::{self as p4, table_action};
use homafab_switch::Notice;

use super::rig::*;

const MILLISECOND: i64 = 1_000_000;

#[test]
fn metadata_is_read_back_filters_a_read_and_goes_with_its_entry() {
    let mut rig = Rig::new();
    let no_action = rig.p4info.actions.iter().find(|action| action.params.is_empty()).unwrap();
    let no_action =
        table_action::Type::Action(p4::Action { action_id: id_of(&no_action.preamble), params: Vec::new() });
    let entries = [
        p4::TableEntry { metadata: b"mine".into(), ..rig.entry("flows", 1, rig.answer(1)) },
        p4::TableEntry { controller_metadata: 77, ..rig.entry("flows", 2, rig.answer(2)) },
        rig.entry("flows", 3, Some(no_action)),
    ];
    entries.iter().for_each(|entry| rig.insert(TableEntry(entry.clone())));
    assert_eq!(rig.read(TableEntry(rig.all("flows"))), entries.clone().map(TableEntry));
    let filters = [
        p4::TableEntry { metadata: b"mine".into(), ..rig.all("flows") },
        p4::TableEntry { controller_metadata: 77, ..rig.all("flows") },
        p4::TableEntry { action: entries[2].action.clone(), ..rig.all("flows") },
    ];
    for (filter, entry) in filters.into_iter().zip(&entries) {
        assert_eq!(rig.read(TableEntry(filter)), [TableEntry(entry.clone())]);
    }

    let nonsense = p4::TableEntry { metadata: b"other".into(), idle_timeout_ns: -1, ..rig.entry("flows", 1, None) };
    assert_eq!(rig.write(Type::Delete, TableEntry(nonsense)), Code::Ok);
    let successor = TableEntry(rig.entry("flows", 4, rig.answer(4)));
    rig.insert(successor.clone());
    assert_eq!(rig.read(TableEntry(rig.entry("flows", 4, None))), [successor]);
}

#[test]
fn a_modification_without_an_action_keeps_the_old_one() {
    let mut rig = Rig::new();
    assert_eq!(rig.write(Type::Insert, TableEntry(rig.entry("flows", 1, None))), Code::InvalidArgument);
    rig.insert(TableEntry(rig.entry("flows", 1, rig.answer(5))));
    rig.modify(TableEntry(rig.entry("flows", 1, None)));
    assert_eq!(rig.ask(Op::Flow, 1, 0), 5);
}

#[test]
fn of_a_constant_entry_only_the_counter_can_be_written() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask(Op::Fixed, 1, 0), 11);
    let query = TableEntry(p4::TableEntry { counter_data: Some(Default::default()), ..rig.all("fixed") });
    let [TableEntry(read)] = &rig.read(query.clone())[..] else { panic!("it has one entry") };
    assert_eq!((read.is_const, read.counter_data.unwrap().packet_count), (true, 1));

    assert_eq!(rig.write(Type::Modify, TableEntry(read.clone())), Code::InvalidArgument);
    let with_action = p4::TableEntry { is_const: false, ..read.clone() };
    assert_eq!(rig.write(Type::Modify, TableEntry(with_action.clone())), Code::PermissionDenied);
    let counter_data = Some(p4::CounterData { packet_count: 40, byte_count: 0 });
    let counts = p4::TableEntry { action: None, counter_data, ..with_action };
    assert_eq!(rig.write(Type::Delete, TableEntry(counts.clone())), Code::PermissionDenied);
    rig.modify(TableEntry(counts));
    assert_eq!(rig.read(query), [TableEntry(p4::TableEntry { counter_data, ..read.clone() })]);
}

#[test]
fn an_entry_is_reported_each_time_that_it_has_been_idle_for_its_timeout() {
    let mut rig = Rig::new();
    let timed = p4::TableEntry {
        idle_timeout_ns: 1000 * MILLISECOND,
        metadata: b"m".into(),
        ..rig.entry("flows", 1, rig.answer(1))
    };
    rig.insert(TableEntry(timed.clone()));
    rig.insert(TableEntry(rig.entry("flows", 2, rig.answer(2))));
    for _ in 0..3 {
        assert_eq!(rig.wait(900), []);
        assert_eq!(rig.ask(Op::Flow, 1, 0), 1);
    }
    let table_entry = vec![p4::TableEntry { action: None, ..timed.clone() }];
    let idle = [Notice::Idle(p4::IdleTimeoutNotification { table_entry, timestamp: 0 })];
    assert_eq!(rig.wait(1000), []);
    assert_eq!(rig.wait(100), idle);
    assert_eq!(rig.wait(1000), idle);

    let query = p4::TableEntry { time_since_last_hit: Some(Default::default()), ..rig.entry("flows", 1, None) };
    let [TableEntry(read)] = &rig.read(TableEntry(query))[..] else { panic!("the entry should stay") };
    assert_eq!(read.time_since_last_hit.unwrap().elapsed_ns, 2050 * MILLISECOND);
    assert_eq!(rig.write(Type::Delete, TableEntry(timed)), Code::Ok);
    assert_eq!(rig.wait(5000), []);
}

#[test]
fn only_entries_of_a_table_that_supports_it_take_a_timeout() {
    let mut rig = Rig::new();
    let [TableEntry(route)] = &rig.read(TableEntry(rig.all("macs")))[..] else { panic!("the rig has one route") };
    let default = p4::TableEntry { is_default_action: true, ..rig.all("flows") };
    for entry in [route.clone(), default] {
        assert_eq!(
            rig.write(Type::Modify, TableEntry(p4::TableEntry { idle_timeout_ns: 1, ..entry })),
            Code::InvalidArgument
        );
    }
}
