//! What a transport asks of the fabric. The report lists it, so that no advantage goes unseen.

use std::time::Duration;

use homafab_base::flow::Throttle;
use homafab_base::{BitRate, ByteSize, Level};

/// When the switches mark ECN-capable packets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Marking {
    /// The queue depth from which they mark all: DCTCP's K, or RED's Kmax.
    pub threshold: ByteSize,
    /// RED's Kmin and Pmax: a depth from which they mark by chance, and the chance that this rises to.
    pub ramp: Option<(ByteSize, f64)>,
    /// Whether a packet is marked by the queue that it leaves behind, and not by the one that it joins.
    ///
    /// The depths then hold for a port as fast as a host's link, and scale with each port's rate, unless the experiment
    /// gives `topology.ecn_threshold`.
    pub on_dequeue: bool,
    /// With `on_dequeue`: whether ports that lead to hosts mark nothing.
    pub spares_last_hop: bool,
}

impl Marking {
    /// Marks every packet that joins a queue of at least this depth, and no other.
    pub fn step(threshold: ByteSize) -> Self {
        Self { threshold, ramp: None, on_dequeue: false, spares_last_hop: false }
    }
}

/// When the switches cut a packet that has [opted in](crate::trimming) to its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trimming {
    /// The longest queue of a port as fast as a host's link. It scales with each port's rate.
    pub queue: ByteSize,
    /// The level of the transport's bulk data. A packet of a higher level is spared until the queue is twice as long.
    pub level: Level,
    /// How many bytes to keep after the IP header. They go on at the top level.
    pub kept: u16,
}

impl Trimming {
    /// With these three fields.
    pub fn new(queue: ByteSize, level: Level, kept: u16) -> Self {
        Self { queue, level, kept }
    }
}

/// How a link keeps its far end's buffer from overflowing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkControl {
    /// Priority flow control (IEEE 802.1Qbb). The host must heed pause frames.
    Pause,
    /// InfiniBand's credits, with this buffer for each level. The host must wait for them.
    Credits(ByteSize),
}

/// The settings that Linux keeps on a route, for a transport that runs on the kernel's TCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelTcp {
    /// The minimum retransmission timeout (RTO).
    pub rto_min: Duration,
    /// Whether connections ask for ECN.
    pub ecn: bool,
}

impl KernelTcp {
    /// With this minimum RTO, and ECN or not.
    pub fn new(rto_min: Duration, ecn: bool) -> Self {
        Self { rto_min, ecn }
    }
}

/// What a transport needs of the fabric and of the lab. The default is plain lossy Ethernet with ECMP.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Needs {
    /// The size of its full IP packets.
    pub mtu: u32,
    /// ECN marking.
    pub marking: Option<Marking>,
    /// Lossless links.
    pub link_control: Option<LinkControl>,
    /// Whether a frame interrupts one of a lower level, as in Omni-Path.
    pub preemption: bool,
    /// Whether the switches spread its packets over all shortest paths. The P4 program does that for Homa's headers.
    pub spraying: bool,
    /// Whether they cut its packets to headers in place of dropping them. The P4 program does that for Homa's too.
    pub trimming: bool,
    /// For that, the most of its buffer that a port between switches counts. One faster than a host's link counts more.
    pub core_buffer: Option<ByteSize>,
    /// The same for packets with any header, by their DSCP.
    pub dscp_trimming: Option<Trimming>,
    /// Whether the switches write [telemetry](crate::telemetry), and the tick that they then count time in.
    pub telemetry: Option<Duration>,
    /// Whether its hosts spread a flow over the paths of plain ECMP, by varying the source port.
    pub varies_ports: bool,
    /// Priority cutoffs from the controller, for messages of which this many bytes go without a grant.
    pub cutoffs_for: Option<u32>,
    /// Whether those follow the Homa paper's rule, as Linux's do, whatever `controller.rule` says.
    pub balances_bytes: bool,
    /// The longest message that it puts in a higher class, if it has one for short messages.
    pub short_class: Option<ByteSize>,
    /// If its hosts use the kernel's TCP sockets, and send no packets themselves.
    pub kernel_tcp: Option<KernelTcp>,
    /// Whether its hosts open connections before the run, and so want [`HostContext::flows`](crate::HostContext::flows).
    pub connects_ahead: bool,
    /// Whether it promises to deliver each message exactly once, whatever the network loses.
    pub is_reliable: bool,
    /// Whether it only models a network that is not Ethernet. The results then say so.
    pub is_model: bool,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            mtu: 1_500,
            marking: None,
            link_control: None,
            preemption: false,
            spraying: false,
            trimming: false,
            core_buffer: None,
            dscp_trimming: None,
            telemetry: None,
            varies_ports: false,
            cutoffs_for: None,
            balances_bytes: false,
            short_class: None,
            kernel_tcp: None,
            connects_ahead: false,
            is_reliable: true,
            is_model: false,
        }
    }
}

impl Needs {
    /// The most that one frame can hold: `mtu` with Ethernet's header, and room for an IPv6 header and a tag.
    pub fn longest_frame(&self) -> u64 {
        u64::from(self.mtu) + 42
    }

    /// What holds back anything that sends to a switch at this rate.
    pub fn throttle(&self, rate: BitRate) -> Throttle {
        match self.link_control {
            Some(LinkControl::Credits(buffer)) => Throttle::credits(rate, buffer.0, self.longest_frame()),
            Some(LinkControl::Pause) | None => Throttle::pauses(rate),
        }
    }
}
