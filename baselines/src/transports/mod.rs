//! Each rival as a [`Transport`](homafab_transport::Transport). The lab's registry gives them their names.
//!
//! | Builders | Settings |
//! |---|---|
//! | [`tcp`], [`tcp_bbr`], [`tcp_prio`], [`dctcp`], [`iwarp`] | [`reliable::Settings`](homafab_transport::reliable::Settings) |
//! | [`roce`], [`roce_prio`], [`roce_v1`], [`infiniband`], [`omni_path`] | [`RoceSettings`] |
//! | [`udp`] | none |

mod iwarp;
#[cfg(all(feature = "kernel", target_os = "linux"))]
mod kernel;
mod roce;
mod roce_host;
mod roce_settings;
mod sends;
mod tcp;
mod udp;

pub use roce::{infiniband, omni_path, roce, roce_prio, roce_v1};
pub use roce_settings::{DcqcnSetting, RoceSettings};
pub use tcp::{dctcp, iwarp, tcp, tcp_bbr, tcp_prio};
pub use udp::udp;
