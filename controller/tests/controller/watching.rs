//! The closed loop, on messages that go through the real program.

use homafab_controller::{Controller, Decision, Distribution, Fabric, Plan, Policy, WatchOptions, Watcher};
use homafab_switch::SharedSwitch;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::rig::*;

const UNSCHEDULED: u32 = 10_000;

struct Rig {
    controller: Controller<SharedSwitch>,
    watcher: Watcher,
    rng: ChaCha8Rng,
}

impl Rig {
    fn new(seed: u64) -> Self {
        let (mut controller, mut watcher) = (routed(&Fabric::star(2)), Watcher::new(WatchOptions::new(8, UNSCHEDULED)));
        watcher.resume(&mut controller).unwrap();
        Self { controller, watcher, rng: ChaCha8Rng::seed_from_u64(seed) }
    }

    fn traffic(&mut self, to: u8, sizes: &Distribution, messages: usize) {
        for _ in 0..messages {
            send(self.controller.target(), host(to), sizes.sample(self.rng.random()) as u32);
        }
    }

    fn pushes(&mut self) -> Vec<Decision> {
        self.watcher.step(&mut self.controller).unwrap().into_iter().filter(|decision| decision.pushed).collect()
    }
}

#[test]
fn cutoffs_follow_a_change_from_w2_to_w4_and_then_stay() {
    let (w2, w4) = (preset("w2"), preset("w4"));
    let offline = Plan::compute(&w4, 8, UNSCHEDULED);
    for seed in 0..5 {
        let mut rig = Rig::new(seed);
        let steady =
            |rig: &mut Rig, sizes| (0..20).map(|_| (rig.traffic(1, sizes, 1_000), rig.pushes().len()).1).sum::<usize>();
        assert_eq!(steady(&mut rig, &w2), 1);
        // The change comes in the middle of the first of three intervals.
        rig.traffic(1, &w2, 500);
        for messages in [500, 1_000, 1_000] {
            rig.traffic(1, &w4, messages);
            rig.pushes();
        }
        let found = Plan::evaluate(&w4, rig.controller.policy().unwrap().destinations[&host(1)], UNSCHEDULED);
        assert_eq!(found.levels.len(), offline.levels.len());
        for (found, offline) in found.levels.iter().zip(&offline.levels) {
            assert!((found.byte_share - offline.byte_share).abs() < 0.05, "{found:?} {offline:?}");
        }
        assert_eq!(steady(&mut rig, &w4), 0);
    }
}

#[test]
fn each_destination_gets_its_own_cutoffs_once_it_has_enough_messages() {
    let mut rig = Rig::new(1);
    rig.traffic(1, &preset("w1"), 2_000);
    rig.traffic(2, &preset("w5"), 150);
    assert_eq!(rig.pushes().iter().map(|push| push.destination).collect::<Vec<_>>(), [Some(host(1))]);
    rig.traffic(2, &preset("w5"), 150);
    assert_eq!(rig.pushes()[0].messages, 300);
    assert_eq!([1, 2].map(|to| send(rig.controller.target(), host(to), 5_000).1 == 7), [false, true]);
}

#[test]
fn a_restarted_switch_gets_its_cutoffs_back() {
    let mut rig = Rig::new(1);
    rig.traffic(1, &preset("w3"), 1_000);
    assert_eq!(rig.pushes().len(), 1);
    let before = rig.controller.policy().unwrap();
    rig.controller = routed(&Fabric::star(2));
    rig.watcher.resume(&mut rig.controller).unwrap();
    assert_eq!(rig.controller.policy().unwrap(), before);
}

#[test]
fn cutoffs_that_already_suit_the_traffic_gain_the_limit_for_senders_without_incoming() {
    let mut controller = routed(&Fabric::star(2));
    controller.push(&Policy::uniform(Plan::compute(&preset("w1"), 8, UNSCHEDULED).cutoffs)).unwrap();
    assert_eq!(send_with_incoming(controller.target(), host(1), 1, 0).1, 0);
    Watcher::new(WatchOptions::new(8, UNSCHEDULED)).resume(&mut controller).unwrap();
    assert_eq!(send_with_incoming(controller.target(), host(1), 1, 0).1, 7);
    assert_eq!(send_with_incoming(controller.target(), host(1), UNSCHEDULED + 1, 0).1, 0);
}

#[test]
fn reading_the_whole_counter_gives_the_same_decisions() {
    let [by_cell, whole] = [false, true].map(|reads_whole_counter| {
        let (mut rig, mut options) = (Rig::new(1), WatchOptions::new(8, UNSCHEDULED));
        options.reads_whole_counter = reads_whole_counter;
        rig.watcher = Watcher::new(options);
        rig.watcher.resume(&mut rig.controller).unwrap();
        rig.traffic(1, &preset("w1"), 500);
        rig.traffic(2, &preset("w4"), 500);
        Vec::from_iter(rig.pushes().into_iter().map(|push| (push.destination, push.messages, push.plan)))
    });
    assert_eq!(by_cell.len(), 2);
    assert_eq!(by_cell, whole);
}
