//! What real interfaces do to `homafab switch` and to a host's socket: offloads, tags, MTUs, going down and going away.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::time::{Duration, Instant};

use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::io::{FrameIo, Netlink, PacketSocket, PnetChannel, Poller, interface, now};
use homafab_p4runtime::proto::v1::ForwardingPipelineConfig;
use homafab_p4runtime::{Client, ClientOptions, Target};
use homafab_switch::live::Status;
use nix::sys::signal::Signal;

use crate::common::{Daemon, finish, homafab};
use crate::wire::{Namespace, add_address, ip};

const PATIENCE: Duration = Duration::from_secs(30);
const STATUS: &str = "127.0.0.1:9000";
/// For experiments, by IEEE 802 and by RFC 3692.
const ETHERTYPE: [u8; 2] = [0x88, 0xB5];
const PROTOCOL: u8 = 253;

/// A programmed switch, and hosts 1 and 2 on veths that are as the kernel makes them.
struct Bench {
    /// The switch's, and then the hosts'.
    spaces: [Namespace; 3],
    switch: Daemon,
    /// What the kernel had counted when the switch started.
    counted_before: (u64, u64),
}

impl Bench {
    fn new(mtus: [u32; 2]) -> Self {
        let spaces = [(); 3].map(|()| Namespace::create());
        // The hosts stay down until the switch has its program.
        for (host, mtu) in (1..).zip(mtus) {
            spaces[0].enter();
            std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1").unwrap();
            spaces[0].join(&format!("port{host}"), &spaces[host], mtu, &[]);
            ip("link set eth0 down");
        }
        spaces[0].enter();
        let counted_before = kernel_counts();
        let switch = Daemon::start(&mut homafab(&format!("switch -i 1@port1 -i 2@port2 --status-addr {STATUS}")));
        switch.wait_for("serves P4Runtime");
        finish(&mut homafab("cutoffs push w4 --target 127.0.0.1:9559")).succeeded();
        for (host, space) in spaces.iter().enumerate().skip(1) {
            space.enter();
            ip("link set eth0 up");
            add_address("eth0", &format!("10.0.0.{host}/24"));
            add_address("eth0", &format!("fd00::{host}/64"));
            switch.wait_for(&format!("port{host} is up"));
        }
        Self { spaces, switch, counted_before }
    }

    fn socket(&self, host: usize) -> PacketSocket {
        self.spaces[host].enter();
        PacketSocket::open(&interface("eth0").unwrap()).unwrap()
    }

