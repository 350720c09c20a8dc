//! UDP probes between the agents, which test the paths and compare the clocks.
//!
//! ```text
//! question   │ 'Q' │ serial, 4 bytes │ padding, at least 9 bytes
//! answer     │ 'A' │ serial          │ the TOS that arrived │ the time, 8 bytes │
//! ```
//!
//! Only the experiment's hosts are answered, and no answer is longer than its question.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use homafab_base::frame::{ECN_CE, ECN_ECT};
use homafab_base::io::{Netlink, NetworkInterface, now};
use homafab_base::{Level, Time};
use homafab_topology::HostId;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::survey;
use crate::ssh::clocks::Offset;
use crate::ssh::protocol::{PROBE_PORT, PathFault, Paths};
use crate::udp::TosSocket;

/// The length of an answer, and so the least of a question.
const SHORTEST: usize = 14;
const IP_AND_UDP_HEADERS: usize = 28;
const TRIES: usize = 5;
const ANSWER_TIMEOUT: Duration = Duration::from_millis(400);
const CLOCK_EXCHANGES: usize = 64;
/// The most datagrams that one call reads, so that a flood cannot hold the agent.
const BATCH: usize = 64;

struct Answer {
    /// The TOS with which the question arrived.
    tos: u8,
    /// When it did, on the peer's clock.
    at: Time,
}

pub(super) struct Prober {
    socket: TosSocket,
    pub host: HostId,
    pub addresses: Vec<Ipv4Addr>,
    pub interface: NetworkInterface,
    serial: u32,
}

/// What has happened to the TOS of a probe that was sent with ECT(0). Congestion may rightly make that CE.
fn tos_faults(sent: u8, arrived: u8) -> impl Iterator<Item = PathFault> {
    let dscp = (sent >> 2 != arrived >> 2).then_some(PathFault::ChangesDscp { sent: sent >> 2, arrived: arrived >> 2 });
    dscp.into_iter().chain((!matches!(arrived & ECN_CE, ECN_ECT | ECN_CE)).then_some(PathFault::ChangesEcn))
}

