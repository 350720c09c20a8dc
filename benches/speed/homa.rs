//! The benchmark's client and server on Homa, each with an event loop of its own, as TCP's have.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use bytes::Bytes;
use homafab_base::frame::set_macs;
use homafab_base::io::{FrameIo, PacketSocket, interface, now};
use homafab_base::{BitRate, Engine, MacAddr, Time};
use homafab_host::{Config, Driver, Endpoint};
use homafab_proto::Homa;
use homafab_proto::wire::PROTOCOL;
use nix::poll::{PollFd, PollFlags, ppoll};
use socket2::{Domain, SockFilter, Socket, Type};

use crate::hosts::{End, INTERFACE, Load, Open, RESPONSE, SERVER, Waiting, peer_address};

pub(crate) const ENDS: [Open; 2] = [server, client];
/// Where a frame has the last byte of its destination's address.
const PEER_BYTE: usize = 33;
const PATIENCE: Duration = Duration::from_millis(50);
/// How long an `Endpoint` polls before it sleeps.
const SPIN: Duration = Duration::from_micros(50);
/// A veth pair has no rate, and TCP is not paced either.
const RATE: BitRate = BitRate::from_mbps(400_000);

/// Linux Homa's settings for 100 Gbit/s.
fn configure(config: &mut Config) {
    (config.unsched_bytes, config.max_incoming, config.resend_after) = (60_000, 1_600_000, Duration::from_millis(5));
}

fn wait(load: Load, fd: BorrowedFd<'_>, deadline: Option<Time>) {
    let spin = match load.waiting {
        Waiting::Polling => return,
        Waiting::Sleeping => Duration::ZERO,
        Waiting::Usual => SPIN,
    };
    let started = now();
    let (mut time, until) = (started, Time::earliest(deadline, Some(started + PATIENCE)).unwrap());
    while time < until {
        let nap = if time - started < spin { Duration::ZERO } else { until - time };
        if ppoll(&mut [PollFd::new(fd, PollFlags::POLLIN)], Some(nap.into()), None).unwrap() > 0 {
            return;
        }
        time = now();
    }
}

struct Server {
    load: Load,
    driver: Driver<Bytes>,
}

fn server(load: Load) -> Box<dyn End> {
    let driver = Endpoint::builder(INTERFACE).port(SERVER.port()).rate(RATE).configure(configure).open().unwrap();
    SERVER_MAC.set(interface(INTERFACE).unwrap().mac.unwrap());
    Box::new(Server { load, driver })
}

thread_local! {
    /// One thread opens both ends, the server first.
    static SERVER_MAC: std::cell::Cell<MacAddr> = const { std::cell::Cell::new(MacAddr(0, 0, 0, 0, 0, 0)) };
}

impl End for Server {
    fn step(&mut self, _: &mut Vec<Duration>) {
        let deadline = self.driver.engine().deadline();
        wait(self.load, self.driver.as_fd(), deadline);
        let now = now();
        self.driver.receive(now).unwrap();
        while let Some((rpc, request)) = self.driver.engine().accept() {
            assert_eq!(request.len(), self.load.request);
            self.driver.engine().respond(now, rpc, Bytes::from_static(&[7; RESPONSE])).unwrap();
        }
        self.driver.transmit(now);
    }
}

/// An engine, with the id and the start of each call that it has outstanding.
type Peer = (Homa<Bytes>, VecDeque<(u64, Instant)>);

/// Each peer is an engine with an address of its own. They share one socket, where real peers would each have a host.
struct Client {
    load: Load,
    socket: PacketSocket,
    /// Keeps the kernel from answering Homa with ICMP.
    _raw: Socket,
    macs: [MacAddr; 2],
    peers: Vec<Peer>,
    /// The peers that may have something to do.
    busy: Vec<usize>,
    /// No peer has a deadline before this.
    deadline: Option<Time>,
    request: Bytes,
    frame: Vec<u8>,
}

fn client(load: Load) -> Box<dyn End> {
    let (interface, raw) = (
        interface(INTERFACE).unwrap(),
        Socket::new(Domain::IPV4, Type::RAW, Some(i32::from(PROTOCOL).into())).unwrap(),
    );
    raw.attach_filter(&[SockFilter::new(0x06, 0, 0, 0)]).unwrap();
    let mut config = Config::for_path(RATE, Duration::ZERO);
    configure(&mut config);
    let peer = |index| {
        (Homa::new((peer_address(index), 1).into(), config.clone(), now().as_nanos()).unwrap(), VecDeque::new())
    };
    Box::new(Client {
        load,
        socket: PacketSocket::for_protocol(&interface, PROTOCOL).unwrap(),
        _raw: raw,
        macs: [interface.mac.unwrap(), SERVER_MAC.get()],
        peers: (0..load.peers).map(peer).collect(),
        busy: Vec::new(),
        deadline: Some(Time::ZERO),
        request: vec![7; load.request].into(),
        frame: Vec::new(),
    })
}

impl End for Client {
    fn step(&mut self, latencies: &mut Vec<Duration>) {
        wait(self.load, self.socket.as_fd(), self.deadline);
        let (Self { load, socket, macs, peers, busy, deadline, request, frame, .. }, now) = (self, now());
        if deadline.take_if(|due| *due <= now).is_some() {
            busy.extend(0..peers.len());
        }
        let mut deliver = |frame: &[u8]| {
            let index = usize::from(frame[PEER_BYTE]) - 1;
            peers[index].0.receive(now, frame);
            busy.push(index);
        };
        socket.receive(&mut deliver).unwrap();
        busy.dedup();
        for index in busy.drain(..) {
            let (engine, starts) = &mut peers[index];
            while let Some(event) = engine.poll_event() {
                assert_eq!(event.result.unwrap().len(), RESPONSE);
                let call = starts.iter().position(|(id, _)| *id == event.rpc.id).and_then(|call| starts.remove(call));
                latencies.push(call.unwrap().1.elapsed());
            }
            while starts.len() < load.depth {
                let start = Instant::now();
                starts.push_back((engine.call(now, SERVER, request.clone()).unwrap().id, start));
            }
            while engine.transmit(now, frame).is_some() {
                set_macs(frame, macs[0], macs[1]);
                socket.send(frame);
            }
            *deadline = Time::earliest(*deadline, engine.deadline());
        }
        socket.flush();
    }
}
