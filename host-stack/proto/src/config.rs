use std::time::Duration;

use homafab_base::frame::MAX_MTU;
use homafab_base::{BitRate, Cutoffs};

/// The least that goes without a grant is two full packets, so that one can be on its way, and never less than this.
const MIN_UNSCHEDULED: u64 = 3_000;
/// Bytes granted at once, in bandwidth-delay products (BDPs). Linux's defaults have the same ratio.
const INCOMING_BDPS: u64 = 10;
/// The smallest MTU that IPv4 hosts must take.
pub(crate) const MIN_MTU: usize = 576;

/// Who picks a packet's path. A host does it by varying the source port, and learns to avoid slow and dead paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathChoice {
    /// The switches alone, as in Linux Homa.
    Switches,
    /// This host, once a peer has shown that it understands that. It is safe with any peer.
    Negotiated,
    /// This host, from the first packet on. No peer may then be Linux Homa, or of a release without this setting.
    Always,
}

/// How a driver carries packets in UDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encapsulation {
    /// What it adds to each packet, after the IP header.
    pub overhead: usize,
    /// How many bytes of one message may go before the pacer chooses again.
    pub burst: usize,
}

/// A host's settings. Start from [`Config::for_path`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The host's link, which sets the pace of sending and of the timers.
    pub link_rate: BitRate,
    /// The longest IP packet to send, from 576 to 9,216.
    pub mtu: usize,
    /// The longest message to send or take. Linux's limit, and the default, is 1,000,000.
    pub max_message: u32,
    /// How much of a message is sent without a grant.
    pub unsched_bytes: u32,
    /// How many messages are granted at once.
    pub overcommit: usize,
    /// How many granted bytes may be on their way at once.
    pub max_incoming: u32,
    /// The share of the link, up to 0.5, that goes to the oldest message so that none starves.
    pub fifo_share: f64,
    /// The levels that senders are asked to use. The highest that is open is the top level in use.
    pub cutoffs: Cutoffs,
    /// Opens long messages with START_MSG alone, as Linux does after July 2026, unless a peer shows that it drops that.
    /// No peer needs it, as the engine learns what each one expects.
    pub start_msg: bool,
    /// Sends START_MSG ahead of a long request's unscheduled bytes, to a host from which no message has come yet. Linux
    /// versions after July 2026 would otherwise hold that first request up for 5 ms. A raw endpoint sets it.
    pub probe_generation: bool,
    /// After a loss, checks with padded probes that the path carries full packets, and sends shorter ones if it does not.
    /// A raw endpoint sets it.
    pub probe_mtu: bool,
    /// Sends data as ECN-capable, and keeps a congestion window for each sender that shrinks with marks from the core.
    pub ecn: bool,
    /// Lets switches cut our data to its header, and schedules the bytes that such headers stand for.
    pub trim: bool,
    /// Avoids causing an incast. With many calls outstanding it has servers send less without a grant, and it sends like
    /// messages for many peers in turns. It also heeds peers that do so.
    pub incast_control: bool,
    /// Who picks each packet's path through a fabric that has several.
    pub paths: PathChoice,
    /// How far ahead of the link packets go to the NIC, so that a late wake-up leaves no gap. Two packets always may.
    pub send_ahead: Duration,
    /// Sends as IP protocol 6, as Linux's `hijack_tcp` does, so that switches which know nothing of Homa hash its ports.
    pub as_tcp: bool,
    /// Repairs losses after about one RTT, ahead of the RTO.
    pub fast_repair: bool,
    /// The least by which a grant goes beyond the last, unless the window is small. It is never below one packet.
    pub grant_step: u32,
    /// Has the RTO work as Linux's does: it never backs off or allows for a busy link, and asks for the top level.
    #[doc(hidden)]
    pub linux_timers: bool,
    /// Set by the driver that carries packets in UDP.
    #[doc(hidden)]
    pub udp: Option<Encapsulation>,
    /// Whether to take requests. If not, the engine drops them and its driver answers with ICMP.
    pub serve: bool,
    /// The minimum retransmission timeout (RTO): how long a receiver waits for missing data before it sends RESEND.
    /// The RTO is four measured RTTs if that is longer.
    pub resend_after: Duration,
    /// The silence after which a peer counts as dead.
    pub timeout: Duration,
    /// How long after an RPC has ended a copy of its request is still recognised.
    pub at_most_once_window: Duration,
    /// The cap on memory for RPCs. Requests and responses, in and out, get a quarter each.
    pub memory: usize,
}

