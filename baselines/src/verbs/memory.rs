//! Registered memory. Nothing reaches it but through a key and a bounds check.

use std::ops::Range;

use foldhash::HashMap;

/// What can be registered. It holds its bytes, or makes and checks them as they pass.
pub trait Memory {
    /// How many bytes it has.
    fn size(&self) -> usize;

    /// Appends some of them.
    fn read(&self, range: Range<usize>, out: &mut Vec<u8>);

    /// Replaces some of them.
    fn write(&mut self, offset: usize, bytes: &[u8]);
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

/// A host's registered memory.
pub struct Regions<M> {
    regions: HashMap<Key, (M, u8)>,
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
        self.regions.insert(key, (memory, allowed.iter().fold(0, |rights, access| rights | 1 << *access as u8)));
        Slice { key, address: 0, length }
    }

    /// Gives memory back. Work that still needs it fails.
    pub fn deregister(&mut self, key: Key) -> Option<M> {
        self.regions.remove(&key).map(|(memory, _)| memory)
    }

    /// A region's memory.
    pub fn get(&mut self, key: Key) -> Option<&mut M> {
        self.regions.get_mut(&key).map(|(memory, _)| memory)
    }

    /// With no `access`, it is this host that asks.
    pub(crate) fn check(&mut self, slice: Slice, access: Option<Access>) -> Result<(&mut M, Range<usize>), Denial> {
        let (memory, rights) = self.regions.get_mut(&slice.key).ok_or(Denial::Key)?;
        if access.is_some_and(|access| *rights & 1 << access as u8 == 0) {
            return Err(Denial::Rights);
        }
        let end = slice.address.checked_add(slice.length.into()).filter(|end| *end <= memory.size() as u64);
        Ok((memory, slice.address as usize..end.ok_or(Denial::Bounds)? as usize))
    }

    pub(crate) fn read(&mut self, slice: Slice, access: Option<Access>, out: &mut Vec<u8>) -> Result<(), Denial> {
        self.check(slice, access).map(|(memory, range)| memory.read(range, out))
    }

    /// Fills the slice, which must be as long as the bytes.
    pub(crate) fn write(&mut self, slice: Slice, access: Option<Access>, bytes: &[u8]) -> Result<(), Denial> {
        if bytes.len() != slice.length as usize {
            return Err(Denial::Bounds);
        }
        self.check(slice, access).map(|(memory, range)| memory.write(range.start, bytes))
    }
}
