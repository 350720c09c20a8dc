//! Writes one stage of the flow graph as a Cranelift function.

mod memory;
mod state;

use std::mem::offset_of;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, Block, Function, InstBuilder, SigRef, Signature, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use memory::{ANY_TIME, IN_ORDER};

use super::arithmetic::{self, Number};
use super::services::{Context, serve};
use super::view::Layout;
use crate::compiler::{self, BlockId, Compiled, Exit, Op, Range, Service, Statement, Var};
use crate::program::Program;

struct Emitter<'a> {
    f: FunctionBuilder<'a>,
    program: &'a Program,
    compiled: &'a Compiled,
    layout: &'a Layout,
    /// Machine code names a service by its position here.
    services: &'a mut Vec<Service>,
    serve: SigRef,
    /// The function's parameters.
    context: Value,
    view: Value,
    carried: Value,
    frame: Variable,
    /// By variable of the graph: its two halves, and whether this function assigns it.
    halves: Vec<Option<[Variable; 2]>>,
    is_assigned: Vec<bool>,
    /// Whether few packets come to the block that is being written.
    is_cold: bool,
}

/// Gives a signature so many words as parameters, and one as its result.
fn with_words(mut signature: Signature, parameters: usize) -> Signature {
    (signature.params, signature.returns) = (vec![AbiParam::new(I64); parameters], vec![AbiParam::new(I64)]);
    signature
}

/// Fills an empty function that has the host's calling convention. The graph must have the stage.
pub(super) fn function(
    function: &mut Function,
    program: &Program,
    compiled: &Compiled,
    stage: usize,
    layout: &Layout,
    services: &mut Vec<Service>,
) {
    let graph = &compiled.graph;
    let order: Vec<_> = graph.entries[stage].into_iter().flat_map(|entry| graph.function(entry)).collect();
    let mut is_assigned = vec![false; graph.variables];
    for var in order.iter().flat_map(|block| &graph.blocks[*block].statements).filter_map(|statement| statement.to) {
        is_assigned[var] = true;
    }

    let convention = Signature::new(function.signature.call_conv);
    function.signature = with_words(convention.clone(), 3);
    let mut scratch = FunctionBuilderContext::new();
    let mut f = FunctionBuilder::new(function, &mut scratch);
    let start = f.create_block();
    f.append_block_params_for_function_params(start);
    f.switch_to_block(start);
    let [context, view, carried] = [0, 1, 2].map(|index| f.block_params(start)[index]);
    let (serve, frame, halves) =
        (f.import_signature(with_words(convention, 6)), f.declare_var(I64), vec![None; graph.variables]);
    let mut emitter = Emitter {
        f,
        program,
        compiled,
        layout,
        services,
        serve,
        context,
        view,
        carried,
        frame,
        halves,
        is_assigned,
        is_cold: false,
    };
    emitter.resume(stage);
    emitter.body(&order);
    emitter.f.seal_all_blocks();
    emitter.f.finalize();
}