/// A setting that is out of range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} must be {requirement}")]
pub struct ConfigError {
    /// The field of [`Config`].
    pub setting: &'static str,
    /// What it must be.
    pub requirement: &'static str,
}

impl Config {
    /// The most that [`max_message`](Self::max_message) may be.
    pub const LONGEST_MESSAGE: u32 = 64 << 20;

    /// Plain Homa for a link of this rate, in a network with this unloaded round trip.
    ///
    /// `unsched_bytes` is one BDP, `max_incoming` is 10 BDPs and `resend_after` is 20 RTTs. At 100 Gbit/s and 4 us they
    /// are 50 KB, 500 KB and 80 us. The BDP counts as at least 3,000 bytes.
    pub fn for_path(link_rate: BitRate, round_trip: Duration) -> Self {
        Self::for_path_and_mtu(link_rate, round_trip, 1_500)
    }

    /// The same for another MTU. The BDP also counts as at least two packets.
    pub(crate) fn for_path_and_mtu(link_rate: BitRate, round_trip: Duration, mtu: usize) -> Self {
        let least = MIN_UNSCHEDULED.max(2 * mtu as u64);
        let bdp = link_rate.bytes_in(round_trip).max(least).min(Self::LONGEST_MESSAGE.into());
        let max_incoming = bdp * INCOMING_BDPS;
        // Granted bytes may queue for as long as all of them take to drain.
        let resend_after = link_rate.time_for(2 * max_incoming);
        let timeout = (resend_after * 100).max(Duration::from_secs(1));
        Self {
            link_rate,
            mtu,
            max_message: Cutoffs::UNBOUNDED,
            unsched_bytes: bdp as u32,
            overcommit: 8,
            max_incoming: max_incoming as u32,
            fifo_share: 0.05,
            cutoffs: Cutoffs([0, 0, 0, 0, Cutoffs::UNBOUNDED, 15_000, 2_800, 200]),
            start_msg: false,
            probe_generation: false,
            probe_mtu: false,
            ecn: false,
            trim: false,
            incast_control: false,
            paths: PathChoice::Switches,
            // Linux's `max_nic_est_backlog_usecs`.
            send_ahead: Duration::from_micros(5),
            as_tcp: false,
            fast_repair: false,
            grant_step: 0,
            linux_timers: false,
            udp: None,
            serve: true,
            resend_after,
            timeout,
            at_most_once_window: timeout * 10,
            memory: 512 << 20,
        }
    }

    /// The unloaded RTT in nanoseconds, which is the link time of `unsched_bytes`.
    pub(crate) fn least_rtt(&self) -> u64 {
        self.link_rate.time_for(self.unsched_bytes.into()).as_nanos() as u64
    }

    /// Checks every setting's range.
    pub fn validate(&self) -> Result<(), ConfigError> {
        let message_memory = 6 * self.max_message as usize + (64 << 10);
        let rules = [
            ("mtu", (MIN_MTU..=MAX_MTU).contains(&self.mtu), "from 576 to 9216"),
            ("max_message", (1..=Self::LONGEST_MESSAGE).contains(&self.max_message), "from 1 byte to 64 MiB"),
            ("unsched_bytes", self.unsched_bytes > 0, "at least 1"),
            ("overcommit", (1..=64).contains(&self.overcommit), "from 1 to 64"),
            ("max_incoming", self.max_incoming as usize >= self.mtu, "at least the MTU"),
            ("fifo_share", (0.0..=0.5).contains(&self.fifo_share), "from 0 to 0.5"),
            ("resend_after", !self.resend_after.is_zero(), "above zero"),
            ("timeout", self.timeout >= self.resend_after, "at least resend_after"),
            ("timeout", self.timeout <= Duration::from_secs(86_400), "at most a day"),
            ("at_most_once_window", self.at_most_once_window >= self.timeout, "at least the timeout"),
            ("memory", self.memory >= message_memory, "at least six times max_message, plus 64 KiB"),
        ];
        match rules.into_iter().find(|(_, holds, _)| !holds) {
            Some((setting, _, requirement)) => Err(ConfigError { setting, requirement }),
            None => Ok(()),
        }
    }
}
