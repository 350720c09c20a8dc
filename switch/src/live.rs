//! A switch on real interfaces.

use std::io;
use std::time::Duration;

use homafab_base::io::{FrameIo, PacketSocket, Poller, Waker};
use homafab_base::{Port, Time};

use crate::SharedSwitch;

/// How long the loop polls after its last work before it sleeps.
const SPIN: Duration = Duration::from_micros(500);

/// Moves frames between a switch and one interface for each of its ports.
pub struct Forwarder {
    switch: SharedSwitch,
    poller: Poller,
    /// By port number.
    sockets: Vec<Option<PacketSocket>>,
    /// A batch of frames, end to end, and where each ends.
    batch: (Vec<u8>, Vec<usize>),
    latest: Duration,
}

/// What went wrong between the switch and its interfaces.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Health {
    /// Frames that a socket lost, on the way in or out.
    pub socket_drops: u64,
    /// Those of them that were longer than any MTU, which means that an offload is on.
    pub oversized: u64,
    /// The furthest that a frame has left behind its link's schedule.
    pub latest: Duration,
}

impl Forwarder {
    /// Opens each port's interface.
    pub fn open(switch: SharedSwitch, interfaces: &[(Port, String)]) -> io::Result<Self> {
        let poller = Poller::new(SPIN)?;
        let mut sockets = Vec::new();
        for (port, name) in interfaces {
            let (index, socket) = (usize::from(port.0), PacketSocket::open(&homafab_base::io::interface(name)?)?);
            poller.watch(&socket, index)?;
            sockets.resize_with(sockets.len().max(index + 1), || None);
            sockets[index] = Some(socket);
        }
        Ok(Self { switch, poller, sockets, batch: Default::default(), latest: Duration::ZERO })
    }

    /// A handle that makes [`run`](Self::run) ask `keep_going` at once.
    pub fn waker(&self) -> Waker {
        self.poller.waker()
    }

    /// Forwards until `keep_going` says no, or an interface fails.
    pub fn run(&mut self, mut keep_going: impl FnMut() -> bool) -> io::Result<()> {
        let (mut ready, mut deadline) = (Vec::new(), None);
        while keep_going() {
            let now = self.poller.wait(deadline, &mut ready)?;
            for index in &ready {
                self.receive(now, *index)?;
            }
            let mut switch = self.switch.lock();
            switch.advance(now, &mut output(&mut self.sockets, &mut self.latest, now));
            deadline = switch.deadline();
            drop(switch);
            self.sockets.iter_mut().flatten().for_each(FrameIo::flush);
        }
        Ok(())
    }

    fn receive(&mut self, now: Time, index: usize) -> io::Result<()> {
        let (Some(socket), (bytes, ends)) = (&mut self.sockets[index], &mut self.batch) else { return Ok(()) };
        bytes.clear();
        ends.clear();
        socket.receive(&mut |frame| {
            bytes.extend_from_slice(frame);
            ends.push(bytes.len());
        })?;
        let (mut switch, mut start) = (self.switch.lock(), 0);
        let mut output = output(&mut self.sockets, &mut self.latest, now);
        for end in ends {
            switch.receive(now, Port(index as u16), &bytes[std::mem::replace(&mut start, *end)..*end], &mut output);
        }
        Ok(())
    }

    /// What has gone wrong so far.
    pub fn health(&mut self) -> Health {
        Health {
            socket_drops: self.sockets.iter_mut().flatten().map(|socket| socket.drops().total()).sum(),
            oversized: self.sockets.iter().flatten().map(PacketSocket::oversized).sum(),
            latest: self.latest,
        }
    }
}

fn output(sockets: &mut [Option<PacketSocket>], latest: &mut Duration, now: Time) -> impl FnMut(Time, Port, &[u8]) {
    move |due, port, frame| {
        *latest = (now - due).max(*latest);
        if let Some(Some(socket)) = sockets.get_mut(usize::from(port.0)) {
            socket.send(frame);
        }
    }
}
