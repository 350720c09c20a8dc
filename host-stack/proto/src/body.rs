use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::RpcId;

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
#[derive(Debug)]
pub struct Pieces {
    length: usize,
    prefix: Vec<u8>,
    /// Pieces that came before their turn, by offset.
    early: BTreeMap<usize, Box<[u8]>>,
    early_memory: usize,
}

/// What an early piece costs beyond its bytes: its allocation and its share of the map.
const PIECE_OVERHEAD: usize = 96;

impl Pieces {
    fn append(&mut self, bytes: &[u8]) {
        let needed = self.prefix.len() + bytes.len();
        if needed > self.prefix.capacity() {
            let capacity = needed.max(2 * self.prefix.len()).min(self.length.max(needed));
            self.prefix.reserve_exact(capacity - self.prefix.len());
        }
        self.prefix.extend_from_slice(bytes);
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

    fn begin(_: RpcId, length: usize) -> Pieces {
        Pieces { length, prefix: Vec::new(), early: BTreeMap::new(), early_memory: 0 }
    }

    fn write(pieces: &mut Pieces, offset: usize, bytes: &[u8]) {
        if offset > pieces.prefix.len() {
            pieces.early_memory += bytes.len() + PIECE_OVERHEAD;
            pieces.early.insert(offset, bytes.into());
            return;
        }
        pieces.append(bytes);
        while let Some(next) = pieces.early.remove(&pieces.prefix.len()) {
            pieces.early_memory -= next.len() + PIECE_OVERHEAD;
            pieces.append(&next);
        }
    }

    fn finish(pieces: Pieces) -> Self {
        pieces.prefix.into()
    }

    fn held(&self) -> usize {
        self.len()
    }

    fn held_partial(pieces: &Pieces) -> usize {
        pieces.prefix.capacity() + pieces.early_memory
    }
}
