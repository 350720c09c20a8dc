//! The v1model architecture around a program, in the order of BMv2's `simple_switch`.

pub(crate) mod bits;
mod frames;
mod machine;
mod state;

use homafab_base::{Level, Port, Time};
use homafab_p4runtime::value::mask;
use machine::Machine;
pub(crate) use state::{Bucket, CounterCell, MeterCell, State};

use crate::program::{DROP_PORT, Program};

/// The values of `instance_type`.
#[derive(Clone, Copy)]
enum Instance {
    Normal = 0,
    IngressClone = 1,
    EgressClone = 2,
    Recirculated = 4,
    Replicated = 5,
    Resubmitted = 6,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CloneRequest {
    pub session: u32,
    pub list: u32,
}

/// What the program has asked to be done with a packet once the block ends.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Requests {
    pub clone: Option<CloneRequest>,
    /// Another pass, with this field list.
    pub again: Option<u32>,
    longest: Option<usize>,
}

/// A frame, and what the program knows of it. Its buffers are used again for later frames.
#[derive(Debug, Default)]
pub(crate) struct Packet {
    pub frame: Vec<u8>,
    /// How many zero bytes follow `frame` on the wire. They are made only if the program reads them.
    pub elided: usize,
    pub level: Level,
    pub requests: Requests,
    /// A pause or credit frame, which the program never sees.
    pub is_signal: bool,
    /// How many of the frame's bytes the parser took.
    parsed: usize,
    /// What counters and meters are charged.
    arrived_length: usize,
    /// The same with the headers that were added and removed, which egress sees as `packet_length`.
    length: usize,
    fields: Vec<u128>,
}

impl Packet {
    pub(crate) fn signal(frame: Vec<u8>) -> Box<Self> {
        Box::new(Self { frame, level: Level::HIGHEST, is_signal: true, ..Self::default() })
    }

    /// The frame's length, with the bytes that are elided.
    pub(crate) fn wire_length(&self) -> usize {
        self.frame.len() + self.elided
    }

    /// What it takes in a buffer: a packet that ingress has truncated is charged at its new length.
    pub(crate) fn stored_length(&self) -> u64 {
        self.wire_length().min(self.requests.longest.unwrap_or(usize::MAX)) as u64
    }

    fn payload(&self) -> &[u8] {
        &self.frame[self.parsed..]
    }

    /// Makes `frame` at least `length` bytes long, from the elided ones. Returns false if there are too few.
    fn reveal(&mut self, length: usize) -> bool {
        let missing = length.saturating_sub(self.frame.len());
        let Some(elided) = self.elided.checked_sub(missing) else { return false };
        self.elided = elided;
        self.frame.resize(self.frame.len() + missing, 0);
        true
    }

    /// Cuts the packet to the length that the program has asked for, if any.
    fn truncate(&mut self) {
        let length = self.stored_length() as usize;
        self.frame.truncate(length);
        self.elided = length - self.frame.len();
    }

    fn copy_from(&mut self, other: &Self) {
        let (mut frame, mut fields) = (std::mem::take(&mut self.frame), std::mem::take(&mut self.fields));
        frame.clone_from(&other.frame);
        fields.clone_from(&other.fields);
        *self = Self { frame, fields, ..*other };
    }
}

/// How a packet comes to ingress. One that has been there before keeps the fields of a list.
#[derive(Clone, Copy)]
pub(crate) enum Arrival {
    Port(Port),
    Resubmitted(u32),
    Recirculated(u32),
}

/// What ingress decided.
pub(crate) enum Verdict {
    Drop,
    Unicast(Port),
    Multicast(u32),
    Resubmit(u32),
}

/// What the traffic manager tells egress, in the switch's units of time and depth.
pub(crate) struct Queueing {
    pub port: Port,
    pub enqueued_at: u64,
    pub enqueue_depth: u32,
    pub dequeued_at: u64,
    pub dequeue_depth: u32,
}

pub(crate) struct Pipeline {
    pub program: Program,
    machine: Machine,
}

// The simulator hands switches and their packets to other threads.
const _: fn() = || {
    fn is_send<T: Send>() {}
    is_send::<(Packet, Pipeline)>();
};

impl Pipeline {
    /// `seed` feeds the program's `random`.
    pub(crate) fn new(program: Program, seed: u64) -> Self {
        Self { machine: Machine::new(&program, seed), program }
    }

    pub(crate) fn state(&mut self) -> &mut State {
        &mut self.machine.state
    }

    pub(crate) fn read_state(&self) -> &State {
        &self.machine.state
    }

