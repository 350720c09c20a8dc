//! The v1model architecture around a program, in the order of BMv2's `simple_switch`.

mod bits;
mod hash;
mod machine;
mod table;

pub(crate) use hash::Algorithm;
use homafab_base::{Level, Port};
pub(crate) use machine::CounterCell;
use machine::Machine;
pub(crate) use table::{Call, KeyField, RowKey, Table, TableAction};

use crate::program::Program;

/// The `egress_spec` that drops a packet.
pub(crate) const DROP_PORT: u16 = 511;
/// The `instance_type` of a multicast copy.
const INSTANCE_REPLICATED: u8 = 5;

/// A frame, and what the program knows of it. Its buffers are used again for later frames.
#[derive(Debug, Default)]
pub(crate) struct Packet {
    pub frame: Vec<u8>,
    /// How many of the frame's bytes the parser took.
    parsed: usize,
    fields: Vec<u128>,
}

impl Packet {
    fn payload(&self) -> &[u8] {
        &self.frame[self.parsed..]
    }

    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.frame.clone_from(&other.frame);
        self.fields.clone_from(&other.fields);
        self.parsed = other.parsed;
    }
}

/// What ingress decided.
pub(crate) enum Verdict {
    Drop,
    Unicast(Port, Level),
    Multicast(u32, Level),
}

/// What the traffic manager tells egress, in the switch's units of time and depth.
pub(crate) struct Queueing {
    pub port: Port,
    /// Which copy of a multicast packet this is.
    pub instance: Option<u32>,
    pub enqueued_at: u64,
    pub enqueue_depth: u32,
    pub dequeued_at: u64,
    pub dequeue_depth: u32,
}

pub(crate) struct Pipeline {
    pub program: Program,
    machine: Machine,
}

impl Pipeline {
    /// `seed` feeds the program's `random`.
    pub(crate) fn new(program: Program, seed: u64) -> Self {
        Self { machine: Machine::new(&program, seed), program }
    }

    pub(crate) fn counter(&mut self, index: usize) -> &mut [CounterCell] {
        &mut self.machine.counters[index]
    }

    /// Parses the packet's frame and runs ingress.
    pub(crate) fn ingress(&mut self, timestamp: u64, port: Port, packet: &mut Packet) -> Verdict {
        let Self { program, machine } = self;
        let standard = &program.standard;
        packet.parsed = 0;
        machine.slots[..program.packet_slots].fill(0);
        machine.set(standard.ingress_port, port.0);
        machine.set(standard.packet_length, packet.frame.len() as u64);
        machine.set(standard.ingress_global_timestamp, timestamp);
        // In v1model a parser error drops nothing: ingress gets to see it.
        if let Err(error) = machine.run(program, program.blocks.parser, packet) {
            machine.set(standard.parser_error, error);
        }
        let blocks = [program.blocks.verify_checksums, program.blocks.ingress];
        if blocks.into_iter().any(|block| machine.run(program, block, packet).is_err()) {
            return Verdict::Drop;
        }
        packet.fields.clear();
        packet.fields.extend_from_slice(&machine.slots[..program.packet_slots]);
        let level = Level::saturating(machine.get(standard.priority) as usize);
        match (machine.get(standard.mcast_grp) as u32, machine.get(standard.egress_spec) as u16) {
            (0, DROP_PORT) => Verdict::Drop,
            (0, port) => Verdict::Unicast(Port(port), level),
            (group, _) => Verdict::Multicast(group, level),
        }
    }

    /// Runs egress and rebuilds the packet's frame. Returns false if the program drops it.
    pub(crate) fn egress(&mut self, queueing: &Queueing, packet: &mut Packet) -> bool {
        let Self { program, machine } = self;
        let standard = &program.standard;
        machine.slots[..program.packet_slots].copy_from_slice(&packet.fields);
        machine.set(standard.egress_port, queueing.port.0);
        machine.set(standard.egress_spec, 0u8);
        machine.set(standard.instance_type, if queueing.instance.is_some() { INSTANCE_REPLICATED } else { 0 });
        machine.set(standard.egress_rid, queueing.instance.unwrap_or(0));
        machine.set(standard.enq_timestamp, queueing.enqueued_at);
        machine.set(standard.enq_qdepth, queueing.enqueue_depth);
        machine.set(standard.deq_timedelta, queueing.dequeued_at - queueing.enqueued_at);
        machine.set(standard.deq_qdepth, queueing.dequeue_depth);
        machine.set(standard.egress_global_timestamp, queueing.dequeued_at);
        let kept = machine.run(program, program.blocks.egress, packet).is_ok()
            && machine.get(standard.egress_spec) != DROP_PORT.into()
            && machine.run(program, program.blocks.update_checksums, packet).is_ok();
        if kept {
            machine.deparse(program, packet);
        }
        kept
    }
}