impl Emitter<'_> {
    fn resume(&mut self, stage: usize) {
        self.find_frame();
        for (var, place) in &self.compiled.carried[stage] {
            // A field that the stage only reads is loaded where it is needed, and takes no register until then.
            let flags = if self.is_assigned[*var] { IN_ORDER } else { ANY_TIME };
            let value = self.load_place(self.carried, *place, flags);
            self.define(*var, value);
        }
    }

    fn body(&mut self, order: &[BlockId]) {
        let graph = &self.compiled.graph;
        let mut blocks = vec![None; graph.blocks.len()];
        for id in order {
            blocks[*id] = Some(self.f.create_block());
        }
        let block = |id: BlockId| blocks[id].expect("the order has every block that the function reaches");
        self.f.ins().jump(block(order[0]), &[]);

        // What only cold blocks lead to is cold too.
        let mut is_warmed = vec![false; graph.blocks.len()];
        is_warmed[order[0]] = true;
        for id in order {
            let source = &graph.blocks[*id];
            self.is_cold = source.is_cold || !is_warmed[*id];
            if self.is_cold {
                self.f.set_cold_block(block(*id));
            }
            source.exit.targets().iter().for_each(|to| is_warmed[*to] |= !self.is_cold);
            self.f.switch_to_block(block(*id));
            source.statements.iter().for_each(|statement| self.statement(statement));
            match &source.exit {
                Exit::Jump(to) => self.jump(block(*to)),
                Exit::Branch { op, args, to } => {
                    let [a, b] = args.map(|arg| self.number(arg));
                    let holds = arithmetic::compare(&mut self.f, *op, a, b);
                    self.branch(holds, block(to[0]), block(to[1]));
                }
                Exit::Suspend(stages) => self.suspend(stages),
            }
        }
    }

    fn suspend(&mut self, stages: &[compiler::Stage]) {
        let mut needed: Vec<_> =
            stages.iter().flat_map(|stage| &self.compiled.carried[*stage as usize]).copied().collect();
        needed.retain(|(var, _)| self.is_assigned[*var]);
        needed.sort_by_key(|(var, _)| *var);
        needed.dedup();
        for (var, place) in needed {
            let halves = self.halves(var);
            let words: Vec<_> =
                halves[..place.width.div_ceil(64) as usize].iter().map(|half| self.f.use_var(*half)).collect();
            self.store_place(self.carried, place, &words);
        }
        let set = self.word(stages.iter().fold(0, |set, stage| set | stage.bit()).into());
        self.f.ins().return_(&[set]);
    }

    fn block(&mut self, is_cold: bool) -> Block {
        let block = self.f.create_block();
        if is_cold || self.is_cold {
            self.f.set_cold_block(block);
        }
        block
    }

    fn jump(&mut self, to: Block) {
        self.f.ins().jump(to, &[]);
    }

    fn branch(&mut self, condition: Value, then: Block, otherwise: Block) {
        self.f.ins().brif(condition, then, &[], otherwise, &[]);
    }

    fn word(&mut self, value: usize) -> Value {
        self.f.ins().iconst(I64, value as i64)
    }

    fn halves(&mut self, var: Var) -> [Variable; 2] {
        *self.halves[var].get_or_insert_with(|| [self.f.declare_var(I64), self.f.declare_var(I64)])
    }

    fn define(&mut self, var: Var, value: Number) {
        let [low, high] = self.halves(var);
        self.f.def_var(low, value.low);
        self.f.def_var(high, value.high);
    }

    fn number(&mut self, value: compiler::Value) -> Number {
        let Some(var) = value.var else { return Number::constant(&mut self.f, value.range.min as u128) };
        let [low, high] = self.halves(var);
        let low = self.f.use_var(low);
        Number::new(&mut self.f, value.range, low, |f| f.use_var(high))
    }

    fn find_frame(&mut self) {
        let frame = self.load(self.context, offset_of!(Context<'_>, frame), 8, IN_ORDER);
        self.f.def_var(self.frame, frame);
    }

    /// Returns the lower half of the result.
    fn call(&mut self, service: Service, args: &[Number]) -> Value {
        self.services.push(service);
        let mut words = vec![self.context, self.word(self.services.len() - 1)];
        words.extend(args.iter().flat_map(|arg| [arg.low, arg.high]));
        words.resize(6, self.word(0));
        let address = self.word((serve as *const ()).expose_provenance());
        let call = self.f.ins().call_indirect(self.serve, address, &words);
        if matches!(service, Service::Reveal | Service::Rebuild) {
            self.find_frame();
        }
        self.f.inst_results(call)[0]
    }

    fn call_for_number(&mut self, service: Service, args: &[Number], range: Range) -> Number {
        let (low, context) = (self.call(service, args), self.context);
        Number::new(&mut self.f, range, low, |f| {
            f.ins().load(I64, IN_ORDER, context, offset_of!(Context<'_>, high) as i32)
        })
    }

    fn statement(&mut self, statement: &Statement) {
        let args: Vec<_> = statement.args.iter().map(|arg| self.number(*arg)).collect();
        let range = statement.range;
        let result = match statement.op {
            Op::Copy => args[0],
            Op::Undefined => Number::constant(&mut self.f, 0),
            Op::Binary(op) => arithmetic::binary(&mut self.f, op, args[0], args[1], range)
                .unwrap_or_else(|| self.call_for_number(Service::Evaluate(op), &args, range)),
            Op::Input(input) => {
                let value = self.load(self.context, offset_of!(Context<'_>, inputs) + 8 * input as usize, 8, ANY_TIME);
                Number::word(&mut self.f, range, value)
            }
            Op::Output(output) => {
                return self.store(
                    self.context,
                    offset_of!(Context<'_>, outputs) + 8 * output as usize,
                    8,
                    args[0].low,
                );
            }
            Op::Load(window) => {
                let value = self.load_frame(args[0].low, window);
                Number::word(&mut self.f, range, value)
            }
            Op::Store(window) => return self.store_frame(args[0].low, window, args[1].low),
            Op::Lookup(table) => {
                let record = self.look_up(table, &args);
                Number::word(&mut self.f, range, record)
            }
            Op::Record(place) => self.load_place(args[0].low, place, IN_ORDER),
            Op::Count(counter) => return self.count(counter, args[0], args[1].low),
            Op::ReadRegister(register) => self.read_register(register, args[0], range),
            Op::WriteRegister(register) => return self.write_register(register, args[0], args[1]),
            Op::Call(service) if statement.to.is_none() => {
                self.call(service, &args);
                return;
            }
            Op::Call(service) => self.call_for_number(service, &args, range),
        };
        if let Some(to) = statement.to {
            self.define(to, result);
        }
    }
}
