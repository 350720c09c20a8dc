//! The arguments that `serve` and `ping` share.

use std::net::IpAddr;

use homafab_base::{BitRate, ByteSize};
use homafab_host::{BindError, Builder, Endpoint, PathChoice};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub(super) struct HostArgs {
    /// The interface to use
    #[arg(short, long, value_name = "IFACE")]
    interface: String,
    /// Which of its addresses to use [default: the first that suits]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// The link's rate [default: what the interface reports]
    #[arg(long)]
    rate: Option<BitRate>,
    /// The longest message, up to 64MiB
    #[arg(long, value_name = "SIZE", default_value = "1MB")]
    pub max_message: ByteSize,
    /// Opens long messages with START_MSG, for Linux Homa versions after July 2026
    #[arg(long)]
    start_msg: bool,
    /// Sends ECN-capable data, and grants less to senders whose data is marked in the core
    #[arg(long)]
    ecn: bool,
    /// Lets switches cut data to its header in place of dropping it
    #[arg(long)]
    trim: bool,
    /// Limits the unscheduled bytes of responses while many calls are outstanding
    #[arg(long)]
    incast_control: bool,
    /// Spreads packets over ECMP's paths and avoids the slow and the dead, towards peers that do so too
    #[arg(long)]
    learn_paths: bool,
    /// Sends as IP protocol 6, so that switches which know nothing of Homa hash its ports
    #[arg(long)]
    as_tcp: bool,
    /// Repairs losses after about one RTT, ahead of the timeout
    #[arg(long)]
    fast_repair: bool,
}

impl HostArgs {
    pub(super) fn bind(&self, finish: impl FnOnce(Builder) -> Builder) -> Outcome<Endpoint> {
        let max_message = u32::try_from(self.max_message.0).unwrap_or(u32::MAX);
        let Self { start_msg, ecn, trim, incast_control, learn_paths, as_tcp, fast_repair, .. } = *self;
        let mut builder = Endpoint::builder(&self.interface).configure(move |config| {
            (config.max_message, config.start_msg) = (max_message, start_msg);
            (config.ecn, config.trim, config.incast_control) = (ecn, trim, incast_control);
            (config.as_tcp, config.fast_repair) = (as_tcp, fast_repair);
            config.paths = if learn_paths { PathChoice::Negotiated } else { PathChoice::Switches };
        });
        if let Some(address) = self.address {
            builder = builder.address(address);
        }
        if let Some(rate) = self.rate {
            builder = builder.rate(rate);
        }
        finish(builder).bind().map_err(|error| match error {
            BindError::Interface(_) | BindError::Config(_) => Failure::bad_input(error),
            _ => Failure::failed(error),
        })
    }
}
