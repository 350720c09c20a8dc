//! `homafab cutoffs` against a mock of a hardware switch's server.

use std::time::{Duration, Instant};

use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::{Port, Time};
use homafab_proto::wire::{Content, Data, PROTOCOL, Packet};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::common::{Daemon, homafab};
use crate::cutoffs::{TARGET, cutoffs, json};
use crate::device::Device;
use crate::wire::Namespace;

fn device(id: u64) -> Device {
    Namespace::create();
    Device::start(id)
}

fn watch(arguments: &str) -> Daemon {
    Daemon::start(&mut homafab(&format!("cutoffs watch {TARGET} {arguments}")))
}

/// A folder laid out as `p4src/compile --tofino` leaves it.
fn tofino_build() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("pipe")).unwrap();
    let p4info = concat!(env!("CARGO_MANIFEST_DIR"), "/p4src/compiled/homa.p4info.bin");
    std::fs::copy(p4info, folder.path().join("homa.p4info.bin")).unwrap();
    for name in ["pipe/tofino.bin", "pipe/context.json", "bfrt.json"] {
        std::fs::write(folder.path().join(name), "{}").unwrap();
    }
    folder
}

/// The level that a message's first packet leaves with, from a host that sets no level and no `incoming`.
fn level_of(device: &Device, message_length: u32) -> u8 {
    let data = Data { message_length, incoming: 0, payload: b"x", ..Data::default() };
    let packet = Packet { src_port: 1, dst_port: 1, sender_id: 2, content: Content::Data(data) };
    let (mut frame, mut level) = (Vec::new(), None);
    IpHeader { src: [10, 0, 0, 1].into(), dst: [10, 0, 0, 2].into(), protocol: PROTOCOL, tos: 0 }
        .build(&mut frame, |frame| packet.emit(frame));
    let mut output = |_, _, frame: &[u8]| level = Some(IpPacket::from_frame(frame).unwrap().level().get());
    device.switch.lock().receive(Time::ZERO, Port(1), &frame, &mut output);
    level.expect("the packet was dropped")
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn the_best_standby_takes_over_where_the_server_promotes_nobody() {
    let device = device(1);
    let mut primary = watch("--election-id 10");
    primary.wait_for("primary, and watching");
    let [mut second, mut third] = [3, 2].map(|id| watch(&format!("--election-id {id}")));
    second.wait_for("standing by");
    third.wait_for("standing by");

    primary.stop(Signal::SIGKILL);
    second.wait_for("primary, and watching");
    assert_eq!(device.state.lock().primary(), Some(10 + 3));
    cutoffs(&format!("push w1 {TARGET} --election-id 10"))
        .failed(1, "another controller is primary, with election id 13");

    second.stop(Signal::SIGKILL);
    wait_until(|| device.state.lock().primary() == Some(13 + 2));
    third.stop(Signal::SIGKILL);
    wait_until(|| device.state.lock().primary().is_none());
    // The default id, 1, is far below those that the server has seen.
    assert!(cutoffs(&format!("push w1 {TARGET}")).succeeded().contains("made and verified"));
}

pub(crate) fn a_tofino_is_device_0_needs_its_ports_and_may_install_slowly() {
    let (device, build) = (device(0), tofino_build());
    let push = format!("push w1 {TARGET} --profile tofino --program {}", build.path().display());
    cutoffs(&push).failed(1, "give --ports or --topology");
    cutoffs(&format!("show {TARGET} --profile tofino")).failed(1, "no program yet");
    cutoffs(&format!("show {TARGET}")).failed(1, "there is no device 1");
    cutoffs(&format!("show {TARGET} --timeout 0s")).failed(2, "from 1ms to an hour");

    device.state.lock().install_time = Duration::from_secs(5);
    let pushed = cutoffs(&format!("{push} --ports 1,2"));
    assert!(pushed.err.contains("homafab tofino queues"), "{pushed:?}");
    assert!(pushed.succeeded().contains("installed the P4 program"));
    assert!(cutoffs(&push).succeeded().contains("nothing to change"));
}

pub(crate) fn a_push_reaches_hosts_that_leave_incoming_zero() {
    let device = device(1);
    cutoffs(&format!("push w1 {TARGET} --ports 1,2 --unsched-bytes 60000")).succeeded();
    cutoffs(&format!("push w1 {TARGET} --destination 10.0.0.9")).succeeded();
    assert_eq!(json(&format!("show {TARGET}"))["unsched_bytes"], 60_000);
    assert_eq!(level_of(&device, 1), 7);
    assert_ne!(level_of(&device, 60_000), 0);
    assert_eq!(level_of(&device, 60_001), 0);
}

pub(crate) fn watch_asks_stratum_for_no_single_cell() {
    let (device, build) = (device(1), tofino_build());
    let program = build.path().display();
    let watch = watch(&format!(
        "--profile stratum --program {program} --ports 1,2 --interval 50ms --min-messages 5 --timeout 60s"
    ));
    watch.wait_for("primary, and watching");
    wait_until(|| level_of(&device, 50) == 7);
    assert_eq!(device.state.lock().indexed_reads, 0);
}
