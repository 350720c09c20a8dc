//! Pushes that are watched, and cut short, at every write.

use homafab_base::{Cutoffs, Level};
use homafab_controller::{Controller, Error, Fabric, Policy};
use homafab_p4runtime::proto::v1::{Entity, ForwardingPipelineConfig, Update};
use homafab_p4runtime::{self as p4runtime, Status, Target};
use homafab_switch::SharedSwitch;

use crate::rig::*;

/// A connection that applies only so many updates, last of each batch first, and then fails.
struct Doomed {
    switch: SharedSwitch,
    updates_left: usize,
    /// Whether it goes dead, or refuses the update.
    is_killed: bool,
}

impl Target for Doomed {
    fn pipeline(&mut self) -> Result<Option<ForwardingPipelineConfig>, p4runtime::Error> {
        self.switch.pipeline()
    }

    fn set_pipeline(&mut self, config: ForwardingPipelineConfig) -> Result<(), p4runtime::Error> {
        self.switch.set_pipeline(config)
    }

    fn write(&mut self, updates: Vec<Update>) -> Result<(), p4runtime::Error> {
        for (index, update) in updates.into_iter().enumerate().rev() {
            self.updates_left = self.updates_left.checked_sub(1).ok_or_else(|| match self.is_killed {
                true => Status::aborted("killed").into(),
                false => p4runtime::Error::Updates(vec![(index, Status::resource_exhausted("full"))]),
            })?;
            self.switch.write(vec![update])?;
        }
        Ok(())
    }

    fn read(&mut self, entities: Vec<Entity>) -> Result<Vec<Entity>, p4runtime::Error> {
        self.switch.read(entities)
    }
}

fn policy(shared: &[u32], own: &[(u8, &[u32])]) -> Policy {
    let cutoffs = |limits| Cutoffs::from_limits(Level::HIGHEST, limits);
    let mut policy = Policy::uniform(cutoffs(shared));
    policy.destinations.extend(own.iter().map(|(number, limits)| (host(*number), cutoffs(limits))));
    policy
}

/// Whether real packets to every host get the levels that the policy gives.
fn is_in_force(switch: &SharedSwitch, policy: &Policy) -> bool {
    let mut probes =
        [1, 2, 3, 9].map(host).into_iter().flat_map(|to| [1, 15, 25, 150, 250, 5_000_000].map(|length| (to, length)));
    probes
        .all(|(to, length)| send(switch, to, length).1 == policy.cutoffs_for(Some(to)).unwrap().level_for(length).get())
}

#[test]
fn a_push_killed_at_any_write_leaves_one_whole_plan_and_the_next_cleans_up() {
    let (old, new) = (policy(&[100, 200], &[(1, &[10])]), policy(&[20], &[(2, &[10, 20, 200]), (9, &[200])]));
    let mut outcomes = Vec::new();
    for next in [&old, &new] {
        for updates_left in 0.. {
            let mut controller = routed(&Fabric::star(4));
            controller.push(&old).unwrap();
            let switch = controller.target().clone();
            let finished = Controller::attach(Doomed { switch: switch.clone(), updates_left, is_killed: true })
                .unwrap()
                .push(&new)
                .is_ok();
            outcomes.push((is_in_force(&switch, &old), is_in_force(&switch, &new)));
            assert_eq!(
                controller.policy().unwrap(),
                if is_in_force(&switch, &old) { old.clone() } else { new.clone() }
            );

            controller.push(next).unwrap();
            assert!(is_in_force(&switch, next) && controller.push(next).unwrap().is_empty());
            if finished {
                break;
            }
        }
    }
    assert!(outcomes.len() > 30 && outcomes.iter().all(|(is_old, is_new)| is_old != is_new), "{outcomes:?}");
}

#[test]
fn a_dry_run_lists_what_a_push_then_does_and_changes_nothing() {
    let (mut controller, wanted) = (routed(&Fabric::star(4)), policy(&[100], &[]));
    let listed = Controller::attach(controller.target().clone()).unwrap().dry_run().push(&wanted).unwrap();
    assert_eq!(controller.policy().unwrap(), Policy::default());
    let expected = [
        "insert cutoffs [bank=1 length=1..100] -> set_level(level=7)",
        "insert cutoffs [bank=1 length=101..1048575] -> set_level(level=6)",
        "modify plan [default] -> set_plan(bank=1, top_level=7)",
    ];
    assert_eq!(listed.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
    assert_eq!(controller.push(&wanted).unwrap(), listed);
    assert!(controller.route(&Fabric::star(4), 0).unwrap().is_empty());
}

#[test]
fn a_failed_write_names_its_table_its_entry_and_its_cause() {
    let switch = routed(&Fabric::star(4)).target().clone();
    let error =
        Controller::attach(Doomed { switch, updates_left: 0, is_killed: false }).unwrap().push(&policy(&[100], &[]));
    let expected = "the switch refused to insert cutoffs [bank=1 length=101..1048575] -> set_level(level=6): ResourceExhausted: full";
    assert_eq!(error.unwrap_err().to_string(), expected);
}

#[test]
fn another_program_is_replaced_only_by_force() {
    let mut switch = routed(&Fabric::star(4)).target().clone();
    let mut other = switch.pipeline().unwrap().unwrap();
    other.p4info.as_mut().unwrap().tables.retain(|table| table.preamble.as_ref().unwrap().name != "cutoffs");
    (other.p4_device_config, other.cookie) = (homafab_p4src::BMV2_JSON.into(), None);
    switch.set_pipeline(other).unwrap();
    assert!(matches!(Controller::install(switch.clone(), false), Err(Error::ForeignProgram(_))));
    assert!(Controller::install(switch.clone(), true).unwrap().installed_program());
    assert!(!Controller::install(switch, true).unwrap().installed_program());
}

#[test]
fn the_limit_for_senders_without_incoming_flips_with_the_plan() {
    let (mut controller, mut wanted) = (routed(&Fabric::star(4)), policy(&[100], &[]));
    for (limit, levels) in [(Some(1_000), [7, 6, 0]), (Some(100), [7, 0, 0]), (None, [0, 0, 0])] {
        wanted.unsched_bytes = limit;
        controller.push(&wanted).unwrap();
        assert_eq!(controller.policy().unwrap(), wanted);
        let level = |length| send_with_incoming(controller.target(), host(1), length, 0).1;
        assert_eq!([100, 1_000, 1_001].map(level), levels);
        assert!(controller.push(&wanted).unwrap().is_empty());
    }
}

#[test]
fn a_program_from_before_that_limit_still_takes_the_cutoffs() {
    let mut switch = routed(&Fabric::star(4)).target().clone();
    let mut older = switch.pipeline().unwrap().unwrap();
    let p4info = older.p4info.as_mut().unwrap();
    let mut preambles = p4info.actions.iter().filter_map(|action| action.preamble.as_ref());
    let id = preambles.find(|preamble| preamble.name == "set_plan_with_limit").unwrap().id;
    p4info.tables.iter_mut().for_each(|table| table.action_refs.retain(|action| action.id != id));
    (older.p4_device_config, older.cookie) = (homafab_p4src::BMV2_JSON.into(), None);
    switch.set_pipeline(older).unwrap();

    let (mut controller, mut wanted) = (Controller::install(switch, false).unwrap(), policy(&[100], &[]));
    assert!(!controller.has_unscheduled_limit());
    wanted.unsched_bytes = Some(1_000);
    controller.push(&wanted).unwrap();
    assert_eq!(controller.policy().unwrap(), policy(&[100], &[]));
    assert!(controller.push(&wanted).unwrap().is_empty());
}
