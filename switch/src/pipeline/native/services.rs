//! What machine code is given, and the Rust that it calls back into.

use homafab_base::{Level, Time};
use homafab_p4runtime::value::MAX_WIDTH;

use super::view::View;
use crate::compiler::{Input, Output, Service};
use crate::pipeline::bits::{self, Writer};
use crate::pipeline::packet::{CloneRequest, Packet};
use crate::pipeline::state::State;

pub(super) type Inputs = [u64; Input::COUNT];

/// What a stage has said, each at its own width. A wider load than machine code's store would wait for that to retire.
#[derive(Clone, Copy, Default)]
pub(super) struct Outputs {
    pub is_kept: bool,
    pub level: Level,
    pub port: u16,
    pub group: u32,
}

/// What one switch keeps for machine code, beside its [`State`].
pub(super) struct Runtime {
    pub view: View,
    /// What meters take for the time.
    pub now: Time,
    /// The input of a hash, or the headers of a rebuilt frame. It is empty between the two.
    assembly: Writer<Vec<u8>>,
    /// The values of the report that is being made.
    collected: Vec<u128>,
}

impl Runtime {
    pub(super) fn new(view: View) -> Self {
        Self { view, now: Time::ZERO, assembly: Writer::default(), collected: Vec::new() }
    }
}

/// One call of a stage. Machine code knows the offsets of the public fields.
#[repr(C)]
pub(super) struct Context<'a> {
    pub inputs: Inputs,
    pub outputs: [u64; Output::COUNT],
    /// Where the frame is now. A service may move it.
    pub frame: *mut u8,
    /// The upper half of what the last service returned.
    pub high: u64,
    services: &'a [Service],
    runtime: &'a mut Runtime,
    state: &'a mut State,
    packet: &'a mut Packet,
}

fn saturated(value: u128) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}

/// Where machine code calls. Each of the two arguments comes in halves.
pub(super) extern "C" fn serve(
    context: &mut Context<'_>,
    service: usize,
    a: u64,
    a_high: u64,
    b: u64,
    b_high: u64,
) -> u64 {
    let whole = |low: u64, high: u64| u128::from(high) << 64 | u128::from(low);
    let result = context.serve(context.services[service], whole(a, a_high), whole(b, b_high));
    context.high = (result >> 64) as u64;
    result as u64
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub(super) fn new(
        inputs: Inputs,
        services: &'a [Service],
        runtime: &'a mut Runtime,
        state: &'a mut State,
        packet: &'a mut Packet,
    ) -> Self {
        let frame = packet.frame.as_mut_ptr();
        Self { inputs, outputs: [0; Output::COUNT], frame, high: 0, services, runtime, state, packet }
    }

    #[inline(always)]
    fn serve(&mut self, service: Service, a: u128, b: u128) -> u128 {
        let Self { runtime: Runtime { view, now, assembly, collected }, state, packet, frame, .. } = self;
        let width = b.min(MAX_WIDTH.into()) as u32;
        match service {
            Service::Reveal => {
                packet.reveal(saturated(a));
                *frame = packet.frame.as_mut_ptr();
                return packet.frame.len() as u128;
            }
            Service::ReadBits => return bits::read(&packet.frame, a as usize, width),
            Service::Random => return state.random(a, b),
            Service::Meter(meter) => {
                return state.meter(meter, saturated(a), *now, packet.arrived_length).unwrap_or(0).into();
            }
            Service::Evaluate(op) => return op.evaluate(a, b),
            Service::Lookup(table) => return view.look_up(table, state.table(table)).into(),
            Service::CounterPage(array) => return view.counter_page(array, a as usize, state).into(),
            Service::RegisterPage(array) => return view.register_page(array, a as usize, state).into(),
            Service::Hash { algorithm, with_payload } => {
                let bytes = assembly.finish();
                if with_payload {
                    bytes.extend_from_slice(&packet.frame[a as usize..]);
                    bytes.resize(bytes.len() + packet.elided, 0);
                }
                let hash = algorithm.hash(bytes);
                bytes.clear();
                return hash;
            }
            Service::Clone { list } => packet.requests.clone = Some(CloneRequest { session: a as u32, list }),
            Service::Again { list } => packet.requests.again = Some(list),
            Service::Collect => collected.push(a),
            Service::Report(report) => state.outbox.push(report, collected.drain(..)),
            Service::Truncate => packet.requests.truncate(a),
            Service::AppendBits => assembly.bits(a, width),
            Service::AppendFrame => assembly.bytes(&packet.frame[a as usize..][..b as usize]),
            Service::Rebuild => {
                let bytes = assembly.finish();
                bytes.extend_from_slice(&packet.frame[a as usize..]);
                std::mem::swap(bytes, &mut packet.frame);
                bytes.clear();
                *frame = packet.frame.as_mut_ptr();
            }
        }
        0
    }
}
