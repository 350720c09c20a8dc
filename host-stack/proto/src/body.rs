use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use homafab_base::Time;

use crate::RpcId;
use crate::wire::Label;

/// A message's contents.
///
/// [`Bytes`] holds them. A lab can instead make and check them piece by piece, and hold nothing.
pub trait Body: Sized {
    /// A message that is still arriving.
    type Partial;

    /// Its length in bytes.
    fn length(&self) -> usize;

    /// Appends some of its bytes to a buffer.
    fn read(&self, range: Range<usize>, frame: &mut Vec<u8>);

    /// Whether only its length need be sent, when the driver [elides payloads](homafab_base::packet::Batch::elides).
    fn may_elide(&self) -> bool {
        false
    }

    /// Its bytes, if a driver may send straight from them.
    #[doc(hidden)]
    fn shared(&self) -> Option<&Bytes> {
        None
    }

    /// What each of its packets says besides.
    #[doc(hidden)]
    fn label(&self) -> Option<Label> {
        None
    }

    /// Takes the label of a packet that has just arrived.
    #[doc(hidden)]
    fn note_label(_partial: &mut Self::Partial, _now: Time, _label: Label) {}

    /// Starts on an incoming message. `length` is only a claim, and must not be allocated.
    fn begin(rpc: RpcId, length: usize) -> Self::Partial;

    /// Takes bytes of the message. Each byte comes exactly once, in any order.
    fn write(partial: &mut Self::Partial, offset: usize, bytes: &[u8]);

    /// Takes bytes of which only the length has come, in place of [`write`](Self::write). By default they are zeros.
    fn write_elided(partial: &mut Self::Partial, offset: usize, length: usize) {
        Self::write(partial, offset, &vec![0; length]);
    }

    /// Ends a message of which every byte has been written.
    fn finish(partial: Self::Partial) -> Self;

    /// The memory that it holds.
    fn held(&self) -> usize;

    /// The memory that a partial message holds.
    fn held_partial(partial: &Self::Partial) -> usize;
}

/// The bytes of a message so far. Its memory follows what has arrived, not what was promised.
///
/// It grows by doubling until a sixteenth of the message has come, and then takes room for all of it.
#[derive(Debug)]
pub struct Pieces {
    length: usize,
    /// The start of the message. Once it has room for all of it, it may have holes, which hold zeros.
    buffer: Vec<u8>,
    /// Until then, the pieces that came before their turn, by offset.
    early: BTreeMap<usize, Box<[u8]>>,
    early_memory: usize,
    allocate: fn(usize) -> Vec<u8>,
}

/// What an early piece costs beyond its bytes: its allocation and its share of the map.
const PIECE_OVERHEAD: usize = 96;
/// The most memory that a sender can make us set aside, for each byte that it has sent.
const MAX_ADVANCE: usize = 16;

impl Pieces {
    /// `allocate` gives an empty buffer with room for at least so many bytes.
    #[doc(hidden)]
    pub fn new(length: usize, allocate: fn(usize) -> Vec<u8>) -> Self {
        Self { length, buffer: Vec::new(), early: BTreeMap::new(), early_memory: 0, allocate }
    }

    /// The whole message.
    #[doc(hidden)]
    pub fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    /// Puts bytes in their place in the buffer.
    #[inline]
    fn place(&mut self, offset: usize, bytes: &[u8]) {
        if offset < self.buffer.len() {
            self.buffer[offset..offset + bytes.len()].copy_from_slice(bytes);
        } else {
            self.buffer.resize(offset, 0);
            self.buffer.extend_from_slice(bytes);
        }
    }

    /// Takes bytes while the buffer is shorter than the message.
    fn grow(&mut self, offset: usize, bytes: &[u8]) {
        if (self.buffer.len() + self.early_memory + bytes.len()) * MAX_ADVANCE >= self.length {
            let start = std::mem::replace(&mut self.buffer, (self.allocate)(self.length));
            self.buffer.extend_from_slice(&start);
            for (offset, piece) in std::mem::take(&mut self.early) {
                self.place(offset, &piece);
            }
            self.early_memory = 0;
            self.place(offset, bytes);
        } else if offset > self.buffer.len() {
            self.early_memory += bytes.len() + PIECE_OVERHEAD;
            self.early.insert(offset, bytes.into());
        } else {
            self.place(offset, bytes);
            while let Some(next) = self.early.remove(&self.buffer.len()) {
                self.early_memory -= next.len() + PIECE_OVERHEAD;
                self.buffer.extend_from_slice(&next);
            }
        }
    }
}

impl Body for Bytes {
    type Partial = Pieces;

    fn length(&self) -> usize {
        self.len()
    }

    fn read(&self, range: Range<usize>, frame: &mut Vec<u8>) {
        frame.extend_from_slice(&self[range]);
    }

    fn shared(&self) -> Option<&Bytes> {
        Some(self)
    }

    fn begin(_: RpcId, length: usize) -> Pieces {
        Pieces::new(length, Vec::with_capacity)
    }

    #[inline]
    fn write(pieces: &mut Pieces, offset: usize, bytes: &[u8]) {
        if pieces.buffer.capacity() >= pieces.length {
            pieces.place(offset, bytes);
        } else {
            pieces.grow(offset, bytes);
        }
    }

    fn finish(pieces: Pieces) -> Self {
        pieces.buffer.into()
    }

    fn held(&self) -> usize {
        self.len()
    }

    fn held_partial(pieces: &Pieces) -> usize {
        pieces.buffer.capacity() + pieces.early_memory
    }
}
