//! What a transport needs of the fabric: flow control, and a ramp of ECN marks.

use homafab_base::flow::Throttle;
use homafab_base::{BitRate, ByteSize};
use homafab_baselines::roce::{Dcqcn, Preset};
use homafab_switch::FlowControl;

use crate::experiment::Congestion;
use crate::{Experiment, Transport};

/// What a frame has besides its payload, at most.
const HEADERS: u64 = 86;

/// The headers of a RoCE packet from IP on, with its ICRC.
const ROCE_HEADERS: u64 = 44;

/// The sizes of IP packet that an experiment's transports use.
pub(crate) fn mtus(experiment: &Experiment) -> Vec<u64> {
    let rdma = experiment.transports.iter().filter(|transport| transport.has_roce_packets());
    let sizes = rdma.map(|transport| u64::from(Lossless::of(experiment, *transport).mtu) + ROCE_HEADERS);
    sizes.chain([crate::model::MTU]).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Lossy,
    Pause,
    /// With this buffer for each level.
    Credits(ByteSize),
}

pub(crate) struct Lossless<'a> {
    experiment: &'a Experiment,
    mode: Mode,
    /// The payload of a full RDMA packet.
    pub mtu: u32,
    pub dcqcn: Option<Dcqcn>,
    /// Whether a packet interrupts one of a lower level.
    pub preempts: bool,
}

impl<'a> Lossless<'a> {
    pub(crate) fn of(experiment: &'a Experiment, transport: Transport) -> Self {
        let (topology, settings) = (&experiment.topology, &experiment.roce);
        let mtu = match transport {
            Transport::Infiniband => 4_096,
            Transport::OmniPath => 8_192,
            _ => 1_024,
        };
        let mode = match transport {
            // Two lanes share a port's buffer, and each needs room for a frame while its credits come back.
            _ if transport.is_model() => {
                Mode::Credits(ByteSize((topology.buffer.0 / 2).max(2 * (u64::from(mtu) + HEADERS))))
            }
            Transport::Roce | Transport::RocePrio | Transport::RoceV1 if settings.pfc => Mode::Pause,
            _ => Mode::Lossy,
        };
        let preset = match settings.dcqcn {
            Congestion::Auto if transport == Transport::RocePrio && settings.pfc => None,
            Congestion::Auto | Congestion::Paper => Some(Preset::Paper),
            Congestion::ConnectX => Some(Preset::ConnectX),
            Congestion::Off => None,
        };
        let dcqcn = preset.filter(|_| matches!(transport, Transport::Roce | Transport::RocePrio)).map(|preset| {
            let mut dcqcn = Dcqcn::scaled(preset, topology.link, experiment.round_trip);
            // The ramp keeps its preset's shape.
            let scale = settings.ecn_threshold.0 as f64 / dcqcn.kmax.0 as f64;
            dcqcn.kmin = ByteSize((dcqcn.kmin.0 as f64 * scale) as u64);
            dcqcn.kmax = settings.ecn_threshold;
            dcqcn
        });
        Self { experiment, mode, mtu, dcqcn, preempts: transport == Transport::OmniPath }
    }

    /// For a switch port with a link of this rate.
    pub(crate) fn control(&self, rate: BitRate) -> Option<FlowControl> {
        // What is sent while a pause is on its way, and the frames that each end and each level had begun.
        let reaction = self.experiment.round_trip + self.experiment.host_backlog();
        let headroom = ByteSize(rate.bytes_in(reaction) + 4 * (u64::from(self.mtu) + HEADERS));
        match self.mode {
            Mode::Lossy => None,
            Mode::Pause => Some(FlowControl::Pause { headroom }),
            Mode::Credits(buffer) => Some(FlowControl::Credits { buffer }),
        }
    }

    /// For whatever sends to a switch at this rate.
    pub(crate) fn throttle(&self, rate: BitRate) -> Throttle {
        match self.mode {
            Mode::Credits(buffer) => Throttle::credits(rate, buffer.0, u64::from(self.mtu) + HEADERS),
            _ => Throttle::pauses(rate),
        }
    }
}
