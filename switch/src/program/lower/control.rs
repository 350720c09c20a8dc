//! Control flow: the graph of tables and conditions in ingress and egress.

use std::collections::HashMap;

use super::assembler::{Assembler, Label};
use super::{Block, Lowering};
use crate::program::{Address, LoadError, Op, invalid, json};

/// The labels of a graph's nodes, and of its end.
pub(super) struct Nodes<'a> {
    labels: HashMap<&'a str, Label>,
    end: Label,
}

impl<'a> Nodes<'a> {
    pub(super) fn new(asm: &mut Assembler, names: impl Iterator<Item = &'a str>) -> Self {
        Self { labels: names.map(|name| (name, asm.label())).collect(), end: asm.label() }
    }

    pub(super) fn label(&self, name: Option<&String>) -> Result<Label, LoadError> {
        let Some(name) = name else { return Ok(self.end) };
        self.labels.get(name.as_str()).copied().map_or_else(|| invalid(format!("there is no node {name}")), Ok)
    }

    pub(super) fn finish(self, asm: &mut Assembler) {
        asm.place(self.end);
        asm.emit(Op::Halt);
    }
}

impl Lowering<'_> {
    pub(super) fn control(&mut self, name: &str, block: Block) -> Result<Address, LoadError> {
        self.block = block;
        let Some(control) = self.root.pipelines.iter().find(|pipeline| pipeline.name == name) else {
            return invalid(format!("there is no {name} pipeline"));
        };
        let tables = control.tables.iter().map(|table| table.name.as_str());
        let nodes = Nodes::new(&mut self.asm, tables.chain(control.conditionals.iter().map(|c| c.name.as_str())));
        let (start, has_digests) = (self.asm.here(), block == Block::Ingress && !self.root.learn_lists.is_empty());
        self.end_of_control = nodes.end;
        if has_digests {
            self.forget_digest()?;
        }
        self.asm.jump(nodes.label(control.init_table.as_ref())?);
        for conditional in &control.conditionals {
            self.asm.place(nodes.label(Some(&conditional.name))?);
            self.asm.begin_statement()?;
            self.jump_unless(&conditional.expression, nodes.label(conditional.false_next.as_ref())?)?;
            self.asm.jump(nodes.label(conditional.true_next.as_ref())?);
        }
        for table in &control.tables {
            self.apply(table, &nodes)?;
        }
        self.asm.place(nodes.end);
        if has_digests {
            self.send_digest()?;
        }
        self.asm.emit(Op::Halt);
        Ok(start)
    }

    /// Emits a copy of each of a table's actions that leads straight to the next node, then the look-up.
    fn apply(&mut self, table: &json::Table, nodes: &Nodes<'_>) -> Result<(), LoadError> {
        let by_hit = table.next_tables.contains_key("__HIT__") || table.next_tables.contains_key("__MISS__");
        let next = |name: &str| nodes.label(table.next_tables.get(name).unwrap_or(&table.base_default_next).as_ref());
        let mut actions = Vec::new();
        for id in &table.action_ids {
            let Some(action) = self.root.actions.iter().find(|action| action.id == *id) else {
                return invalid(format!("table {} has the unknown action {id}", table.name));
            };
            actions.push((action, self.asm.here()));
            // p4c wraps plain statements in tables that can only ever do one thing. They need no look-up.
            let is_fixed =
                |call: &json::Call| call.action_const && call.action_id == *id && action.runtime_data.is_empty();
            if table.key.is_empty() && !by_hit && table.default_entry.as_ref().is_some_and(is_fixed) {
                self.asm.place(nodes.label(Some(&table.name))?);
            }
            self.action(action)?;
            if by_hit {
                self.asm.jump_if_zero(self.hit, next("__MISS__")?);
            }
            self.asm.jump(next(if by_hit { "__HIT__" } else { &action.name })?);
        }
        if self.asm.place_if_unplaced(nodes.label(Some(&table.name))?) {
            self.asm.emit(Op::Apply { table: self.tables.len() as u32 });
        }
        let table = self.table(table, &actions)?;
        self.tables.push(table);
        Ok(())
    }
}
