//! The highest rate that a switch forwards from one veth pair to another with under 0.1% loss.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use homafab_base::MacAddr;
use homafab_base::frame::{IpHeader, set_macs};
use homafab_base::io::{FrameIo, Netlink, PacketSocket, end_with_this_thread, interface};
use homafab_controller::{Controller, Fabric, Policy, Settings};
use homafab_p4runtime::proto::v1::ForwardingPipelineConfig;
use homafab_p4runtime::{Client, ClientOptions, Target};
use homafab_proto::wire::{Content, Data, PROTOCOL, Packet};

use crate::namespace::Namespace;
use crate::{ROUNDS, compare, homafab, interleave, skip};

const BMV2: &str = "simple_switch_grpc";
const ADDRESS: &str = "127.0.0.1:9559";
const TRIAL: Duration = Duration::from_secs(1);
/// A frame that comes later than this after a trial's end was only buffered, and counts as lost.
const GRACE: Duration = Duration::from_millis(10);
const HALVINGS: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Embedded,
    OnlyForwarding,
    Bmv2,
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn start(side: Side) -> Running {
    let mut command = if side == Side::Bmv2 { Command::new(BMV2) } else { homafab() };
    let arguments = match side {
        Side::Bmv2 => {
            format!("--no-p4 --device-id 1 -i 1@p1 -i 2@p2 -- --priority-queues 8 --grpc-server-addr {ADDRESS}")
        }
        _ => format!("switch -i 1@p1 -i 2@p2 --grpc-addr {ADDRESS}"),
    };
    command.args(arguments.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    let mut running = Running(end_with_this_thread(&mut command).spawn().unwrap());
    while std::net::TcpStream::connect(ADDRESS).is_err() {
        assert!(running.0.try_wait().unwrap().is_none(), "{command:?} has ended");
        std::thread::sleep(Duration::from_millis(20));
    }
    let options = ClientOptions { timeout: Duration::from_secs(60), ..ClientOptions::new(ADDRESS) };
    let mut client = Client::connect(options).unwrap();
    if side == Side::OnlyForwarding {
        let p4_device_config = include_bytes!("forward.json").into();
        client
            .set_pipeline(ForwardingPipelineConfig { p4info: Some(Default::default()), p4_device_config, cookie: None })
            .unwrap();
    } else {
        let mut controller = Controller::install(client, false).unwrap();
        controller.configure(&Settings::default()).unwrap();
        controller.route(&Fabric::star(2), 0).unwrap();
        controller.push(&Policy::uniform(homafab_base::Cutoffs([0, 0, 0, 0, 1_000_000, 15_000, 2_800, 200]))).unwrap();
    }
    running
}

/// A whole message from h1 to h2, which takes the program's longest path: routes, cutoffs and the histogram.
fn frame(message_length: u32) -> Vec<u8> {
    let payload = vec![7; message_length as usize];
    let data = Data { message_length, incoming: message_length, payload: &payload, ..Data::default() };
    let (packet, mut frame) =
        (Packet { src_port: 1, dst_port: 1, sender_id: 2, content: Content::Data(data) }, Vec::new());
    let header = IpHeader { src: [10, 0, 0, 1].into(), dst: [10, 0, 0, 2].into(), protocol: PROTOCOL, tos: 0 };
    header.build(&mut frame, |frame| packet.emit(frame));
    set_macs(&mut frame, MacAddr(2, 0, 10, 0, 0, 1), Fabric::switch_mac(0));
    frame
}

struct Tester {
    socket: PacketSocket,
    netlink: Netlink,
    /// The most frames per second that have come through in one search, at any loss.
    most: f64,
}

/// In frames per second.
#[derive(Default)]
struct Rates {
    lossless: f64,
    most: f64,
    /// Whether the switch took all that the tester could send.
    is_testers_limit: bool,
}

impl Tester {
    fn arrived(&mut self) -> u64 {
        self.netlink.frames("out").unwrap().1
    }

    /// Offers a rate, or as much of it as one core can. Returns the rates that went in and came out.
    fn trial(&mut self, frame: &[u8], rate: f64) -> (f64, f64) {
        let (before, started, mut sent) = (self.arrived(), Instant::now(), 0u32);
        while started.elapsed() < TRIAL {
            // After a stall it catches up at the pace that it can send at, as a real tester would not have stalled.
            let due = ((started.elapsed().as_secs_f64() * rate) as u32).saturating_sub(sent).min(32);
            (0..due).for_each(|_| self.socket.send(frame));
            self.socket.flush();
            sent += due;
            if due < 32 {
                // BMv2's threads get this core meanwhile.
                std::thread::sleep(Duration::from_micros(20));
            }
        }
        std::thread::sleep(GRACE);
        let mut arrived = self.arrived();
        let rates = (f64::from(sent) / TRIAL.as_secs_f64(), (arrived - before) as f64 / TRIAL.as_secs_f64());
        self.most = self.most.max(rates.1);
        loop {
            std::thread::sleep(3 * GRACE);
            if std::mem::replace(&mut arrived, self.arrived()) == arrived {
                return rates;
            }
        }
    }

    fn search(&mut self, frame: &[u8]) -> Rates {
        self.most = 0.0;
        let passes = |(sent, arrived): (f64, f64)| arrived >= 0.999 * sent;
        let flood = self.trial(frame, 1e9);
        if passes(flood) {
            return Rates { lossless: flood.0, most: flood.1, is_testers_limit: true };
        }
        // A flood takes CPU time from the switch, so what came through it is no upper bound.
        let mut high = flood.1;
        let mut low = 0.0;
        while high < flood.0 && passes(self.trial(frame, high)) {
            (low, high) = (high, (2.0 * high).min(flood.0));
        }
        for _ in 0..HALVINGS {
            let rate = f64::midpoint(low, high);
            *if passes(self.trial(frame, rate)) { &mut low } else { &mut high } = rate;
        }
        Rates { lossless: low, most: self.most, is_testers_limit: false }
    }
}

pub(crate) fn run() {
    let (switch, outside) = (Namespace::enter_new(), Namespace::enter_new());
    outside.cable("in", &switch, "p1");
    outside.cable("out", &switch, "p2");
    let socket = PacketSocket::open(&interface("in").unwrap()).unwrap();
    let mut tester = Tester { socket, netlink: Netlink::open().unwrap(), most: 0.0 };
    switch.enter();
    let (frames, has_bmv2) = ([frame(1), frame(1_424)], which::which(BMV2).is_ok());
    let [ours, forwarding, bmv2] = interleave(ROUNDS, |side| {
        let side = [Side::Embedded, Side::OnlyForwarding, Side::Bmv2][side];
        let running = (side != Side::Bmv2 || has_bmv2).then(|| start(side));
        frames.each_ref().map(|frame| running.as_ref().map_or_else(Rates::default, |_| tester.search(frame)))
    });
    for (size, frame) in frames.iter().enumerate() {
        for (rival, theirs) in [("BMv2", &bmv2), ("only forwarding", &forwarding)] {
            let name = format!("switch, {}-byte frames, against {rival}", frame.len());
            if rival == "BMv2" && !has_bmv2 {
                skip(&name, "simple_switch_grpc is not on PATH");
                continue;
            }
            compare(&name, "kframes/s", [&ours, theirs], |rates| rates[size].lossless / 1e3);
            compare("  the most that came through, at any loss", "kframes/s", [&ours, theirs], |rates| {
                rates[size].most / 1e3
            });
            if ours.iter().chain(theirs).any(|rates| rates[size].is_testers_limit) {
                println!("  in some rounds the tester, and not the switch, was the limit");
            }
        }
    }
}
