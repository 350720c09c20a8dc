//! Marks and trims for the `marks and trims` scenario. They come by chance, whatever the queues hold.

use homafab_base::frame::ECN_CE;
use homafab_base::packet::Envelope;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::network::Stored;
use crate::Needs;
use crate::trimming::{CODE_BITS, TRIMMABLE, Trimmed};

const MARKED_SHARE: f64 = 0.2;
const TRIMMED_SHARE: f64 = 0.2;

/// Perhaps marks a packet that is ECN-capable, and perhaps trims one that allows it.
pub(super) fn signal(stored: &mut Stored, needs: &Needs, rng: &mut ChaCha8Rng) {
    let Envelope::Ip(ip) = &mut stored.envelope else { return };
    if ip.tos & ECN_CE != 0 && rng.random_bool(MARKED_SHARE) {
        ip.tos |= ECN_CE;
    }
    if let Some(trimming) = needs.dscp_trimming
        && ip.tos & CODE_BITS == TRIMMABLE
        && stored.bytes.len() + stored.elided > trimming.kept.into()
        && rng.random_bool(TRIMMED_SHARE)
    {
        let place = if rng.random() { Trimmed::InCore } else { Trimmed::AtLastHop };
        ip.tos = ip.tos & !CODE_BITS | place.code();
        stored.bytes.resize(trimming.kept.into(), 0);
        stored.elided = 0;
    }
}
