//! Each rival as a [`Transport`](homafab_transport::Transport). The lab's registry gives them their names.
//!
//! | Builders | Settings |
//! |---|---|
//! | [`tcp`], [`tcp_bbr`], [`tcp_prio`], [`dctcp`], [`iwarp`] | [`reliable::Settings`](homafab_transport::reliable::Settings) |
//! | [`roce`], [`roce_prio`], [`roce_v1`], [`infiniband`], [`omni_path`] | [`RoceSettings`] |
//! | [`uet`], [`uet_prio`], [`uet_rccc`] | [`UetSettings`] |
//! | [`roce_sr`], [`roce_sr_prio`] | [`RoceSrSettings`] |
//! | [`swift`] | [`SwiftSettings`] |
//! | [`hpcc`] | [`HpccSettings`] |
//! | [`udp`] | none |

mod hpcc;
mod iwarp;
#[cfg(all(feature = "kernel", target_os = "linux"))]
mod kernel;
mod limits;
mod roce;
mod roce_host;
mod roce_settings;
mod roce_sr;
mod sends;
mod swift;
mod tcp;
mod udp;
mod uet;

pub use hpcc::{HpccSettings, hpcc};
pub use roce::{infiniband, omni_path, roce, roce_prio, roce_v1};
pub use roce_settings::{DcqcnSetting, RoceSettings};
pub use roce_sr::{RoceSrSettings, roce_sr, roce_sr_prio};
pub use swift::{SwiftSettings, swift};
pub use tcp::{dctcp, iwarp, tcp, tcp_bbr, tcp_prio};
pub use udp::udp;
pub use uet::{UetSettings, uet, uet_prio, uet_rccc};

pub use crate::selective::Balancing;
