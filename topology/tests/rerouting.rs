//! Routes have no loop while switches go from one set of them to the next, on seeded random graphs.

use homafab_base::BitRate;
use homafab_topology::{Builder, End, Hardware, LinkId, Routing, SwitchId, Topology};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const SWITCHES: u32 = 7;

/// A ring with a few chords. Some hosts are on two switches.
fn random_graph(rng: &mut ChaCha8Rng) -> Topology {
    let mut builder = Builder::new(Hardware::new(BitRate::from_mbps(1_000)));
    let switches = Vec::from_iter((0..SWITCHES).map(|number| builder.add_switch(format!("s{number}"))));
    for (index, switch) in switches.iter().enumerate() {
        let other = switches[(index + rng.random_range(1..switches.len())) % switches.len()];
        let host = builder.add_host_on(*switch);
        builder.join([*switch, switches[(index + 1) % switches.len()]], builder.cable());
        if rng.random() {
            builder.join([*switch, other], builder.cable());
        } else {
            builder.add_bonded_nic(host, other, builder.cable());
        }
    }
    builder.build().unwrap()
}

/// Whether a packet could loop while each switch has either of these two.
fn can_loop(topology: &Topology, either: [&Routing; 2]) -> bool {
    (0..topology.hosts().len()).any(|host| {
        let next = |switch: SwitchId| {
            let hops = either.map(|routing| routing.routes(switch).nth(host).unwrap().next_hops).concat();
            let ends = topology.ports(switch).filter(move |(port, ..)| hops.iter().any(|hop| hop.port == *port));
            ends.filter_map(|(.., far)| if let End::Port(far) = far { Some(far.switch) } else { None })
        };
        // Only a loop keeps a packet under way for more hops than there are switches.
        let mut under_way = std::collections::BTreeSet::from_iter(topology.switch_ids());
        for _ in 0..SWITCHES {
            under_way = under_way.into_iter().flat_map(next).collect();
        }
        !under_way.is_empty()
    })
}

#[test]
fn two_rounds_leave_no_loop_where_one_would() {
    let mut loops_in_one_round = 0;
    for seed in 0..100 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut topology = random_graph(&mut rng);
        for _ in 0..5 {
            let (old, link) = (Routing::of(&topology), LinkId(rng.random_range(0..topology.links().len() as u32)));
            topology.set_up(link, !topology.link(link).is_up);
            let new = Routing::of(&topology);
            let between = old.on_the_way_to(&new);
            assert!(!can_loop(&topology, [&old, &between]), "seed {seed}");
            assert!(!can_loop(&topology, [&between, &new]), "seed {seed}");
            loops_in_one_round += u32::from(can_loop(&topology, [&old, &new]));
        }
    }
    assert!(loops_in_one_round > 0);
}
