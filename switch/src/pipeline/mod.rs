//! The v1model architecture around a program, in the order of BMv2's `simple_switch`.
//!
//! A program runs as machine code where that can be made, and else in the interpreter. The interpreter defines what
//! is right: the two must agree on every bit.

pub(crate) mod bits;
mod interpreter;
mod native;
mod packet;
mod state;

use std::sync::Arc;

use homafab_base::Time;
use interpreter::Interpreter;
use native::{Code, Native};
pub(crate) use packet::{Arrival, Packet, Queueing, Verdict};
pub(crate) use state::{Bucket, CounterCell, Entries, MeterCell, State};

use crate::program::{Program, Slot};

/// A program that is ready to run. Any number of switches can share one.
pub(crate) struct Executable {
    pub program: Arc<Program>,
    code: Option<Arc<Code>>,
}

impl Executable {
    pub(crate) fn new(program: Program) -> Self {
        Self { code: Code::generate(&program).map(Arc::new), program: Arc::new(program) }
    }

    /// The same program without its machine code.
    pub(crate) fn interpreted(&self) -> Self {
        Self { program: self.program.clone(), code: None }
    }

    pub(crate) fn is_compiled(&self) -> bool {
        self.code.is_some()
    }
}

enum Engine {
    Native(Native),
    Interpreter(Box<Interpreter>),
}

pub(crate) struct Pipeline {
    pub program: Arc<Program>,
    engine: Engine,
    state: Box<State>,
}

// The simulator hands switches and their packets to other threads.
const _: fn() = || {
    fn is_send<T: Send>() {}
    is_send::<(Packet, Pipeline)>();
};

impl Pipeline {
    /// `seed` feeds the program's `random`.
    pub(crate) fn new(executable: &Executable, seed: u64) -> Self {
        let program = executable.program.clone();
        let state = Box::new(State::new(&program, seed));
        let engine = match &executable.code {
            Some(code) => Engine::Native(Native::new(code.clone(), &state)),
            None => Engine::Interpreter(Box::new(Interpreter::new(program.clone()))),
        };
        Self { program, engine, state }
    }

    pub(crate) fn state(&mut self) -> &mut State {
        &mut self.state
    }

    pub(crate) fn read_state(&self) -> &State {
        &self.state
    }

    /// The one way to change a table, since machine code must be told.
    pub(crate) fn change_table<T>(&mut self, table: usize, change: impl FnOnce(&mut Entries) -> T) -> T {
        let result = change(&mut self.state.tables[table]);
        if let Engine::Native(native) = &mut self.engine {
            native.table_changed(table, &self.state);
        }
        result
    }

    /// What the interpreter last had in a slot. Machine code keeps no such thing.
    pub(crate) fn last_value(&self, slot: Slot) -> Option<u128> {
        match &self.engine {
            Engine::Native(_) => None,
            Engine::Interpreter(interpreter) => Some(interpreter.last_value(slot)),
        }
    }

    /// Parses the packet's frame and runs ingress. `timestamp` is `now` in the switch's unit.
    #[inline]
    pub(crate) fn ingress(&mut self, now: Time, timestamp: u64, arrival: Arrival, packet: &mut Packet) -> Verdict {
        packet.begin_pass();
        match &mut self.engine {
            Engine::Native(native) => native.ingress(&mut self.state, now, timestamp, arrival, packet),
            Engine::Interpreter(interpreter) => interpreter.ingress(&mut self.state, now, timestamp, arrival, packet),
        }
    }

    /// Runs egress. Returns false if the program drops the packet. Until `deparse`, the frame is in between states.
    #[inline]
    pub(crate) fn egress(&mut self, now: Time, queueing: &Queueing, packet: &mut Packet) -> bool {
        match &mut self.engine {
            Engine::Native(native) => native.egress(&mut self.state, now, queueing, packet),
            Engine::Interpreter(interpreter) => interpreter.egress(&mut self.state, now, queueing, packet),
        }
    }

    /// Rebuilds the frame of the packet that egress ran on last. Returns false if that fails.
    #[inline]
    pub(crate) fn deparse(&mut self, packet: &mut Packet) -> bool {
        let is_whole = match &mut self.engine {
            Engine::Native(native) => native.deparse(&mut self.state, packet),
            Engine::Interpreter(interpreter) => interpreter.deparse(&mut self.state, packet),
        };
        packet.truncate();
        is_whole
    }

    /// One copy of a multicast packet or a clone.
    pub(crate) fn replica(&self, original: &Packet, instance: u32, copy: &mut Packet) {
        copy.copy_from(original);
        copy.replica = Some(instance);
    }

    /// The packet as it arrived.
    pub(crate) fn clone_of_ingress(&mut self, original: &Packet, list: u32, clone: &mut Packet) {
        clone.copy_from(original);
        clone.begin_pass();
        match &mut self.engine {
            Engine::Native(native) => native.clone_of_ingress(&mut self.state, list, clone),
            Engine::Interpreter(interpreter) => interpreter.clone_of_ingress(&mut self.state, original, list, clone),
        }
        clone.requests = Default::default();
    }

    /// The packet as egress has left it.
    pub(crate) fn clone_of_egress(&mut self, original: &Packet, list: u32, clone: &mut Packet) {
        clone.copy_from(original);
        (clone.requests, clone.replica) = Default::default();
        match &mut self.engine {
            Engine::Native(native) => native.clone_of_egress(&mut self.state, list, clone),
            Engine::Interpreter(interpreter) => interpreter.clone_of_egress(original, list, clone),
        }
    }
}
