//! Executable memory, and the calls into it. This is the crate's only unsafe code.
//!
//! Machine code is memory-safe for these reasons:
//!
//! - **The frame.** The graph tests that a header is present before it makes the header valid, and touches a header
//!   only while it is valid. Between stages, [`Code::run`] tests that the frame has not become shorter than that.
//! - **Carried fields.** Each stage trusts the ranges of those that it loads. So it runs only on a packet that a
//!   stage before it, of this very code, has left for it.
//! - **Arrays.** The graph tests each index. The view holds null or the address of a page, which is never freed.
//! - **Tables.** The view is reset whenever a table changes, so each address in it is that of a whole record.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use homafab_base::Level;
use parking_lot::Mutex;

use super::emit;
use super::services::{Context, Inputs, Outputs, Runtime};
use super::view::Layout;
use crate::compiler::{self, Input, Output, Service, Stage};
use crate::pipeline::packet::{INLINE_WORDS, Packet};
use crate::pipeline::state::State;
use crate::program::Program;

/// Cranelift has one more back end, s390x. Records and carried fields are laid out for little-endian words.
const HAS_BACK_END: bool = cfg!(all(
    any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"),
    target_endian = "little",
    target_pointer_width = "64"
));

const SETTINGS: [(&str, &str); 5] = [
    ("opt_level", "speed"),
    ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
    ("unwind_info", "false"),
    // A program with thousands of live fields has a stack frame that could step over the guard page.
    ("enable_probestack", "true"),
    ("probestack_strategy", "inline"),
];

/// One stage. It returns the set of stages that may follow.
type Function = unsafe extern "C" fn(context: *mut Context<'_>, view: *mut u64, carried: *mut u64) -> u64;

/// Frees the functions of a module when it is dropped. The mutex only makes it `Sync`.
struct Memory(Mutex<Option<JITModule>>);

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(module) = self.0.get_mut().take() {
            // SAFETY: the only pointers to its functions are in the `Code` that is being dropped with it.
            unsafe { module.free_memory() };
        }
    }
}

/// A program's machine code. It is immutable, and refers to no switch's state.
pub(in crate::pipeline) struct Code {
    functions: [Option<Function>; Stage::COUNT],
    id: u64,
    carried_words: usize,
    services: Vec<Service>,
    pub(super) layout: Arc<Layout>,
    _memory: Memory,
}

impl Code {
    /// `None` if Cranelift has no back end for the host, the program is huge, or the system refuses executable memory.
    pub(in crate::pipeline) fn generate(program: &Program) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let compiled = HAS_BACK_END.then(|| compiler::compile(program))??;
        let builder = JITBuilder::with_flags(&SETTINGS, default_libcall_names()).ok()?;
        let mut memory = Memory(Mutex::new(Some(JITModule::new(builder))));
        let module = memory.0.get_mut().as_mut()?;

        let (layout, mut services, mut ids) = (Layout::of(program), Vec::new(), [None; Stage::COUNT]);
        let mut context = module.make_context();
        for (stage, id) in ids.iter_mut().enumerate().filter(|(stage, _)| compiled.graph.entries[*stage].is_some()) {
            module.clear_context(&mut context);
            emit::function(&mut context.func, program, &compiled, stage, &layout, &mut services);
            let function = module.declare_anonymous_function(&context.func.signature).ok()?;
            module.define_function(function, &mut context).ok()?;
            *id = Some(function);
        }
        module.finalize_definitions().ok()?;
        // SAFETY: `emit::function` gave each this signature, in the host's C calling convention.
        let function = |id| unsafe { std::mem::transmute::<*const u8, Function>(module.get_finalized_function(id)) };
        Some(Self {
            functions: ids.map(|id| id.map(function)),
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            carried_words: compiled.carried_words,
            services,
            layout: Arc::new(layout),
            _memory: memory,
        })
    }

    /// Runs a stage. `runtime` must have been made for this code and this state.
    ///
    /// If the packet is not ready for the stage, nothing runs and every output is 0, which drops it.
    #[inline(always)]
    pub(super) fn run(
        &self,
        stage: Stage,
        mut inputs: Inputs,
        runtime: &mut Runtime,
        state: &mut State,
        packet: &mut Packet,
    ) -> Outputs {
        let is_expected = packet.code_id == self.id && packet.next_stages & stage.bit() != 0;
        let is_ready = match stage {
            Stage::Ingress => true,
            Stage::Again | Stage::CloneOfIngress => is_expected,
            Stage::Egress | Stage::CloneOfEgress | Stage::Deparse => is_expected && packet.parsed <= packet.frame.len(),
        };
        let Some(function) = self.functions[stage as usize].filter(|_| is_ready) else {
            packet.next_stages = 0;
            return Outputs::default();
        };
        let carried = if self.carried_words <= INLINE_WORDS {
            packet.carried.as_mut_ptr()
        } else {
            packet.fields.resize(self.carried_words.div_ceil(2), 0);
            packet.fields.as_mut_ptr().cast()
        };
        inputs[Input::Present as usize] = packet.frame.len() as u64;
        let view = runtime.view.as_mut_ptr();
        let mut context = Context::new(inputs, &self.services, runtime, state, packet);
        // SAFETY: see the top of this file. `carried` has room for `carried_words`, and no service moves it or the view.
        let next_stages = unsafe { function(&raw mut context, view, carried) };
        let output = |which: Output| context.outputs[which as usize];
        let parsed = output(Output::Parsed) as usize;
        let outputs = Outputs {
            is_kept: output(Output::IsKept) != 0,
            level: Level::saturating(output(Output::Priority) as usize),
            port: output(Output::Port) as u16,
            group: output(Output::Group) as u32,
        };
        (packet.code_id, packet.next_stages) = (self.id, next_stages as u8);
        if matches!(stage, Stage::Ingress | Stage::Again | Stage::CloneOfIngress) {
            packet.parsed = parsed;
        }
        outputs
    }
}