    /// Waits for a status of which this is true, in the switch's namespace.
    #[track_caller]
    fn status_when(&self, mut holds: impl FnMut(&Status) -> bool) -> Status {
        self.spaces[0].enter();
        let start = Instant::now();
        loop {
            let status = Status::fetch(STATUS.parse().unwrap()).unwrap();
            if holds(&status) {
                return status;
            }
            assert!(start.elapsed() < PATIENCE, "it stayed at: {status}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits until the switch's counts are the kernel's, and checks that they add up.
    #[track_caller]
    fn agreed_status(&self) -> Status {
        let (sent, received) = self.counted_before;
        let status = self.status_when(|status| {
            kernel_counts() == (sent + status.sent, received + status.received - status.added_segments)
        });
        let drops =
            [status.pipeline_drops, status.buffer_drops, status.link_drops, status.mtu_drops, status.socket_drops];
        assert_eq!(status.received + status.copies, status.sent + drops.iter().sum::<u64>(), "{status}");
        status
    }
}

/// The frames that have left and reached both ports, in this thread's namespace.
fn kernel_counts() -> (u64, u64) {
    let [one, two] = ["port1", "port2"].map(|port| Netlink::open().unwrap().frames(port).unwrap());
    (one.0 + two.0, one.1 + two.1)
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

fn frame(tags: &[u8], payload: usize) -> Vec<u8> {
    [&[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1], tags, &ETHERTYPE, &pattern(payload)].concat()
}

fn send(socket: &mut impl FrameIo, frame: &[u8]) {
    socket.send(frame);
    socket.flush();
}

/// Sleeps on the descriptor, as a driver does, until a frame comes that has our source address, or an error.
fn next_frame(socket: &mut dyn FrameIo) -> io::Result<Vec<u8>> {
    let (mut poller, mut ready, give_up) = (Poller::new(Duration::ZERO)?, Vec::new(), now() + PATIENCE);
    poller.watch(socket.as_fd(), 0)?;
    let mut found = None;
    loop {
        assert!(poller.wait(Some(give_up), &mut ready)? < give_up, "neither a frame nor an error came");
        socket.receive(&mut |frame| {
            if frame[6..12] == [2, 0, 0, 0, 0, 1] {
                found.get_or_insert(frame.to_vec());
            }
        })?;
        if let Some(frame) = found {
            return Ok(frame);
        }
    }
}

#[track_caller]
fn assert_crosses(from: &mut PacketSocket, to: &mut dyn FrameIo, frame: &[u8]) {
    send(from, frame);
    let arrived = next_frame(to).unwrap();
    assert_eq!(arrived.len(), frame.len());
    assert!(arrived == frame, "it was changed, and starts {:02x?}", &arrived[..24]);
}

pub(crate) fn tcp_crosses_with_offloads_on_and_every_count_is_the_kernels() {
    let (mut bench, data) = (Bench::new([1500; 2]), pattern(3_000_001));
    let mut added_segments = 0;
    for address in ["10.0.0.2:5000", "[fd00::2]:5000"] {
        bench.spaces[2].enter();
        let listener = TcpListener::bind(address).unwrap();
        bench.spaces[1].enter();
        let client = TcpStream::connect_timeout(&address.parse().unwrap(), PATIENCE).unwrap();
        let (mut server, mut received) = (listener.accept().unwrap().0, Vec::new());
        client.set_write_timeout(Some(PATIENCE)).unwrap();
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| { client }.write_all(&data).unwrap());
            server.read_to_end(&mut received).unwrap();
        });
        assert!(received == data, "{address} received other bytes");
        // TCP would also get there by resending each segment of a super-frame that was cut wrongly.
        bench.spaces[2].enter();
        let snmp = std::fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
        let checksum_errors = snmp.lines().rfind(|line| line.starts_with("Tcp:")).unwrap().split(' ').next_back();
        assert_eq!(checksum_errors, Some("0"));
        let before = std::mem::replace(&mut added_segments, bench.agreed_status().added_segments);
        assert!(added_segments > before, "{address} was sent no super-frame");
    }
    let status = bench.agreed_status();
    assert_eq!((status.oversized, status.mtu_drops), (0, 0));
    // With two ports, each flood has one copy to prune.
    assert_eq!(status.pruned, status.copies);
    let summary = bench.switch.stop(Signal::SIGINT);
    assert!(summary.contains("dropped 0 in the pipeline"), "{summary}");
}

/// Whether there is a Python to send UDP super-frames, and a kernel that can describe them: Linux 6.2 or later.
pub(crate) fn has_udp_gso() -> bool {
    let check = "import os, re; assert [int(part) for part in re.findall('[0-9]+', os.uname().release)[:2]] >= [6, 2]";
    Command::new("python3").args(["-c", check]).output().is_ok_and(|output| output.status.success())
}

pub(crate) fn udp_sent_with_gso_arrives_as_its_datagrams() {
    const SEND: &str = "import socket, sys
host, size, total = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
udp = socket.socket(socket.AF_INET6 if ':' in host else socket.AF_INET, socket.SOCK_DGRAM)
udp.setsockopt(socket.SOL_UDP, 103, size)  # UDP_SEGMENT
udp.sendto(bytes(index % 251 for index in range(total)), (host, 5000))";
    let bench = Bench::new([1500; 2]);
    for host in ["10.0.0.2", "fd00::2"] {
        bench.spaces[2].enter();
        let server = UdpSocket::bind((host, 5000)).unwrap();
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        bench.spaces[1].enter();
        // One datagram, a super-frame that is shorter than the MTU, and a long one.
        for (size, total) in [(1_400, 333), (101, 450), (1_400, 60_001)] {
            finish(Command::new("python3").args(["-c", SEND, host, &size.to_string(), &total.to_string()])).succeeded();
            for expected in pattern(total).chunks(size) {
                let mut datagram = [0; 2_000];
                let length = server.recv(&mut datagram).unwrap();
                assert_eq!(&datagram[..length], expected);
            }
        }
    }
    assert_eq!(bench.agreed_status().added_segments, 2 * (4 + 42));
}

pub(crate) fn a_tagged_super_frame_is_cut_into_tagged_frames() {
    // A packet socket stands in for a VLAN interface, which not every kernel has. Its header asks for UDP GSO at 100 bytes.
    const SEND: &str = "import socket, struct, sys
raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
raw.setsockopt(263, 15, 1)  # PACKET_VNET_HDR
raw.bind(('eth0', 0))
raw.send(struct.pack('=BBHHHH', 1, 5, 46, 100, 38, 6) + bytes.fromhex(sys.argv[1]))";
    let bench = Bench::new([1500; 2]);
    let (mut to, mut whole) = (bench.socket(2), Vec::new());
    let header = IpHeader { src: [10, 9, 0, 1].into(), dst: [10, 9, 0, 2].into(), protocol: 17, tos: 0 };
    header.build(&mut whole, |udp| udp.extend([&[0, 1, 0, 2, 0, 158, 0, 0][..], &pattern(150)].concat()));
    whole.splice(..12, frame(&[0x81, 0, 0, 100], 0)[..16].to_vec());
    bench.spaces[1].enter();
    let hex: String = whole.iter().map(|byte| format!("{byte:02x}")).collect();
    finish(Command::new("python3").args(["-c", SEND, &hex])).succeeded();
    let first = next_frame(&mut to).unwrap();
    let udp = IpPacket::from_frame(&first).unwrap().payload;
    assert_eq!(first[..18], whole[..18]);
    assert_eq!(udp[8..], pattern(100));
    assert_eq!(header.transport_checksum(udp), 0);
    assert_eq!(bench.agreed_status().added_segments, 1);
}

pub(crate) fn tags_and_the_longest_frames_cross_unchanged() {
    let bench = Bench::new([65_535; 2]);
    let [mut from, mut to] = [1, 2].map(|host| bench.socket(host));
    let (vlan, priority_only, stacked) = ([0x81, 0, 0xA0, 100], [0x81, 0, 0, 0], [0x88, 0xA8, 0, 7, 0x81, 0, 0, 100]);
    for tags in [&[][..], &vlan, &priority_only, &stacked] {
        // Around 1,970 bytes a frame stops fitting in the ring.
        for payload in [46, 1_500, 9_216, 65_527].into_iter().chain(1_940..1_990) {
            assert_crosses(&mut from, &mut to, &frame(tags, payload));
        }
    }
    assert_crosses(&mut from, &mut to, &frame(&vlan, 65_535));
    bench.agreed_status();
}

pub(crate) fn a_program_parses_and_rewrites_a_tag() {
    let bench = Bench::new([1500; 2]);
    let [mut from, mut to] = [1, 2].map(|host| bench.socket(host));
    let p4_device_config = include_bytes!("programs/vlan.json").into();
    let config = ForwardingPipelineConfig { p4info: Some(Default::default()), p4_device_config, cookie: None };
    bench.spaces[0].enter();
    Client::connect(ClientOptions::new("127.0.0.1:9559")).unwrap().set_pipeline(config).unwrap();
    for tags in [&[][..], &[0x81, 0, 0xA0, 3], &[0x81, 0, 0xA0, 2]] {
        send(&mut from, &frame(tags, 100));
    }
    assert_eq!(next_frame(&mut to).unwrap(), frame(&[0x81, 0, 0xA0, 102], 100));
}

pub(crate) fn a_frame_too_long_for_its_port_is_counted_and_the_mtu_is_named_once() {
    let mut bench = Bench::new([9000, 1500]);
    let [mut from, mut to] = [1, 2].map(|host| bench.socket(host));
    for payload in [1_501, 9_000, 9_000] {
        send(&mut from, &frame(&[], payload));
    }
    assert_crosses(&mut from, &mut to, &frame(&[], 1_500));
    assert_crosses(&mut from, &mut to, &frame(&[0x81, 0, 0, 100], 1_500));
    let warning = bench.switch.wait_for("MTU");
    assert!(warning.contains("port2, whose MTU is 1500; the first had 1501 bytes"), "{warning}");
    assert_eq!(bench.agreed_status().mtu_drops, 3);

    bench.spaces[2].enter();
    ip("link set eth0 mtu 4000");
    bench.spaces[0].enter();
    // The line for going up shows that the switch has heard of the new MTU.
    ip("link set port2 mtu 4000; link set port2 down");
    assert!(bench.switch.wait_for("port2").contains("is down"), "the warning was repeated");
    ip("link set port2 up");
    bench.switch.wait_for("port2 is up");
    assert_crosses(&mut from, &mut to, &frame(&[], 4_000));
    send(&mut from, &frame(&[], 4_001));
    bench.switch.wait_for("MTU is 4000");
    assert!(bench.switch.stop(Signal::SIGINT).contains("4 too long for an MTU"));
}

pub(crate) fn the_switch_outlives_an_interface_that_goes_down_or_is_replaced() {
    let bench = Bench::new([1500; 2]);
    let ([mut from, mut to], probe) = ([1, 2].map(|host| bench.socket(host)), frame(&[], 100));
    for (space, name) in [(0, "port2"), (2, "eth0")] {
        bench.spaces[space].enter();
        ip(&format!("link set {name} down"));
        bench.switch.wait_for("port 2: port2 is down");
        let before = bench.agreed_status().link_drops;
        send(&mut from, &probe);
        bench.status_when(|status| status.link_drops > before);
        bench.agreed_status();
        bench.spaces[space].enter();
        ip(&format!("link set {name} up"));
        bench.switch.wait_for("port 2: port2 is up");
        assert_crosses(&mut from, &mut to, &probe);
    }
    bench.spaces[0].enter();
    ip("link delete port2");
    bench.switch.wait_for("port 2: port2 was deleted");
    bench.spaces[0].join("port2", &bench.spaces[2], 1500, &[]);
    bench.switch.wait_for("port 2: port2 is up");
    let mut to = bench.socket(2);
    assert_crosses(&mut from, &mut to, &probe);
    assert_crosses(&mut to, &mut from, &probe);
}

pub(crate) fn a_hosts_socket_takes_any_mtu_and_fails_only_when_its_interface_is_deleted() {
    for (is_pnet, is_deleted_while_down) in [(false, false), (false, true), (true, false), (true, true)] {
        let [peer, host] = [(); 2].map(|()| Namespace::create());
        peer.join("peer", &host, 65_535, &[]);
        let eth0 = interface("eth0").unwrap();
        let mut socket: Box<dyn FrameIo> = match is_pnet {
            true => Box::new(PnetChannel::open(&eth0, PROTOCOL).unwrap()),
            false => Box::new(PacketSocket::for_protocol(&eth0, PROTOCOL).unwrap()),
        };
        let go_down = |socket: &mut dyn FrameIo| {
            ip("link set eth0 down");
            (0..200).for_each(|_| socket.receive(&mut |_| {}).expect("going down is no error"));
        };
        go_down(&mut *socket);
        ip("link set eth0 up");
        peer.enter();
        // Asking for its state has the kernel act on the carrier now.
        Netlink::open().unwrap().link("peer").unwrap();
        let mut from = PacketSocket::open(&interface("peer").unwrap()).unwrap();
        for length in [100, 9_005, 9_216, 65_535] {
            let (header, mut frame) = (
                IpHeader { src: [10, 0, 0, 1].into(), dst: [10, 0, 0, 2].into(), protocol: PROTOCOL, tos: 0 },
                Vec::new(),
            );
            header.build(&mut frame, |frame| frame.extend(pattern(length - 20)));
            frame[6..12].copy_from_slice(&[2, 0, 0, 0, 0, 1]);
            assert_crosses(&mut from, &mut *socket, &frame);
        }
        host.enter();
        if is_deleted_while_down {
            go_down(&mut *socket);
        }
        ip("link delete eth0");
        let error = next_frame(&mut *socket).unwrap_err();
        assert_eq!((error.kind(), error.to_string()), (io::ErrorKind::NotFound, "interface eth0 was deleted".into()));
    }
}
