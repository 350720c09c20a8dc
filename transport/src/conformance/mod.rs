//! Takes any transport through loss, duplication, reordering and incast, on a small network in memory.
//!
//! ```no_run
//! # fn my_transport(_: &homafab_transport::Path) -> Box<dyn homafab_transport::Transport> { unimplemented!() }
//! homafab_transport::conformance::check(my_transport).assert_passed();
//! ```
//!
//! The hosts share one switch, on links of 10 Gbit/s. They send one-way messages and calls of 1 byte to 300 KB, in
//! three traffic entries.
//!
//! | Scenario | The network |
//! |---|---|
//! | `clean` | Loses nothing |
//! | `loss` | Loses 2% of the packets |
//! | `duplication` | Delivers 10% twice |
//! | `reordering` | Holds 5% back, for up to three RTTs |
//! | `all faults` | Does all three |
//! | `incast` | Takes eight senders into one drop-tail buffer of 32 KB |
//! | `marks and trims` | Marks 20% of the ECN-capable packets, and trims 20% of those that [allow it](crate::trimming) |
//! | `garbling` | Puts a truncated or garbled copy in front of 10% |
//!
//! Each scenario runs with real and with elided payloads, and with batches of 1 and of 16 packets. In each run:
//!
//! - Every request and response arrives exactly once, intact and at the right host. A transport that is not
//!   [reliable](crate::Needs::is_reliable) may lose messages, except on the clean network.
//! - No packet exceeds the [MTU](crate::Needs::mtu), overfills its batch or has another host's source address.
//! - Packets have the same lengths and times with elided payloads as with real ones. That holds too when the network
//!   turns some elided bytes into zeros, as a switch does if its P4 program reads them.
//! - Deadlines make progress, and the hosts go quiet at the end.
//! - The same seed gives the same packets.
//! - Nothing panics. Under `garbling` a message may also be lost or damaged, and the hosts need not go quiet.
//!
//! The switch only queues by priority: it does not spray, or write telemetry. A transport that needs
//! [lossless links](crate::LinkControl) gets pause or credit frames in place of drops, and one that needs credits
//! skips the scenarios with random faults.

mod audit;
mod garble;
mod network;
mod run;
mod scenario;
mod signals;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use run::{Driver, Payloads, Run, Sent};
use scenario::{Kind, Scenario};

use crate::{LinkControl, Path, Transport};

/// What became of each scenario.
#[derive(Clone, Debug, Default)]
#[must_use = "call `assert_passed`, or read the failures"]
#[non_exhaustive]
pub struct Report {
    /// The names of those that passed.
    pub passed: Vec<&'static str>,
    /// Those that the transport cannot run, each with the reason.
    pub skipped: Vec<Finding>,
    /// Those that failed, each with the first thing that went wrong.
    pub failed: Vec<Finding>,
}

/// Why a scenario failed or was skipped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The scenario's name.
    pub scenario: &'static str,
    /// What happened, when, and to which host or message.
    pub detail: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.scenario, self.detail)
    }
}

impl Report {
    /// Panics if any scenario failed, or if all were skipped.
    #[track_caller]
    pub fn assert_passed(&self) {
        let lines = |findings: &[Finding]| findings.iter().map(|finding| format!("\n  {finding}")).collect::<String>();
        assert!(self.failed.is_empty(), "the transport does not conform:{}", lines(&self.failed));
        assert!(!self.passed.is_empty(), "every scenario was skipped:{}", lines(&self.skipped));
    }
}

/// Runs every scenario. `make` is called for each run, with the path that the scenario's network has.
pub fn check(make: impl Fn(&Path) -> Box<dyn Transport>) -> Report {
    check_all(None, &make)
}

/// The same with an MTU from 576 to 9,216 in place of 1,500, which the transport must keep to.
pub fn check_with_mtu(mtu: u32, make: impl Fn(&Path) -> Box<dyn Transport>) -> Report {
    check_all(Some(mtu), &make)
}

fn check_all(mtu: Option<u32>, make: &dyn Fn(&Path) -> Box<dyn Transport>) -> Report {
    let mut report = Report::default();
    for scenario in Scenario::all(mtu) {
        if let Some(detail) = reason_to_skip(&scenario, &*make(&scenario.path)) {
            report.skipped.push(Finding { scenario: scenario.name, detail });
            continue;
        }
        match check_scenario(&scenario, make) {
            Ok(()) => report.passed.push(scenario.name),
            Err(detail) => report.failed.push(Finding { scenario: scenario.name, detail }),
        }
    }
    report
}

fn reason_to_skip(scenario: &Scenario, transport: &dyn Transport) -> Option<String> {
    let needs = transport.needs();
    if needs.kernel_tcp.is_some() {
        return Some("it uses the kernel's sockets, which a network in memory cannot carry".into());
    }
    if scenario.path.has_faults && matches!(needs.link_control, Some(LinkControl::Credits(_))) {
        return Some("links with credits repair their own faults".into());
    }
    transport.obstacle()
}

fn check_scenario(scenario: &Scenario, make: &dyn Fn(&Path) -> Box<dyn Transport>) -> Result<(), String> {
    let mtu = make(&scenario.path).needs().mtu;
    if scenario.path.is_mtu_given && mtu > scenario.path.mtu {
        return Err(format!("it needs an MTU of {mtu}, and the path's is {}", scenario.path.mtu));
    }
    for (seed, capacity, eliding) in [(1, 16, Payloads::Elided), (2, 1, Payloads::PartlyZeroed)] {
        let run = |driver: Driver| {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                Run::new(scenario, &*make(&scenario.path), driver, seed).and_then(Run::finish)
            }));
            let outcome = outcome.unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                Err(format!("it panicked: {}", text.unwrap_or("with no message")))
            });
            outcome.map_err(|problem| format!("{problem} ({driver})"))
        };
        let [real, elided] = [Payloads::Real, eliding].map(|payloads| Driver { payloads, capacity });
        let packets = run(real)?;
        // One repeat for each scenario finds a stray source of randomness.
        if seed == 1
            && let Some(number) = first_difference(&packets, &run(real)?, |sent| (sent.shape, sent.content))
        {
            return Err(format!("two runs with the same seed differ at packet {number} ({real})"));
        }
        // Garbling damages other bytes when fewer are present.
        if let Some(number) = first_difference(&packets, &run(elided)?, |sent| sent.shape)
            && scenario.kind != Kind::Garbling
        {
            return Err(format!("packet {number} has another time or length than with real payloads ({elided})"));
        }
    }
    Ok(())
}

/// The number, from 1, of the first packet in which two runs differ.
fn first_difference<T: PartialEq>(first: &[Sent], second: &[Sent], aspect: fn(&Sent) -> T) -> Option<usize> {
    let same = first.iter().zip(second).take_while(|(one, other)| aspect(one) == aspect(other)).count();
    (same < first.len().max(second.len())).then_some(same + 1)
}
