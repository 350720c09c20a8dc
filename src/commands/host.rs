//! The arguments that `serve`, `ping` and `perf` share.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use homafab_base::{BitRate, ByteSize};
use homafab_host::{BindError, Builder, Config, Endpoint, Key, PathChoice};

use crate::failure::{Failure, Outcome};

/// Where a raw endpoint runs. Its command also has an argument `udp`.
#[derive(clap::Args)]
pub(super) struct RawArgs {
    /// Speaks IP protocol 146 on this interface, as Linux Homa does. It needs CAP_NET_RAW
    #[arg(short, long, value_name = "IFACE", required_unless_present = "udp", conflicts_with_all = ["udp", "key"])]
    interface: Option<String>,
    /// Which of its addresses to use [default: the first that suits]
    #[arg(long, value_name = "IP", conflicts_with = "udp")]
    address: Option<IpAddr>,
    /// Opens long messages with START_MSG even before a peer has shown that it expects that
    #[arg(long, conflicts_with = "udp")]
    start_msg: bool,
    /// Spreads packets over ECMP's paths and avoids the slow and the dead, towards peers that do so too
    #[arg(long, conflicts_with = "udp")]
    learn_paths: bool,
    /// Sends as IP protocol 6, so that switches which know nothing of Homa hash its ports
    #[arg(long, conflicts_with = "udp")]
    as_tcp: bool,
}

/// The settings of either kind of endpoint.
#[derive(clap::Args)]
pub(super) struct HostArgs {
    /// Encrypts with the secret in this file, which both ends must have. `openssl rand -hex 32` makes one
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// The link's rate [default: what the interface reports, or over UDP 100Gbit]
    #[arg(long)]
    rate: Option<BitRate>,
    /// The longest message, up to 64MiB
    #[arg(long, value_name = "SIZE", default_value = "1MB")]
    pub max_message: ByteSize,
    /// Sends ECN-capable data, and grants less to senders whose data is marked in the core
    #[arg(long)]
    ecn: bool,
    /// Lets switches cut data to its header in place of dropping it
    #[arg(long, conflicts_with = "key")]
    trim: bool,
    /// Limits the unscheduled bytes of responses while many calls are outstanding
    #[arg(long)]
    incast_control: bool,
    /// Repairs losses after about one RTT, ahead of the timeout
    #[arg(long)]
    fast_repair: bool,
}

/// Reads a server's `HOST:PORT`, and looks the name up.
pub(super) fn server_address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; write HOST:PORT, as in 10.0.0.1:4000"));
    // Servers more often listen on IPv4 alone than on IPv6 alone.
    found?.min_by_key(SocketAddr::is_ipv6).ok_or("the name has no address".into())
}

/// Where a client of this server binds.
pub(super) fn any_port_toward(server: SocketAddr) -> SocketAddr {
    match server {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

fn refusal(error: BindError) -> Failure {
    match error {
        BindError::Interface(_) | BindError::Config(_) | BindError::Address(..) => Failure::bad_input(error),
        _ => Failure::failed(error),
    }
}

impl HostArgs {
    fn adjustment(&self) -> impl FnOnce(&mut Config) + Send + 'static {
        let max_message = u32::try_from(self.max_message.0).unwrap_or(u32::MAX);
        let Self { ecn, trim, incast_control, fast_repair, .. } = *self;
        move |config| {
            (config.max_message, config.fast_repair) = (max_message, fast_repair);
            (config.ecn, config.trim, config.incast_control) = (ecn, trim, incast_control);
        }
    }

    pub(super) fn bind_raw(&self, raw: &RawArgs, finish: impl FnOnce(Builder) -> Builder) -> Outcome<Endpoint> {
        let RawArgs { start_msg, learn_paths, as_tcp, .. } = *raw;
        let builder = Endpoint::builder(raw.interface.as_deref().unwrap_or_default()).configure(self.adjustment());
        let mut builder = builder.configure(move |config| {
            (config.start_msg, config.as_tcp) = (start_msg, as_tcp);
            config.paths = if learn_paths { PathChoice::Negotiated } else { PathChoice::Switches };
        });
        if let Some(address) = raw.address {
            builder = builder.address(address);
        }
        if let Some(rate) = self.rate {
            builder = builder.rate(rate);
        }
        finish(builder).bind().map_err(refusal)
    }

    /// It must be called inside the runtime.
    pub(super) fn bind_udp(&self, address: SocketAddr) -> Outcome<Endpoint> {
        let mut builder = Endpoint::udp(address).configure(self.adjustment());
        if let Some(file) = &self.key {
            builder = builder.key(Key::read(file).map_err(Failure::bad_input)?);
        }
        if let Some(rate) = self.rate {
            builder = builder.rate(rate);
        }
        builder.bind().map_err(refusal)
    }
}
