//! The embedded switch on real interfaces.

use std::io;
use std::time::Duration;

use homafab_base::io::{LinkEvents, Netlink, Poller, Waker};
use homafab_base::{Level, Link, Nic, Port, Time};

use super::interface::Interface;
use super::{Status, StatusServer};
use crate::{CpuPort, PortConfig, SharedSwitch};

/// How long the loop polls after its last work before it sleeps.
const SPIN: Duration = Duration::from_micros(500);
/// How often each port's socket is inspected.
const INSPECTION: Duration = Duration::from_secs(1);
/// No port has these numbers.
const STATUS_TOKEN: usize = 1 << 16;
const LINKS_TOKEN: usize = STATUS_TOKEN + 1;

/// Where frames leave.
#[derive(Default)]
struct Outputs {
    /// By port number.
    interfaces: Vec<Option<Interface>>,
    cpu: Option<(Port, CpuPort)>,
    cpu_drops: u64,
}

impl Outputs {
    fn at(&mut self, now: Time) -> impl FnMut(Time, Port, &[u8]) {
        move |due, port, frame| match (self.interfaces.get_mut(usize::from(port.0)), &self.cpu) {
            (Some(Some(interface)), _) => interface.send(due, now, frame),
            (_, Some((_, cpu))) => self.cpu_drops += u64::from(!cpu.packet_in(frame)),
            _ => {}
        }
    }
}

/// Moves frames between a switch and one interface for each of its ports.
pub struct Forwarder {
    switch: SharedSwitch,
    poller: Poller,
    netlink: Netlink,
    link_events: LinkEvents,
    outputs: Outputs,
    /// The links from hosts that frames cross before they reach their port.
    uplinks: Vec<(Port, Nic)>,
    /// A batch of frames, end to end, and where each ends.
    batch: (Vec<u8>, Vec<usize>),
}

impl Forwarder {
    /// Opens each port's interface.
    pub fn open(switch: SharedSwitch, ports: &[(Port, String, PortConfig)]) -> io::Result<Self> {
        let (poller, mut outputs) = (Poller::new(SPIN)?, Outputs::default());
        // Subscribe first, so that no change is missed between reading a state and hearing of the next.
        let (link_events, mut netlink) = (LinkEvents::open()?, Netlink::open()?);
        poller.watch(&link_events, LINKS_TOKEN)?;
        for (port, name, config) in ports {
            let index = usize::from(port.0);
            outputs.interfaces.resize_with(outputs.interfaces.len().max(index + 1), || None);
            outputs.interfaces[index] = Some(Interface::open(*port, name, config.link, &mut netlink, &poller)?);
        }
        Ok(Self { switch, poller, netlink, link_events, outputs, uplinks: Vec::new(), batch: Default::default() })
    }

    /// Also plays the link that leads to a port, as a host's NIC: eight priority queues and a link clock.
    pub fn model_uplink(&mut self, port: Port, link: Link) {
        self.uplinks.push((port, Nic::new(link)));
    }

    /// Joins the switch's one port that has no interface to the controller.
    pub fn attach_cpu(&mut self, port: Port, cpu: CpuPort) {
        self.outputs.cpu = Some((port, cpu));
    }

    /// A handle that makes [`run`](Self::run) look at the CPU port and ask `keep_going` at once.
    pub fn waker(&self) -> Waker {
        self.poller.waker()
    }

