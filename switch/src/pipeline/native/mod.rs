//! Runs a program as machine code, which Cranelift generates from the compiler's flow graph.

mod arithmetic;
mod code;
mod emit;
mod intervals;
mod services;
mod view;

use std::sync::Arc;

pub(super) use code::Code;
use homafab_base::Time;
use services::{Inputs, Outputs, Runtime};
use view::View;

use super::packet::{Arrival, Packet, Queueing, Requests, Verdict};
use super::state::State;
use crate::compiler::{Input, Stage};
use crate::program::Instance;

/// One switch's use of a program's machine code. It must always be given the same [`State`].
pub(super) struct Native {
    code: Arc<Code>,
    runtime: Runtime,
}

#[inline(always)]
fn inputs<const N: usize>(packet: &Packet, given: [(Input, u64); N]) -> Inputs {
    let mut inputs = Inputs::default();
    inputs[Input::Length as usize] = packet.arrived_length as u64;
    for (input, value) in given {
        inputs[input as usize] = value;
    }
    inputs
}

impl Native {
    pub(super) fn new(code: Arc<Code>, state: &State) -> Self {
        Self { runtime: Runtime::new(View::new(code.layout.clone(), state)), code }
    }

    pub(super) fn table_changed(&mut self, table: usize, state: &State) {
        self.runtime.view.reset_table(table, state.table(table));
    }

    #[inline(always)]
    fn run(&mut self, stage: Stage, inputs: Inputs, state: &mut State, packet: &mut Packet) -> Outputs {
        self.code.run(stage, inputs, &mut self.runtime, state, packet)
    }

    #[inline]
    pub(super) fn ingress(
        &mut self,
        state: &mut State,
        now: Time,
        timestamp: u64,
        arrival: Arrival,
        packet: &mut Packet,
    ) -> Verdict {
        self.runtime.now = now;
        let outputs = match arrival {
            Arrival::Port(port) => {
                let inputs = inputs(packet, [(Input::Port, port.0.into()), (Input::Timestamp, timestamp)]);
                self.run(Stage::Ingress, inputs, state, packet)
            }
            Arrival::Resubmitted(list) => self.with_list(Stage::Again, list, Instance::Resubmitted, state, packet),
            Arrival::Recirculated(list) => self.with_list(Stage::Again, list, Instance::Recirculated, state, packet),
        };
        if !outputs.is_kept {
            packet.requests = Requests::default();
            return Verdict::Drop;
        }
        packet.level = outputs.level;
        packet.verdict(outputs.group, outputs.port)
    }

    #[inline]
    pub(super) fn egress(&mut self, state: &mut State, now: Time, queueing: &Queueing, packet: &mut Packet) -> bool {
        self.runtime.now = now;
        let given = [
            (Input::Port, queueing.port.0.into()),
            (Input::Timestamp, queueing.dequeued_at),
            (Input::Instance, packet.replica.map_or(0, |number| u64::from(number) + 1)),
            (Input::EnqueuedAt, queueing.enqueued_at),
            (Input::EnqueueDepth, queueing.enqueue_depth.into()),
            (Input::DequeueDepth, queueing.dequeue_depth.into()),
        ];
        self.run(Stage::Egress, inputs(packet, given), state, packet).is_kept
    }

    #[inline]
    pub(super) fn deparse(&mut self, state: &mut State, packet: &mut Packet) -> bool {
        // Egress has gone on to deparse the packet, unless the program may clone it in between.
        packet.next_stages & Stage::Deparse.bit() == 0
            || self.with_list(Stage::Deparse, 0, Instance::Normal, state, packet).is_kept
    }

    pub(super) fn clone_of_ingress(&mut self, state: &mut State, list: u32, clone: &mut Packet) {
        clone.level = self.with_list(Stage::CloneOfIngress, list, Instance::IngressClone, state, clone).level;
    }

    pub(super) fn clone_of_egress(&mut self, state: &mut State, list: u32, clone: &mut Packet) {
        clone.level = self.with_list(Stage::CloneOfEgress, list, Instance::EgressClone, state, clone).level;
    }

    /// Runs one of the stages that few programs have.
    #[cold]
    fn with_list(
        &mut self,
        stage: Stage,
        list: u32,
        kind: Instance,
        state: &mut State,
        packet: &mut Packet,
    ) -> Outputs {
        self.run(
            stage,
            inputs(packet, [(Input::FieldList, list.into()), (Input::Instance, kind as u64)]),
            state,
            packet,
        )
    }
}
