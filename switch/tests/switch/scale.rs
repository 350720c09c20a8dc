//! What a switch and its entries cost, when a process has very many.

use std::net::Ipv4Addr;

use homafab_base::Port;
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{Action, Entry, Match, Schema, Target};
use homafab_switch::Switch;

use crate::bench::*;
use crate::loading::pipeline;

const ROUTES: u32 = 4_000;

fn schema() -> Schema {
    Schema::new(&pipeline(Vec::new()).p4info.unwrap()).unwrap()
}

fn programmed() -> Switch {
    let mut switch = bare_switch();
    switch.set_pipeline(pipeline(homafab_p4src::BMV2_JSON.into())).unwrap();
    switch
}

/// Addresses that are scattered, so that no two routes merge.
fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(number.wrapping_mul(0x9E37_79B1))
}

fn port_of(number: u32) -> Port {
    Port(1 + number as u16 % 3)
}

fn write_route(switch: &mut Switch, schema: &Schema, kind: update::Type, number: u32) {
    let action = Action::new("route", [("port", port_of(number).0.into()), ("src_mac", 1), ("dst_mac", 2)]);
    let entry = Entry::new("ipv4_routes", [("dst", Match::Prefix(address(number).to_bits().into(), 32))], action);
    let entity = Some(schema.encode(&entry).unwrap().into());
    switch.write(vec![p4::Update { r#type: kind.into(), entity }]).unwrap();
}

#[test]
fn a_further_switch_with_the_same_program_takes_under_64_kib() {
    let mut switches = vec![programmed()];
    let kept = allocation_counter::measure(|| switches.push(programmed())).bytes_current;
    assert!(kept < 64 << 10, "{kept}");
}

#[test]
fn a_route_takes_under_a_hundred_bytes() {
    let (mut switch, schema) = (programmed(), schema());
    let write_all = || (0..ROUTES).for_each(|number| write_route(&mut switch, &schema, update::Type::Insert, number));
    let kept = allocation_counter::measure(write_all).bytes_current;
    assert!(kept < 100 * i64::from(ROUTES), "{kept}");
}

/// The table passes through each way of being searched as it grows, and as it shrinks again.
#[test]
fn each_write_holds_from_the_next_packet_on_at_any_size() {
    let (mut bench, schema) = (Bench::new(), schema());
    let ports = |bench: &mut Bench, number| -> Vec<_> {
        bench.pass(&ip(&address(number).to_string(), UDP, 0, &[0; 8])).iter().map(|(_, port, _)| *port).collect()
    };
    for number in 1..ROUTES {
        write_route(bench.controller.target(), &schema, update::Type::Insert, number);
        for known in if number.is_power_of_two() { 1..=number } else { number..=number } {
            assert_eq!(ports(&mut bench, known), [port_of(known)]);
        }
    }
    for number in (1..ROUTES).rev() {
        write_route(bench.controller.target(), &schema, update::Type::Delete, number);
        assert_eq!(ports(&mut bench, number), [Port(1), Port(2), Port(3)], "a packet with no route is flooded");
    }
}

#[test]
fn a_whole_counter_is_read_with_the_cells_that_were_never_touched() {
    let mut bench = Bench::new();
    for tos in [0, 0, 8 << 2] {
        bench.pass(&udp(tos, 100));
    }
    let query = p4::CounterEntry { counter_id: schema().counter_id("queue_traffic").unwrap(), index: None, data: None };
    let cell = |found: p4::Entity| match found.entity {
        Some(Entity::CounterEntry(cell)) => (cell.index.unwrap().index, cell.data.unwrap().byte_count),
        other => panic!("{other:?}"),
    };
    let all: Vec<_> = bench.controller.target().read(vec![query.into()]).unwrap().into_iter().map(cell).collect();
    assert_eq!((all.len(), &all[7..11]), (4096, &[(7, 0), (8, 200), (9, 100), (10, 0)][..]));
}
