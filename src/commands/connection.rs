//! The arguments of every command that is a P4Runtime client.

use std::path::PathBuf;

use homafab_p4runtime::{ClientOptions, Tls};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub(super) struct TlsArgs {
    /// Uses TLS, and trusts this authority
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// This client's certificate, for mutual TLS
    #[arg(long, value_name = "PEM", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name in the switch's certificate [default: the target's host]
    #[arg(long, value_name = "NAME", requires = "tls_ca")]
    tls_name: Option<String>,
}

impl TlsArgs {
    /// The default options for a server, with these keys and certificates.
    pub(super) fn options(&self, target: &str) -> Outcome<ClientOptions> {
        let identity = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = Tls { ca: self.tls_ca.clone(), identity, server_name: self.tls_name.clone() };
        Ok(ClientOptions { tls: tls.client().map_err(Failure::bad_input)?, ..ClientOptions::new(target) })
    }
}

pub(super) fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let parts = text.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
    parts
        .and_then(|(host, port)| Some((host.into(), port.parse().ok()?)))
        .ok_or("write HOST:PORT, as in 127.0.0.1:9559")
}