    /// Forwards until `keep_going` says no. It outlives interfaces that go down or are deleted, and logs that.
    pub fn run(&mut self, server: Option<&StatusServer>, mut keep_going: impl FnMut() -> bool) -> io::Result<()> {
        server.map(|server| self.poller.watch(&server.0, STATUS_TOKEN)).transpose()?;
        let (mut ready, mut deadline, mut next_inspection) = (Vec::new(), None, Time::ZERO);
        while keep_going() {
            let now = self.poller.wait(Time::earliest(deadline, Some(next_inspection)), &mut ready)?;
            self.cross_uplinks(now);
            for token in &ready {
                match server {
                    Some(server) if *token == STATUS_TOKEN => server.serve(|| Ok(self.status()))?,
                    _ if *token == LINKS_TOKEN => self.follow_link_event()?,
                    _ => self.receive(now, *token)?,
                }
            }
            if next_inspection <= now {
                next_inspection = now + INSPECTION;
                for interface in self.outputs.interfaces.iter_mut().flatten() {
                    interface.inspect(&mut self.netlink, &self.poller);
                }
            }
            let mut switch = self.switch.lock();
            while let Some((port, frame)) =
                self.outputs.cpu.as_mut().and_then(|(at, cpu)| Some((*at, cpu.packet_out()?)))
            {
                switch.receive(now, port, &frame, &mut self.outputs.at(now));
            }
            switch.advance(now, &mut self.outputs.at(now));
            deadline = self.uplinks.iter().map(|(_, nic)| nic.deadline()).fold(switch.deadline(), Time::earliest);
            drop(switch);
            self.outputs.interfaces.iter_mut().flatten().for_each(Interface::flush);
        }
        Ok(())
    }

    fn follow_link_event(&mut self) -> io::Result<()> {
        let event = self.link_events.take();
        for interface in self.outputs.interfaces.iter_mut().flatten() {
            let may_have_changed = match &event {
                Ok(event) => event.as_ref().is_some_and(|event| interface.is_concerned(event)),
                Err(_missed) => true,
            };
            if may_have_changed {
                interface.refresh(&mut self.netlink, &self.poller)?;
            }
        }
        Ok(())
    }

    /// Hands the switch the frames that have crossed their uplinks, in the order in which they did.
    fn cross_uplinks(&mut self, now: Time) {
        while let Some((port, nic)) =
            self.uplinks.iter_mut().filter(|(_, nic)| nic.deadline().is_some()).min_by_key(|(_, nic)| nic.deadline())
            && let Some((at, frame)) = nic.pop(now)
        {
            self.switch.lock().receive(at, *port, &frame, &mut self.outputs.at(now));
        }
    }

    fn receive(&mut self, now: Time, index: usize) -> io::Result<()> {
        let (Some(interface), (bytes, ends)) = (&mut self.outputs.interfaces[index], &mut self.batch) else {
            return Ok(());
        };
        if let Some((_, nic)) = self.uplinks.iter_mut().find(|(port, _)| usize::from(port.0) == index) {
            if let Some(rate) = self.switch.lock().link_rate(Port(index as u16)) {
                nic.set_rate(rate);
            }
            return interface.receive(&mut |frame| nic.push(now, frame.into()));
        }
        bytes.clear();
        ends.clear();
        interface.receive(&mut |frame| {
            bytes.extend_from_slice(frame);
            ends.push(bytes.len());
        })?;
        let (mut switch, mut start, mut output) = (self.switch.lock(), 0, self.outputs.at(now));
        for end in ends {
            switch.receive(now, Port(index as u16), &bytes[std::mem::replace(&mut start, *end)..*end], &mut output);
        }
        Ok(())
    }

    /// Where the frames so far have gone. This starts the recent peak anew.
    pub fn status(&mut self) -> Status {
        let mut switch = self.switch.lock();
        let (counts, ports) = (switch.counts(), 0..self.outputs.interfaces.len() as u16);
        let mut status = Status {
            received: counts.received,
            sent: counts.sent.saturating_sub(self.outputs.cpu_drops),
            copies: counts.copies,
            pipeline_drops: counts.pipeline_drops,
            pruned: counts.pruned,
            buffer_drops: counts.buffer_drops,
            link_drops: counts.link_drops,
            socket_drops: self.outputs.cpu_drops,
            recent_peak: Level::fullest(ports.map(|port| switch.take_port_stats(Port(port)).recent_peak)),
            ..Status::default()
        };
        status.note_stalls(self.poller.take_stalls());
        for interface in self.outputs.interfaces.iter_mut().flatten() {
            interface.report(&mut status);
        }
        status
    }
}
