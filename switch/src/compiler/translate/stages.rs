//! The v1model architecture around the program's blocks. It mirrors the interpreter, step for step.

use super::code::{Asks, requests};
use super::fields::Home;
use super::{ONE, Translator, ZERO, number};
use crate::compiler::ir::{Exit, Input, Op, Output, Stage, Value};
use crate::compiler::range::Range;
use crate::program::{Binary, DROP_PORT, Field, Instance};

fn instance(kind: Instance) -> Value {
    number(kind as usize)
}

/// The stages whose conditions hold.
fn those<const N: usize>(stages: [(Stage, bool); N]) -> Exit {
    Exit::Suspend(stages.into_iter().filter(|(_, is_possible)| *is_possible).map(|(stage, _)| stage).collect())
}

impl Translator<'_> {
    pub(super) fn stages(&mut self) {
        let program = self.program;
        for slot in program.field_lists.iter().flatten() {
            if !self.kept.contains_key(slot) {
                let var = self.variable();
                self.kept.insert(*slot, var);
            }
        }
        let (of_ingress, of_egress) =
            (requests(program, program.blocks.ingress), requests(program, program.blocks.egress));
        self.ingress(of_ingress);
        self.egress(of_egress);
        if of_ingress.clone {
            self.clone_of_ingress();
        }
        if of_egress.clone {
            self.begin(Stage::CloneOfEgress);
            self.finish_clone(Instance::EgressClone);
        }
    }

    fn begin(&mut self, stage: Stage) {
        self.current = self.block();
        self.graph.entries[stage as usize] = Some(self.current);
        // The program's temporaries and parameters never outlive a block. This tells liveness so.
        for slot in self.program.packet_slots..self.program.slots.len() {
            if matches!(self.homes.by_slot[slot], Home::Variable) {
                self.assign(slot, ZERO);
            }
        }
    }

    /// Makes the packet one that the program knows nothing of.
    fn forget(&mut self) {
        let own = self.own;
        for var in (0..self.program.packet_slots).chain([own.parsed, own.grown, own.is_rearranged, own.last_rank]) {
            self.assign(var, ZERO);
        }
        for header in &self.program.headers {
            self.push(Some(header.start.into()), Op::Undefined, &[], Range::EMPTY);
        }
    }

    fn set_from(&mut self, field: Field, input: Input) {
        let value = self.input(input);
        self.set(field, value);
    }

    fn output(&mut self, output: Output, value: Value) {
        self.effect(Op::Output(output), &[value]);
    }

    fn output_field(&mut self, output: Output, field: Field) {
        let value = self.read(field.slot);
        self.output(output, value);
    }

    fn save_lists(&mut self) {
        for (slot, var) in self.kept.clone() {
            let value = self.read(slot);
            self.assign(var, value);
        }
    }

    /// Takes a list's fields over from an earlier life of the packet.
    fn keep(&mut self, instance: Value) {
        let chosen = self.input(Input::FieldList);
        for (list, slots) in self.program.field_lists.iter().enumerate() {
            self.when(Binary::Equal, chosen, number(list), |this| {
                slots.iter().for_each(|slot| this.write(*slot, Value::of(this.kept[slot])));
            });
        }
        self.set(self.program.standard.instance_type, instance);
    }

    /// In v1model a parser error drops nothing, so both outcomes go on from here.
    fn parse(&mut self) {
        let (end, present) = (self.block(), self.input(Input::Present));
        self.assign(self.own.present, present);
        self.set_from(self.program.standard.packet_length, Input::Length);
        self.run(self.program.blocks.parser, end);
        self.assign(self.own.error, Value::constant(self.program.errors.none.into()));
        self.continue_in(end);
    }

    fn ingress(&mut self, asks: Asks) {
        let (blocks, standard) = (&self.program.blocks, self.program.standard);
        let (parser, dropped) = (self.block(), self.block());
        self.begin(Stage::Ingress);
        self.forget();
        self.set_from(standard.ingress_port, Input::Port);
        self.set_from(standard.ingress_global_timestamp, Input::Timestamp);
        self.exit(Exit::Jump(parser));

        self.begin(Stage::Again);
        self.forget();
        let kind = self.input(Input::Instance);
        self.keep(kind);
        self.continue_in(parser);

        self.parse();
        self.set(standard.parser_error, Value::of(self.own.error));
        self.run(blocks.verify_checksums, dropped);
        self.run(blocks.ingress, dropped);
        self.output(Output::IsKept, ONE);
        self.output(Output::Parsed, Value::of(self.own.parsed));
        self.output_field(Output::Port, standard.egress_spec);
        self.output_field(Output::Group, standard.mcast_grp);
        self.output_field(Output::Priority, standard.priority);
        let group = self.read(standard.mcast_grp.slot);
        let group = self.low_bits(group, u32::BITS);
        let set_kind = |kind| move |this: &mut Self| this.set(standard.instance_type, instance(kind));
        self.either(group, set_kind(Instance::Replicated), set_kind(Instance::Normal));
        self.save_lists();
        self.exit(those([(Stage::Egress, true), (Stage::CloneOfIngress, asks.clone), (Stage::Again, asks.again)]));
    }

    fn egress(&mut self, asks: Asks) {
        let (blocks, standard) = (&self.program.blocks, self.program.standard);
        self.begin(Stage::Egress);
        let replica = self.input(Input::Instance);
        self.when(Binary::NotEqual, replica, ZERO, |this| {
            let number = this.binary(Binary::Subtract, replica, ONE);
            this.set(standard.egress_rid, number);
        });
        self.set_from(standard.egress_port, Input::Port);
        self.set(standard.egress_spec, ZERO);
        let length = self.input(Input::Length);
        self.set_wrapped(standard.packet_length, Binary::Add, length, Value::of(self.own.grown));
        self.set_from(standard.enq_timestamp, Input::EnqueuedAt);
        self.set_from(standard.enq_qdepth, Input::EnqueueDepth);
        let (enqueued_at, now) = (self.input(Input::EnqueuedAt), self.input(Input::Timestamp));
        self.set_wrapped(standard.deq_timedelta, Binary::Subtract, now, enqueued_at);
        self.set_from(standard.deq_qdepth, Input::DequeueDepth);
        self.set_from(standard.egress_global_timestamp, Input::Timestamp);

        let failed = self.block();
        self.run(blocks.egress, failed);
        let port = self.read(standard.egress_spec.slot);
        let [kept, dropped] = self.branch(Binary::NotEqual, port, number(DROP_PORT.into()));
        self.current = failed;
        self.continue_in(dropped);
        self.mark_cold();
        self.save_lists();
        self.exit(those([(Stage::CloneOfEgress, asks.clone)]));

        self.current = kept;
        self.save_lists();
        self.output(Output::IsKept, ONE);
        if asks.clone {
            self.exit(Exit::Suspend(vec![Stage::CloneOfEgress, Stage::Deparse]));
            self.begin(Stage::Deparse);
            self.output(Output::IsKept, ONE);
        }
        // This block has no loop, assertion or parser operation, so it cannot fail.
        self.run(blocks.update_checksums, failed);
        self.deparse();
        self.exit(those([(Stage::Again, asks.again)]));
    }

    /// Sets a field to a result that the switch would compute in 64 bits.
    fn set_wrapped(&mut self, field: Field, op: Binary, left: Value, right: Value) {
        let value = self.binary(op, left, right);
        let value = self.low_bits(value, 64);
        self.set(field, value);
    }

    fn clone_of_ingress(&mut self) {
        let port = self.program.standard.ingress_port;
        self.begin(Stage::CloneOfIngress);
        let original = self.read(port.slot);
        let original = self.compute(Op::Copy, &[original], Range::ANY);
        self.forget();
        self.set(port, original);
        self.parse();
        self.output(Output::Parsed, Value::of(self.own.parsed));
        self.finish_clone(Instance::IngressClone);
    }

    fn finish_clone(&mut self, kind: Instance) {
        for metadata in self.program.headers.iter().filter(|header| header.is_metadata) {
            metadata.contents.clone().for_each(|slot| self.assign(slot, ZERO));
        }
        self.keep(instance(kind));
        self.output_field(Output::Priority, self.program.standard.priority);
        self.exit(Exit::Suspend(vec![Stage::Egress]));
    }
}
