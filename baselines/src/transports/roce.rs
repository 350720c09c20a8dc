//! RoCE in three forms, and the models of InfiniBand and Omni-Path, which stand on the same transport.

use std::io;

use homafab_base::settings::SettingError;
use homafab_base::{ByteSize, Level};
use homafab_transport::reliable::messages::Pooling;
use homafab_transport::{Host, HostContext, LinkControl, Needs, Path, Transport};

use super::roce_host::{Levels, RoceHost};
use super::roce_settings::{DcqcnSetting, HEADERS, LARGEST_PAYLOAD, RoceSettings, payload_within};
use crate::roce::{Config, Dcqcn, Version};

/// RoCEv1's, with the GRH in place of IPv4 and UDP.
const V1_HEADERS: u32 = HEADERS + 12;

/// RoCEv2, with DCQCN and PFC.
pub fn roce(settings: &RoceSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(Box::new(Rdma::on_ethernet(settings, path).with_dcqcn()))
}

/// The same, with short messages on queue pairs of their own in a higher class.
pub fn roce_prio(settings: &RoceSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let mut rdma = Rdma::on_ethernet(settings, path);
    rdma.needs.short_class = Some(settings.short_bytes);
    // Under PFC the short class needs no congestion control, and bulk is faster without it.
    if settings.dcqcn != DcqcnSetting::Auto || !settings.pfc {
        rdma = rdma.with_dcqcn();
    }
    Ok(Box::new(rdma))
}

/// RoCE straight on Ethernet, with PFC alone.
pub fn roce_v1(settings: &RoceSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    if path.is_routed {
        return Err(SettingError::new(
            "roce-v1 has no IP header, so it cannot cross a routed fabric: use roce, or a star",
        ));
    }
    let mut rdma = Rdma { version: Version::V1, ..Rdma::on_ethernet(settings, path) };
    rdma.needs.mtu = payload_within(path.mtu.saturating_sub(V1_HEADERS), LARGEST_PAYLOAD) + HEADERS;
    Ok(Box::new(rdma))
}

/// A model of InfiniBand: link credits, packets of 4 KiB, and a lane for short messages. It is simulated only.
///
/// If the experiment gives an MTU, the packets are the largest power of two that fits, up to that size.
pub fn infiniband(settings: &RoceSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    Ok(Box::new(Rdma::model(settings, path, LARGEST_PAYLOAD)))
}

/// A model of Omni-Path: the same with packets of 8 KiB, which those of short messages interrupt.
pub fn omni_path(settings: &RoceSettings, path: &Path) -> Result<Box<dyn Transport>, SettingError> {
    let mut rdma = Rdma::model(settings, path, 8_192);
    rdma.needs.preemption = true;
    Ok(Box::new(rdma))
}

struct Rdma {
    settings: RoceSettings,
    path: Path,
    needs: Needs,
    version: Version,
    dcqcn: Option<Dcqcn>,
}

impl Rdma {
    fn on_ethernet(settings: &RoceSettings, path: &Path) -> Self {
        let payload = payload_within(path.mtu.saturating_sub(HEADERS), LARGEST_PAYLOAD);
        let mut needs = Needs::default();
        needs.mtu = payload + HEADERS;
        needs.link_control = settings.pfc.then_some(LinkControl::Pause);
        Self { settings: *settings, path: *path, needs, version: Version::V2, dcqcn: None }
    }

    fn model(settings: &RoceSettings, path: &Path, largest: u32) -> Self {
        // Ethernet's usual MTU says nothing about another kind of network.
        let is_limited = path.is_mtu_given || path.mtu != Needs::default().mtu;
        let payload = if is_limited { payload_within(path.mtu.saturating_sub(HEADERS), largest) } else { largest };
        let mut needs = Needs::default();
        needs.mtu = payload + HEADERS;
        // Two lanes share a port's buffer, and each needs room for a frame while its credits come back.
        let lane = ByteSize((path.buffer.0 / 2).max(2 * needs.longest_frame()));
        needs.link_control = Some(LinkControl::Credits(lane));
        needs.short_class = Some(settings.short_bytes);
        needs.is_model = true;
        Self { needs, ..Self::on_ethernet(settings, path) }
    }

    fn with_dcqcn(mut self) -> Self {
        if self.settings.dcqcn != DcqcnSetting::Off {
            let (dcqcn, mut marking) = self.settings.dcqcn.parameters(&self.path, self.settings.ecn_threshold);
            marking.on_dequeue = self.settings.mark_on_dequeue;
            (self.dcqcn, self.needs.marking) = (Some(dcqcn), Some(marking));
        }
        self
    }
}

impl Transport for Rdma {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn obstacle(&self) -> Option<String> {
        if self.needs.is_model && self.path.is_live {
            Some("it is a model, for `--backend sim`".into())
        } else if self.needs.is_model && self.path.has_faults {
            Some("its links repair their own faults, which is not modelled".into())
        } else {
            None
        }
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        let (top, mut config) = (Level::top_of(self.path.priorities), Config::new(context.link_rate()));
        config.version = self.version;
        config.mtu = self.needs.mtu - HEADERS;
        config.dcqcn = self.dcqcn;
        config.throttle = self.needs.throttle(context.link_rate());
        config.timeout = self.settings.rto(&self.path).0;
        // Only the experiment's own timeout makes a message fail.
        config.retries = u32::MAX;
        config.notification_level = config.notification_level.min(top);
        config.backlog = self.path.send_ahead();
        // So that ECMP hashes each seed's flows onto other paths.
        config.entropy = context.seed.wrapping_mul(7_919) as u16;
        // RoCE is usually in class 3. The P4 program gives what is not IP level 0.
        let usual = if self.version == Version::V1 { 0 } else { top.index().saturating_sub(1).min(3) };
        let levels = Levels { usual: Level::saturating(usual), short: Level::saturating(5).min(top) };
        config.lowest_level = levels.usual.min(levels.short);
        let pooling =
            Pooling::new(self.settings.queue_pairs.min(RoceSettings::MAX_QUEUE_PAIRS), self.needs.short_class);
        Ok(Box::new(RoceHost::new(context, config, levels, pooling)))
    }
}