    /// Parses the packet's frame and runs ingress. `timestamp` is `now` in the switch's unit.
    pub(crate) fn ingress(&mut self, now: Time, timestamp: u64, arrival: Arrival, packet: &mut Packet) -> Verdict {
        let standard = self.program.standard;
        self.machine.now = now;
        self.machine.slots[..self.program.packet_slots].fill(0);
        match arrival {
            Arrival::Port(port) => {
                self.machine.set(standard.ingress_port, port.0);
                self.machine.set(standard.ingress_global_timestamp, timestamp);
            }
            Arrival::Resubmitted(list) => self.keep(list, &packet.fields, Instance::Resubmitted),
            Arrival::Recirculated(list) => self.keep(list, &packet.fields, Instance::Recirculated),
        }
        // In v1model a parser error drops nothing: ingress gets to see it.
        let error = self.parse(packet).err();
        let Self { program, machine } = self;
        machine.set(standard.parser_error, error.unwrap_or(0));
        let blocks = [program.blocks.verify_checksums, program.blocks.ingress];
        if blocks.into_iter().any(|block| machine.run(program, block, packet).is_err()) {
            packet.requests = Requests::default();
            return Verdict::Drop;
        }
        let (group, port) = (machine.get(standard.mcast_grp) as u32, machine.get(standard.egress_spec) as u16);
        machine.set(standard.instance_type, if group == 0 { Instance::Normal } else { Instance::Replicated } as u8);
        self.save(packet);
        match (packet.requests.again.take(), group, port) {
            (Some(list), ..) => Verdict::Resubmit(list),
            (None, 0, DROP_PORT) => Verdict::Drop,
            (None, 0, port) => Verdict::Unicast(Port(port)),
            (None, group, _) => Verdict::Multicast(group),
        }
    }

    /// Runs egress. Returns false if the program drops the packet.
    pub(crate) fn egress(&mut self, now: Time, queueing: &Queueing, packet: &mut Packet) -> bool {
        let Self { program, machine } = self;
        let standard = &program.standard;
        machine.now = now;
        machine.slots[..program.packet_slots].copy_from_slice(&packet.fields);
        machine.set(standard.egress_port, queueing.port.0);
        machine.set(standard.egress_spec, 0u8);
        machine.set(standard.packet_length, packet.length as u64);
        machine.set(standard.enq_timestamp, queueing.enqueued_at);
        machine.set(standard.enq_qdepth, queueing.enqueue_depth);
        machine.set(standard.deq_timedelta, queueing.dequeued_at - queueing.enqueued_at);
        machine.set(standard.deq_qdepth, queueing.dequeue_depth);
        machine.set(standard.egress_global_timestamp, queueing.dequeued_at);
        let is_kept = machine.run(program, program.blocks.egress, packet).is_ok()
            && machine.get(standard.egress_spec) != DROP_PORT.into();
        if packet.requests.clone.is_some() || packet.requests.again.is_some() {
            self.save(packet);
        }
        is_kept
    }

    /// Rebuilds the frame of the packet that egress ran on last. Returns false if that fails.
    pub(crate) fn deparse(&mut self, packet: &mut Packet) -> bool {
        let Self { program, machine } = self;
        let is_summed = machine.run(program, program.blocks.update_checksums, packet).is_ok();
        machine.deparse(program, packet);
        is_summed
    }

    /// One copy of a multicast packet or a clone.
    pub(crate) fn replica(&self, original: &Packet, instance: u32, copy: &mut Packet) {
        let rid = self.program.standard.egress_rid;
        copy.copy_from(original);
        copy.fields[usize::from(rid.slot)] = u128::from(instance) & mask(rid.width);
    }

    /// The packet as it arrived.
    pub(crate) fn clone_of_ingress(&mut self, original: &Packet, list: u32, clone: &mut Packet) {
        let port = self.program.standard.ingress_port;
        clone.copy_from(original);
        self.machine.slots[..self.program.packet_slots].fill(0);
        self.machine.set(port, original.fields[usize::from(port.slot)]);
        // The error would be metadata, which a clone loses.
        let _ = self.parse(clone);
        self.finish_clone(original, list, Instance::IngressClone, clone);
    }

    /// The packet as egress has left it.
    pub(crate) fn clone_of_egress(&mut self, original: &Packet, list: u32, clone: &mut Packet) {
        clone.copy_from(original);
        self.finish_clone(original, list, Instance::EgressClone, clone);
        self.machine.slots[..self.program.packet_slots].copy_from_slice(&original.fields);
    }

    fn finish_clone(&mut self, original: &Packet, list: u32, instance: Instance, clone: &mut Packet) {
        for metadata in self.program.headers.iter().filter(|header| header.is_metadata) {
            self.machine.slots[metadata.contents.clone()].fill(0);
        }
        self.keep(list, &original.fields, instance);
        clone.requests = Requests::default();
        self.save(clone);
    }

    fn parse(&mut self, packet: &mut Packet) -> Result<(), u32> {
        let length = packet.wire_length();
        (packet.parsed, packet.arrived_length, packet.length, packet.requests) =
            (0, length, length, Requests::default());
        self.machine.set(self.program.standard.packet_length, length as u64);
        self.machine.run(&self.program, self.program.blocks.parser, packet)
    }

    /// Takes a list's fields over from an earlier life of the packet.
    fn keep(&mut self, list: u32, earlier: &[u128], instance: Instance) {
        for slot in self.program.field_lists[list as usize].iter().map(|slot| usize::from(*slot)) {
            self.machine.slots[slot] = earlier[slot];
        }
        self.machine.set(self.program.standard.instance_type, instance as u8);
    }

    fn save(&self, packet: &mut Packet) {
        packet.fields.clear();
        packet.fields.extend_from_slice(&self.machine.slots[..self.program.packet_slots]);
        packet.level = Level::saturating(self.machine.get(self.program.standard.priority) as usize);
    }
}
