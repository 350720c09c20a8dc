//! Registered memory. Nothing reaches it but through a key and a bounds check.

use std::ops::Range;

use foldhash::HashMap;
use homafab_base::packet::Payload;

/// What can be registered. It holds its bytes, or makes and checks them as they pass.
pub trait Memory {
    /// How many bytes it has.
    fn size(&self) -> usize;

    /// Appends some of them.
    fn read(&self, range: Range<usize>, out: &mut Vec<u8>);

    /// Replaces some of them.
    fn write(&mut self, offset: usize, bytes: &[u8]);

    /// Like [`read`](Self::read), but it may leave out the end of the range. Returns how many bytes it left out.
    fn read_eliding(&self, range: Range<usize>, out: &mut Vec<u8>) -> usize {
        self.read(range, out);
        0
    }

    /// Takes bytes that have arrived as only a length. By default they are written as zeros.
    fn write_elided(&mut self, offset: usize, length: usize) {
        self.write(offset, &vec![0; length]);
    }
}

/// Appends some of a memory's bytes, and returns how many more are only a length.
pub(crate) fn read_from(memory: &impl Memory, range: Range<usize>, elides: bool, out: &mut Vec<u8>) -> usize {
    if elides {
        return memory.read_eliding(range, out);
    }
    memory.read(range, out);
    0
}

impl Memory for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }

    fn read(&self, range: Range<usize>, out: &mut Vec<u8>) {
        out.extend_from_slice(&self[range]);
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// Names a region, both at home and to peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(pub u32);

/// Part of a region. Addresses count from the region's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    /// The region.
    pub key: Key,
    /// The first byte.
    pub address: u64,
    /// How many bytes.
    pub length: u32,
}

impl Slice {
    /// What follows the first `skip` bytes, up to `most` of it.
    pub(crate) fn part(self, skip: u32, most: u32) -> Self {
        Self {
            address: self.address.saturating_add(skip.into()),
            length: self.length.saturating_sub(skip).min(most),
            ..self
        }
    }
}

/// What a peer may do to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it.
    Read,
    /// Write it.
    Write,
    /// Use atomics on it.
    Atomic,
}

/// Why memory cannot be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    Key,
    Bounds,
    Rights,
}

struct Region<M> {
    memory: M,
    /// A bit for each [`Access`] that peers have.
    rights: u8,
}

/// A host's registered memory.
pub struct Regions<M> {
    regions: HashMap<Key, Region<M>>,
    registered: u32,
}

impl<M: Memory> Regions<M> {
    pub(super) fn new() -> Self {
        Self { regions: HashMap::default(), registered: 0 }
    }

    /// Takes memory over, and returns all of it as a slice. At most 4 GiB of it can be reached that way.
    pub fn register(&mut self, memory: M, allowed: &[Access]) -> Slice {
        // Spread out, so that a key which is nearly right is no other region's.
        let mut key = Key(0);
        while key.0 == 0 || self.regions.contains_key(&key) {
            self.registered = self.registered.wrapping_add(1);
            key = Key(self.registered.wrapping_mul(0x9E37_79B1));
        }
        let length = memory.size().try_into().unwrap_or(u32::MAX);
        let rights = allowed.iter().fold(0, |rights, access| rights | 1 << *access as u8);
        self.regions.insert(key, Region { memory, rights });
        Slice { key, address: 0, length }
    }

    /// Gives memory back. Work that still needs it fails.
    pub fn deregister(&mut self, key: Key) -> Option<M> {
        self.regions.remove(&key).map(|region| region.memory)
    }

    /// A region's memory.
    pub fn get(&mut self, key: Key) -> Option<&mut M> {
        self.regions.get_mut(&key).map(|region| &mut region.memory)
    }

    /// With no `access`, it is this host that asks.
    pub(crate) fn check(&mut self, slice: Slice, access: Option<Access>) -> Result<(&mut M, Range<usize>), Denial> {
        let Region { memory, rights } = self.regions.get_mut(&slice.key).ok_or(Denial::Key)?;
        if access.is_some_and(|access| *rights & 1 << access as u8 == 0) {
            return Err(Denial::Rights);
        }
        let end = slice.address.checked_add(slice.length.into()).filter(|end| *end <= memory.size() as u64);
        Ok((memory, slice.address as usize..end.ok_or(Denial::Bounds)? as usize))
    }

    /// Fills the slice, which must be as long as the payload.
    pub(crate) fn write(&mut self, slice: Slice, access: Option<Access>, payload: Payload<'_>) -> Result<(), Denial> {
        if payload.len() != slice.length as usize {
            return Err(Denial::Bounds);
        }
        let (memory, range) = self.check(slice, access)?;
        memory.write(range.start, payload.bytes);
        if payload.elided > 0 {
            memory.write_elided(range.start + payload.bytes.len(), payload.elided);
        }
        Ok(())
    }
}
