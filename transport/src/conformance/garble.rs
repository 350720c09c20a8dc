//! Damage for the `garbling` scenario.

use homafab_base::packet::Envelope;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::network::Stored;

/// Damage goes in this many bytes at the start of a packet, where the headers are.
const HEADERS: usize = 72;

/// A copy of a packet with one kind of damage.
pub(super) fn garble(original: &Stored, rng: &mut ChaCha8Rng) -> Stored {
    let mut copy = original.clone();
    let headers = copy.bytes.len().min(HEADERS);
    if headers == 0 {
        return copy;
    }
    let at = rng.random_range(0..headers as u32) as usize;
    // Four bytes make a length, an offset or a sequence number.
    let field = at..headers.min(at + 4);
    match rng.random_range(0..6) {
        0 => {
            copy.bytes.truncate(at);
            copy.elided = 0;
        }
        1 => copy.bytes[at] ^= 1 << rng.random_range(0..8u32),
        2 => copy.bytes[field].fill(0xFF),
        3 => copy.bytes[field].fill(0),
        4 => copy.bytes[at..headers].fill_with(|| rng.random()),
        _ => {
            // From a host that is not in the topology. RFC 5737 keeps this address for examples.
            if let Envelope::Ip(ip) = &mut copy.envelope {
                ip.src = [192, 0, 2, 1].into();
            }
        }
    }
    copy
}
