use std::path::{Path, PathBuf};

use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

/// TLS material for either end, as paths of PEM files.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The authority that signed the other end. On a server, it turns on mutual TLS.
    pub ca: Option<PathBuf>,
    /// This end's certificate and private key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The name that a client expects in the server's certificate, if not the target's host.
    pub server_name: Option<String>,
}

/// TLS material that is missing or unreadable.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

fn read_pem(path: &Path, label: &str) -> Result<String, TlsError> {
    let bytes = std::fs::read(path).map_err(|error| TlsError(format!("{}: {error}", path.display())))?;
    let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{FEFF}').to_owned();
    if text.contains(&format!("{label}-----")) {
        Ok(text)
    } else {
        Err(TlsError(format!("{} holds no {label} in PEM form", path.display())))
    }
}

impl Tls {
    fn authority(&self) -> Result<Option<Certificate>, TlsError> {
        self.ca.as_ref().map(|path| read_pem(path, "CERTIFICATE").map(Certificate::from_pem)).transpose()
    }

    fn own_identity(&self) -> Result<Option<Identity>, TlsError> {
        let Some((certificate, key)) = &self.identity else { return Ok(None) };
        Ok(Some(Identity::from_pem(read_pem(certificate, "CERTIFICATE")?, read_pem(key, "PRIVATE KEY")?)))
    }

    /// A client's configuration, or `None` for plain text.
    pub fn client(&self) -> Result<Option<ClientTlsConfig>, TlsError> {
        let Some(authority) = self.authority()? else {
            if self.identity.is_some() || self.server_name.is_some() {
                return Err(TlsError("a TLS client needs the certificate of the server's authority".into()));
            }
            return Ok(None);
        };
        let mut config = ClientTlsConfig::new().ca_certificate(authority);
        if let Some(identity) = self.own_identity()? {
            config = config.identity(identity);
        }
        if let Some(name) = &self.server_name {
            config = config.domain_name(name);
        }
        Ok(Some(config))
    }

    /// A server's configuration, or `None` for plain text.
    pub fn server(&self) -> Result<Option<ServerTlsConfig>, TlsError> {
        match (self.own_identity()?, self.authority()?) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(TlsError("a TLS server needs a certificate and a key of its own".into())),
            (Some(identity), None) => Ok(Some(ServerTlsConfig::new().identity(identity))),
            (Some(identity), Some(ca)) => Ok(Some(ServerTlsConfig::new().identity(identity).client_ca_root(ca))),
        }
    }
}
