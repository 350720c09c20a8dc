//! Keeps the buffers of long incoming messages for the next ones.
//!
//! The system's allocator gives long blocks back to the kernel. Faulting their pages in again would halve the rate at which
//! a core receives 1 MB messages.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator keeps shorter blocks by itself.
const LEAST: usize = 64 << 10;
/// The most that a process keeps. The oldest buffers go first.
const MAX_BYTES: usize = 32 << 20;

struct Spares {
    buffers: VecDeque<Vec<u8>>,
    bytes: usize,
}

static SPARES: Mutex<Spares> = Mutex::new(Spares { buffers: VecDeque::new(), bytes: 0 });

/// An empty buffer with room for `length` bytes, and at most an eighth more.
pub(crate) fn take(length: usize) -> Vec<u8> {
    if length < LEAST {
        return Vec::with_capacity(length);
    }
    let capacity = length.next_multiple_of(length.next_power_of_two() / 16);
    let mut spares = SPARES.lock();
    // The newest is the likeliest to be in the cache.
    let found = spares.buffers.iter().rposition(|buffer| buffer.capacity() == capacity);
    let spare = found.and_then(|index| spares.buffers.remove(index));
    spares.bytes -= spare.as_ref().map_or(0, Vec::capacity);
    drop(spares);
    spare.unwrap_or_else(|| Vec::with_capacity(capacity))
}

/// Hands a full buffer to the application. It comes back when that has dropped its last reference.
pub(crate) fn lend(buffer: Vec<u8>) -> Bytes {
    if buffer.len() < LEAST { buffer.into() } else { Bytes::from_owner(Lent(buffer)) }
}

struct Lent(Vec<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let (mut buffer, mut surplus) = (std::mem::take(&mut self.0), Vec::new());
        buffer.clear();
        let mut spares = SPARES.lock();
        spares.bytes += buffer.capacity();
        spares.buffers.push_back(buffer);
        while spares.bytes > MAX_BYTES
            && let Some(oldest) = spares.buffers.pop_front()
        {
            spares.bytes -= oldest.capacity();
            // It is freed after the lock.
            surplus.push(oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_empty_once_its_last_reference_has_gone() {
        let (length, mut buffer) = (3_000_000, take(3_000_000));
        assert!((length..=length + length / 8).contains(&buffer.capacity()));
        buffer.resize(length, 7);
        let (address, part) = (buffer.as_ptr(), lend(buffer).slice(5..));
        let other = take(length);
        assert_ne!(other.as_ptr(), address);
        drop(part);
        let again = take(length + 1);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
    }
}
