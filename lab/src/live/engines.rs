//! Any transport's engines, each behind a packet socket in its host, on one thread.

use std::io;
use std::net::UdpSocket;

use homafab_base::frame::{IpPacket, set_macs};
use homafab_base::io::{Drops, FrameIo, PacketSocket, Poller, interface, now};
use homafab_base::{Engine, MacAddr, Time};
use homafab_controller::Fabric;

use super::race::Hosts;
use super::wiring::HostSide;
use crate::experiment::HostId;
use crate::ledger::Ledger;
use crate::workload::MessageId;
use crate::{Experiment, apps};

struct Port {
    socket: PacketSocket,
    /// The host's, and its switch's.
    macs: (MacAddr, MacAddr),
    /// Holds the engine's UDP port, or the kernel would answer its packets with ICMP.
    _placeholder: UdpSocket,
    deadline: Option<Time>,
}

pub(super) struct Engines<H> {
    hosts: H,
    ports: Vec<Port>,
    frame: Vec<u8>,
}

impl<H: apps::Hosts> Engines<H> {
    pub(super) fn open(
        hosts: H,
        udp_port: u16,
        sides: &[HostSide],
        experiment: &Experiment,
        poller: &Poller,
    ) -> io::Result<Self> {
        let mut ports = Vec::new();
        for (side, host) in sides.iter().zip(experiment.topology.fabric().hosts) {
            let (socket, _placeholder) = side.namespace.run(|| {
                Ok::<_, io::Error>((
                    PacketSocket::open(&interface(&side.interface)?)?,
                    UdpSocket::bind((side.address, udp_port))?,
                ))
            })?;
            poller.watch(&socket, ports.len())?;
            ports.push(Port {
                socket,
                macs: (host.mac, Fabric::switch_mac(host.at.switch)),
                _placeholder,
                deadline: None,
            });
        }
        Ok(Self { hosts, ports, frame: Vec::new() })
    }

    /// What has arrived is read first, since it may say to pause.
    fn serve(&mut self, host: HostId, ledger: &mut Ledger<'_>) -> io::Result<()> {
        let (time, port) = (now(), &mut self.ports[host.index()]);
        port.socket.receive(&mut |frame| self.hosts.engine(host).receive(time, frame))?;
        self.hosts.serve(time, host, ledger);
        let engine = self.hosts.engine(host);
        while engine.transmit(time, &mut self.frame).is_some() {
            if IpPacket::from_frame(&self.frame).is_ok() {
                set_macs(&mut self.frame, port.macs.0, port.macs.1);
            }
            port.socket.send(&self.frame);
        }
        port.socket.flush();
        port.deadline = engine.deadline();
        Ok(())
    }
}

impl<H: apps::Hosts> Hosts for Engines<H> {
    fn start(&mut self, id: MessageId, ledger: &mut Ledger<'_>, _: &Poller) -> io::Result<()> {
        self.hosts.start(now(), id, ledger);
        self.serve(ledger.workload.messages[id].client, ledger)
    }

    fn poll(&mut self, time: Time, ready: &[usize], ledger: &mut Ledger<'_>, _: &Poller) -> io::Result<()> {
        for host in 0..self.ports.len() {
            if ready.contains(&host) || self.ports[host].deadline.is_some_and(|due| due <= time) {
                self.serve(HostId(host as u16), ledger)?;
            }
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Time> {
        self.ports.iter().filter_map(|port| port.deadline).min()
    }

    fn close(&mut self) -> Vec<Drops> {
        self.ports.iter_mut().map(|port| port.socket.drops()).collect()
    }
}
