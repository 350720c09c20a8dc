//! How both kinds of endpoint derive the engine's settings from their link.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::Duration;

use homafab_base::BitRate;
use homafab_base::frame::MAX_MTU;
use homafab_base::io::Netlink;
use homafab_proto::Config;
use netlink_packet_route::link::LinkAttribute;

/// On a slow link Linux's `unsched_bytes` would imply a long RTT, so the BDP is at most `link x 1 ms`.
const LONGEST_ASSUMED_ROUND_TRIP: Duration = Duration::from_millis(1);
/// The minimum retransmission timeout (RTO), which is Linux's. A process can be kept from its core for about that long.
const MIN_RESEND: Duration = Duration::from_millis(5);

type Adjustment = Box<dyn FnOnce(&mut Config) + Send>;

/// What the user has chosen.
#[derive(Default)]
pub(crate) struct Settings {
    pub rate: Option<BitRate>,
    pub round_trip: Option<Duration>,
    pub adjustments: Vec<Adjustment>,
}

impl Settings {
    /// With no RTT given, the bandwidth-delay product (BDP) is taken to be `assumed_bdp` bytes.
    pub(crate) fn derive(&self, rate: BitRate, assumed_bdp: u64, mtu: Option<usize>) -> Config {
        let assumed = rate.time_for(assumed_bdp).min(LONGEST_ASSUMED_ROUND_TRIP);
        let mut config = Config::for_path(rate, self.round_trip.unwrap_or(assumed));
        config.mtu = mtu.unwrap_or(config.mtu).min(MAX_MTU);
        config.resend_after = config.resend_after.max(MIN_RESEND);
        config
    }

    pub(crate) fn adjust(&mut self, config: &mut Config) {
        for adjust in self.adjustments.drain(..) {
            adjust(config);
        }
    }
}

/// The id of an endpoint's first call. It is random, since a server must tell its calls from those of its predecessors.
pub(crate) fn first_id() -> u64 {
    RandomState::new().hash_one(()) >> 1
}

pub(crate) fn mtu_of(netlink: &mut Netlink, interface: &str) -> io::Result<Option<usize>> {
    Ok(netlink.link(interface)?.attributes.into_iter().find_map(|attribute| match attribute {
        LinkAttribute::Mtu(mtu) => Some(mtu as usize),
        _ => None,
    }))
}