impl Prober {
    pub(super) fn open(host: HostId, addresses: Vec<Ipv4Addr>, interface: Option<&str>) -> io::Result<Self> {
        let address = *addresses.get(host.index()).ok_or(io::ErrorKind::InvalidInput)?;
        let interface = survey::find_interface(address, interface)?;
        let socket = TosSocket::bind(SocketAddrV4::new(address, PROBE_PORT)).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => io::Error::other(format!("{error}. Is another run under way?")),
            _ => error,
        })?;
        Ok(Self { socket, host, addresses, interface, serial: 0 })
    }

    /// Answers the questions that have arrived, up to the answer to our own latest.
    fn read(&mut self) -> io::Result<Option<Answer>> {
        let mut bytes = [0; SHORTEST];
        for _ in 0..BATCH {
            let Some(arrival) = self.socket.receive(&mut bytes)? else { break };
            if arrival.length < SHORTEST || !self.addresses.contains(arrival.from.ip()) {
                continue;
            }
            match bytes {
                [b'Q', ..] => {
                    (bytes[0], bytes[5]) = (b'A', arrival.tos);
                    bytes[6..].copy_from_slice(&now().as_nanos().to_be_bytes());
                    // If it cannot be sent, the peer reports that it got no answer.
                    let _ = self.socket.send(arrival.from.into(), 0, &bytes);
                }
                [b'A', a, b, c, d, tos, time @ ..] if [a, b, c, d] == self.serial.to_be_bytes() => {
                    return Ok(Some(Answer { tos, at: Time::from_nanos(u64::from_be_bytes(time)) }));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    pub(super) fn answer(&mut self) -> io::Result<()> {
        self.read().map(drop)
    }

    /// Sends a question of this length until it is answered. Returns the answer, and what it shows of the peer's clock.
    fn ask(&mut self, peer: Ipv4Addr, tos: u8, length: usize) -> io::Result<Option<(u8, Offset)>> {
        let mut question = vec![b'Q'; length];
        for _ in 0..TRIES {
            self.serial = self.serial.wrapping_add(1);
            question[1..5].copy_from_slice(&self.serial.to_be_bytes());
            let sent = now();
            // One that cannot be sent gets no answer.
            let _ = self.socket.send((peer, PROBE_PORT).into(), tos, &question);
            while now() < sent + ANSWER_TIMEOUT {
                let left = sent + ANSWER_TIMEOUT - now();
                ppoll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], Some(left.into()), None)?;
                if let Some(answer) = self.read()? {
                    return Ok(Some((answer.tos, Offset::of_exchange(sent, answer.at, now()))));
                }
            }
        }
        Ok(None)
    }

    /// The first host's clock less ours.
    pub(super) fn compare_clocks(&mut self) -> io::Result<Offset> {
        let (first, mut offsets) = (self.addresses[0], Vec::new());
        while self.host != HostId(0) && offsets.len() < CLOCK_EXCHANGES {
            let silent = || io::Error::other(format!("probes to {first} are no longer answered"));
            offsets.push(self.ask(first, 0, SHORTEST)?.ok_or_else(silent)?.1);
        }
        Ok(offsets.into_iter().reduce(Offset::and).unwrap_or_default())
    }

    /// Tries the path to each other host. A fault that stops the run ends the search, as each takes seconds to be sure of.
    pub(super) fn probe(&mut self, mtu: u32, priorities: u8) -> io::Result<Paths> {
        let (mut netlink, mut paths) = (Netlink::open()?, Paths { asks_for_ecn: true, ..Paths::default() });
        let (own, hosts) = (self.host.index(), self.addresses.len());
        // Each host starts at its successor, so that they do not all ask the same one at once.
        for peer in (1..hosts).map(|step| HostId(((own + step) % hosts) as u32)) {
            if let Some(fault) = self.probe_peer(&mut netlink, peer, mtu, priorities, &mut paths)? {
                paths.faults.push((peer, fault));
                break;
            }
        }
        Ok(paths)
    }

    /// Returns a fault that stops the run, and adds any others to `paths`.
    fn probe_peer(
        &mut self,
        netlink: &mut Netlink,
        peer: HostId,
        mtu: u32,
        priorities: u8,
        paths: &mut Paths,
    ) -> io::Result<Option<PathFault>> {
        let (from, to) = (self.addresses[self.host.index()], self.addresses[peer.index()]);
        let Some(route) = survey::route(netlink, from, to) else { return Ok(Some(PathFault::NoRoute)) };
        if route.interface != Some(self.interface.index) {
            return Ok(Some(PathFault::OtherInterface));
        }
        paths.rto_min = paths.rto_min.max(route.rto_min);
        paths.asks_for_ecn &= route.asks_for_ecn;

        let mut faults = Vec::new();
        for tos in (0..priorities).map(|level| Level::saturating(level.into()).tos() | ECN_ECT) {
            let Some((arrived, _)) = self.ask(to, tos, SHORTEST)? else { return Ok(Some(PathFault::NoAnswer)) };
            faults.extend(tos_faults(tos, arrived));
        }
        let dscp = faults.iter().find(|fault| matches!(fault, PathFault::ChangesDscp { .. }));
        let ecn = faults.iter().find(|fault| matches!(fault, PathFault::ChangesEcn));
        paths.faults.extend(dscp.into_iter().chain(ecn).map(|fault| (peer, *fault)));

        let is_answered = self.ask(to, 0, (mtu as usize).saturating_sub(IP_AND_UDP_HEADERS).max(SHORTEST))?.is_some();
        // Once a router has reported a smaller MTU, the kernel fragments the probe, which then does get through.
        Ok(match survey::route(netlink, from, to).and_then(|route| route.mtu) {
            Some(smaller) if smaller < mtu => Some(PathFault::SmallerMtu(smaller)),
            _ => (!is_answered).then_some(PathFault::LosesFullPackets),
        })
    }
}

impl AsFd for Prober {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_no_fault_but_bleaching_is() {
        let faults = |arrived| Vec::from_iter(tos_faults(0xE2, arrived));
        assert_eq!(faults(0xE2), []);
        assert_eq!(faults(0xE3), []);
        assert_eq!(faults(0xE1), [PathFault::ChangesEcn]);
        assert_eq!(faults(0), [PathFault::ChangesDscp { sent: 56, arrived: 0 }, PathFault::ChangesEcn]);
    }
}
