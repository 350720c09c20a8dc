//! Runs a program operation by operation. It is the oracle for machine code, and runs where there is none.

mod frames;
mod machine;

use std::sync::Arc;

use homafab_base::{Level, Time};
use machine::Machine;

use super::packet::{Arrival, Packet, Queueing, Requests, Verdict};
use super::state::State;
use crate::program::{DROP_PORT, Instance, Program, Slot};

pub(super) struct Interpreter {
    program: Arc<Program>,
    machine: Machine,
}

impl Interpreter {
    pub(super) fn new(program: Arc<Program>) -> Self {
        Self { machine: Machine::new(&program), program }
    }

    pub(super) fn last_value(&self, slot: Slot) -> u128 {
        self.machine.at(slot)
    }

    pub(super) fn ingress(
        &mut self,
        state: &mut State,
        now: Time,
        timestamp: u64,
        arrival: Arrival,
        packet: &mut Packet,
    ) -> Verdict {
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
        let error = self.parse(state, packet).err();
        let Self { program, machine } = self;
        machine.set(standard.parser_error, error.unwrap_or(program.errors.none));
        let blocks = [program.blocks.verify_checksums, program.blocks.ingress];
        if blocks.into_iter().any(|block| machine.run(program, state, block, packet).is_err()) {
            packet.requests = Requests::default();
            return Verdict::Drop;
        }
        let (group, port) = (machine.get(standard.mcast_grp) as u32, machine.get(standard.egress_spec) as u16);
        machine.set(standard.instance_type, if group == 0 { Instance::Normal } else { Instance::Replicated } as u8);
        self.save(packet);
        packet.verdict(group, port)
    }

    pub(super) fn egress(&mut self, state: &mut State, now: Time, queueing: &Queueing, packet: &mut Packet) -> bool {
        let Self { program, machine } = self;
        let standard = &program.standard;
        machine.now = now;
        machine.slots[..program.packet_slots].copy_from_slice(&packet.fields);
        if let Some(replica) = packet.replica {
            machine.set(standard.egress_rid, replica);
        }
        machine.set(standard.egress_port, queueing.port.0);
        machine.set(standard.egress_spec, 0u8);
        machine.set(standard.packet_length, packet.length as u64);
        machine.set(standard.enq_timestamp, queueing.enqueued_at);
        machine.set(standard.enq_qdepth, queueing.enqueue_depth);
        machine.set(standard.deq_timedelta, queueing.dequeued_at - queueing.enqueued_at);
        machine.set(standard.deq_qdepth, queueing.dequeue_depth);
        machine.set(standard.egress_global_timestamp, queueing.dequeued_at);
        let is_kept = machine.run(program, state, program.blocks.egress, packet).is_ok()
            && machine.get(standard.egress_spec) != DROP_PORT.into();
        if packet.requests.clone.is_some() || packet.requests.again.is_some() {
            self.save(packet);
        }
        is_kept
    }

    pub(super) fn deparse(&mut self, state: &mut State, packet: &mut Packet) -> bool {
        let Self { program, machine } = self;
        let is_summed = machine.run(program, state, program.blocks.update_checksums, packet).is_ok();
        machine.deparse(program, packet);
        is_summed
    }

    pub(super) fn clone_of_ingress(&mut self, state: &mut State, original: &Packet, list: u32, clone: &mut Packet) {
        let port = self.program.standard.ingress_port;
        self.machine.slots[..self.program.packet_slots].fill(0);
        self.machine.set(port, original.fields[usize::from(port.slot)]);
        // The error would be metadata, which a clone loses.
        let _ = self.parse(state, clone);
        self.finish_clone(original, list, Instance::IngressClone, clone);
    }

    pub(super) fn clone_of_egress(&mut self, original: &Packet, list: u32, clone: &mut Packet) {
        self.finish_clone(original, list, Instance::EgressClone, clone);
        self.machine.slots[..self.program.packet_slots].copy_from_slice(&original.fields);
    }

    fn finish_clone(&mut self, original: &Packet, list: u32, instance: Instance, clone: &mut Packet) {
        for metadata in self.program.headers.iter().filter(|header| header.is_metadata) {
            self.machine.slots[metadata.contents.clone()].fill(0);
        }
        self.keep(list, &original.fields, instance);
        self.save(clone);
    }

    fn parse(&mut self, state: &mut State, packet: &mut Packet) -> Result<(), u32> {
        (packet.parsed, packet.length) = (0, packet.arrived_length);
        self.machine.set(self.program.standard.packet_length, packet.length as u64);
        self.machine.run(&self.program, state, self.program.blocks.parser, packet)
    }

    /// Takes a list's fields over from an earlier life of the packet.
    fn keep(&mut self, list: u32, earlier: &[u128], instance: Instance) {
        for slot in self.program.field_lists[list as usize].iter().map(|slot| usize::from(*slot)) {
            self.machine.slots[slot] = earlier[slot];
        }
        self.machine.set(self.program.standard.instance_type, instance as u8);
    }

    fn save(&self, packet: &mut Packet) {
        packet.next_stages = 0;
        packet.fields.clear();
        packet.fields.extend_from_slice(&self.machine.slots[..self.program.packet_slots]);
        packet.level = Level::saturating(self.machine.get(self.program.standard.priority) as usize);
    }
}
