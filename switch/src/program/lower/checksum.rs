//! Hashes, and the two checksum blocks.

use homafab_p4runtime::value::MAX_WIDTH;

use super::assembler::Label;
use super::{Block, Lowering};
use crate::program::{Address, Algorithm, Binary, Calculation, Field, LoadError, Op, Slot, invalid, json, unsupported};

impl Lowering<'_> {
    pub(super) fn calculation(&mut self, calculation: &json::Calculation) -> Result<Calculation, LoadError> {
        let Some(algorithm) = Algorithm::named(&calculation.algo) else {
            return unsupported(format!("the hash algorithm {}", calculation.algo));
        };
        let always = self.asm.constant(1)?;
        let mut lowered =
            Calculation { algorithm, images: Vec::new(), in_images: 0, fields: Vec::new(), with_payload: false };
        for input in &calculation.input {
            match (input["type"].as_str(), input["bitwidth"].as_u64()) {
                (Some("payload"), _) => lowered.with_payload = true,
                (Some("hexstr"), Some(width)) if width <= MAX_WIDTH.into() => {
                    lowered.fields.push((always, Field::unsigned(self.value(input)?, width as u32)));
                }
                (Some("field"), _) => {
                    let header = self.layout.header(input["value"][0].as_str().unwrap_or_default())?;
                    let (valid, pieces) = (self.presence(header)?, self.layout.pieces(header, &input["value"][1])?);
                    lowered.fields.extend(pieces.fields.into_iter().map(|field| (valid, field)));
                }
                (Some("header"), _) => {
                    let header = self.layout.header(input["value"].as_str().unwrap_or_default())?;
                    let valid = self.presence(header)?;
                    lowered
                        .fields
                        .extend(self.layout.headers[usize::from(header)].fields.iter().map(|it| (valid, *it)));
                }
                _ => return unsupported(format!("a hash over a value of type {}", input["type"])),
            }
        }
        Ok(lowered)
    }

    /// A slot that is not zero while a header's fields count. Those of metadata always do.
    fn presence(&mut self, header: u16) -> Result<Slot, LoadError> {
        let header = &self.layout.headers[usize::from(header)];
        if header.is_metadata { self.asm.constant(1) } else { Ok(header.valid) }
    }

    /// Emits a named calculation, and returns the slot of its result.
    pub(super) fn hash(&mut self, name: &str) -> Result<Slot, LoadError> {
        let Some(index) = self.root.calculations.iter().position(|known| known.name == name) else {
            return invalid(format!("there is no calculation {name}"));
        };
        let to = self.asm.temporary()?;
        self.asm.emit(Op::Hash { to, calculation: index as u32 });
        Ok(to)
    }

    /// Computes a checksum unless it does not apply. Returns its field, its value and where to skip to.
    fn checksum(&mut self, checksum: &json::Checksum) -> Result<(Field, Slot, Label), LoadError> {
        self.asm.begin_statement()?;
        let skip = self.asm.label();
        if let Some(condition) = &checksum.if_cond {
            self.jump_unless(condition, skip)?;
        }
        let (header, field) = &checksum.target;
        let present = self.presence(self.layout.header(header)?)?;
        self.asm.jump_if_zero(present, skip);
        Ok((self.layout.scalar(header, field)?, self.hash(&checksum.calculation)?, skip))
    }

    pub(super) fn verify_checksums(&mut self) -> Result<Address, LoadError> {
        let start = self.asm.here();
        self.drop_if_parser_asserted()?;
        for checksum in self.root.checksums.iter().filter(|checksum| checksum.verify != Some(false)) {
            let (field, expected, skip) = self.checksum(checksum)?;
            self.asm.jump_unless(Binary::NotEqual, field.slot, expected, skip);
            self.assign_constant(self.standard.checksum_error, 1)?;
            self.asm.place(skip);
        }
        self.asm.emit(Op::Halt);
        Ok(start)
    }

    /// As in BMv2, the deparser's statements other than `emit` follow the checksums.
    pub(super) fn update_checksums(&mut self) -> Result<Address, LoadError> {
        self.block = Block::Deparser;
        let start = self.asm.here();
        for checksum in self.root.checksums.iter().filter(|checksum| checksum.update != Some(false)) {
            let (field, value, skip) = self.checksum(checksum)?;
            self.assign(field, value);
            self.asm.place(skip);
        }
        for primitive in self.root.deparsers.iter().flat_map(|deparser| &deparser.primitives) {
            self.asm.begin_statement()?;
            self.primitive(primitive)?;
        }
        self.asm.emit(Op::Halt);
        Ok(start)
    }
}
