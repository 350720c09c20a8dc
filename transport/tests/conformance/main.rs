//! The suite passes a sound transport, and finds each flaw that is put into it.

mod toy;

use homafab_base::ByteSize;
use homafab_transport::conformance::{Finding, Report, check, check_with_mtu};
use homafab_transport::{LinkControl, Needs};
use toy::{Flaw, Toy};

const ALL: [&str; 8] =
    ["clean", "loss", "duplication", "reordering", "all faults", "incast", "marks and trims", "garbling"];
const CREDITS: Option<LinkControl> = Some(LinkControl::Credits(ByteSize(8_000)));

fn report(flaw: Flaw, adjust: impl Fn(&mut Needs)) -> Report {
    let mut needs = Needs::default();
    adjust(&mut needs);
    check(|_| Box::new(Toy { flaw, needs, obstacle: None }))
}

fn names(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.scenario).collect()
}

#[track_caller]
fn assert_fails(report: &Report, scenario: &str, words: &str) {
    let finding = report.failed.iter().find(|finding| finding.scenario == scenario);
    assert!(finding.is_some_and(|finding| finding.detail.contains(words)), "{words:?} in {scenario}: {report:#?}");
}

#[test]
fn a_sound_transport_passes_and_is_given_what_it_needs() {
    let report = report(Flaw::None, |needs| {
        needs.cutoffs_for = Some(10_000);
        needs.connects_ahead = true;
    });
    report.assert_passed();
    assert_eq!(report.passed, ALL);
}

#[test]
fn each_flaw_is_found_and_named() {
    for (flaw, scenario, words) in [
        (Flaw::ForgetsWhatItDelivered, "duplication", "arrived twice"),
        (Flaw::AssumesOrder, "reordering", "arrived damaged"),
        (Flaw::SendsWrongBytes, "clean", "arrived damaged (real payloads"),
        (Flaw::ReportsAtFirstPacket, "clean", "before packets had brought"),
        (Flaw::AnswersOneWay, "clean", "one-way) arrived, and was never sent"),
        (Flaw::SendsToWrongHost, "clean", "arrived at h"),
        (Flaw::GivesUp, "loss", "gave up on"),
        (Flaw::OverfillsBatch, "clean", "in a batch with room for"),
        (Flaw::Spins, "clean", "busy loop"),
        (Flaw::Chatters, "clean", "and nothing is left to deliver"),
        (Flaw::HasGlobalState, "clean", "the same seed differ at packet 1 "),
        (Flaw::TrustsLengths, "garbling", "panicked"),
        (Flaw::NeverReady, "clean", "h1 is not ready"),
    ] {
        assert_fails(&report(flaw, |_| {}), scenario, words);
    }
}

#[test]
fn a_flaw_that_needs_elided_payloads_is_found() {
    assert_fails(&report(Flaw::RefusesZeros, |_| {}), "clean", "damaged (elided payloads of which some become zeros");
    assert_fails(&report(Flaw::PadsWhenEliding, |_| {}), "clean", "has another time or length than with real");
    assert_fails(&report(Flaw::DropsElided, |_| {}), "clean", "has not arrived (elided payloads");
}

#[test]
fn a_transport_that_never_retransmits_passes_only_if_it_promises_nothing() {
    let promised = report(Flaw::NeverRetransmits, |_| {});
    assert!(promised.passed.contains(&"clean"));
    assert_fails(&promised, "loss", " of message ");
    assert_fails(&promised, "incast", "has not arrived");
    report(Flaw::NeverRetransmits, |needs| needs.is_reliable = false).assert_passed();
}

#[test]
fn a_packet_above_the_declared_mtu_is_found() {
    assert_fails(&report(Flaw::None, |needs| needs.mtu = 1_443), "clean", "of 1444 bytes, and its MTU is 1443");
}

#[test]
fn a_transport_that_ignores_the_paths_mtu_is_found() {
    let report = check_with_mtu(576, |_| Box::new(Toy { flaw: Flaw::None, needs: Needs::default(), obstacle: None }));
    assert_fails(&report, "clean", "it needs an MTU of 1500, and the path's is 576");
}

#[test]
fn pause_frames_take_the_place_of_drops() {
    let report = report(Flaw::NeverRetransmits, |needs| needs.link_control = Some(LinkControl::Pause));
    assert_eq!(names(&report.failed), ["loss", "all faults"]);
}

#[test]
fn credits_come_with_no_faults_and_must_be_heeded() {
    let heeded = report(Flaw::None, |needs| needs.link_control = CREDITS);
    assert_eq!(heeded.passed, ["clean", "incast", "marks and trims", "garbling"]);
    assert_eq!(names(&heeded.skipped), ALL[1..5]);
    assert_fails(&report(Flaw::IgnoresCredits, |needs| needs.link_control = CREDITS), "incast", "without credit");
}

#[test]
#[should_panic(expected = "every scenario was skipped:\n  clean: no such NIC")]
fn a_transport_that_runs_nowhere_has_not_passed() {
    let toy = || Toy { flaw: Flaw::None, needs: Needs::default(), obstacle: Some("no such NIC".into()) };
    check(|_| Box::new(toy())).assert_passed();
}
