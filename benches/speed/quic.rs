//! quinn's endpoints, tuned for a datacenter. Both must be made inside a tokio runtime.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use quinn::congestion::{BbrConfig, CubicConfig};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::rustls::crypto::{CryptoProvider, ring};
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::{ClientConfig, Connection, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, TransportConfig, rustls};
use rcgen::{CertifiedKey, KeyPair};
use socket2::{Domain, Socket, Type};

const NAME: &str = "server";
/// Linux caps this at `net.core.rmem_max` and `wmem_max`.
const SOCKET_BUFFER: usize = 8 << 20;
/// Large enough that congestion control, and not flow control, is the limit.
const WINDOW: u32 = 16 << 20;
const IPV4_AND_UDP_HEADERS: u16 = 28;

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed([NAME.to_string()]).unwrap());

/// A congestion-control algorithm.
#[derive(Clone, Copy)]
pub(crate) enum Congestion {
    Cubic,
    Bbr,
}

/// What both ends must agree on.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub congestion: Congestion,
    pub mtu: u16,
}

impl Tuning {
    fn transport(self) -> Arc<TransportConfig> {
        let mut config = TransportConfig::default();
        // quinn's defaults are for the Internet: an RTT of 333 ms, and packets of 1,200 bytes until it has probed.
        config.initial_rtt(Duration::from_millis(1));
        config.initial_mtu(self.mtu - IPV4_AND_UDP_HEADERS).min_mtu(self.mtu - IPV4_AND_UDP_HEADERS);
        config.mtu_discovery_config(None);
        config.stream_receive_window(WINDOW.into()).send_window(WINDOW.into());
        config.max_concurrent_bidi_streams(1_024u32.into());
        // Streams of one priority finish one after another, which is better for their mean than taking turns.
        config.send_fairness(false);
        match self.congestion {
            Congestion::Cubic => config.congestion_controller_factory(Arc::new(CubicConfig::default())),
            Congestion::Bbr => config.congestion_controller_factory(Arc::new(BbrConfig::default())),
        };
        Arc::new(config)
    }

    fn bind(self, address: SocketAddr, server: Option<ServerConfig>) -> Endpoint {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None).unwrap();
        socket.set_recv_buffer_size(SOCKET_BUFFER).unwrap();
        socket.set_send_buffer_size(SOCKET_BUFFER).unwrap();
        socket.bind(&address.into()).unwrap();
        let mut config = EndpointConfig::default();
        config.max_udp_payload_size(self.mtu - IPV4_AND_UDP_HEADERS).unwrap();
        Endpoint::new(config, server, socket.into(), Arc::new(TokioRuntime)).unwrap()
    }

    pub(crate) fn server(self, address: SocketAddr) -> Endpoint {
        let key = PrivatePkcs8KeyDer::from(IDENTITY.signing_key.serialize_der());
        let mut config = ServerConfig::with_single_cert(vec![IDENTITY.cert.der().clone()], key.into()).unwrap();
        config.transport_config(self.transport());
        self.bind(address, Some(config))
    }

    pub(crate) fn client(self, address: SocketAddr) -> Endpoint {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(IDENTITY.cert.der().clone()).unwrap();
        // rustls would choose AES-256, which is slower.
        let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, which only the handshake would use")]
        let provider = Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() });
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        config.transport_config(self.transport());
        let mut endpoint = self.bind(address, None);
        endpoint.set_default_client_config(config);
        endpoint
    }
}

/// Connects a [`Tuning::client`] to a [`Tuning::server`].
pub(crate) async fn connect(client: &Endpoint, server: SocketAddr) -> Connection {
    client.connect(server, NAME).unwrap().await.unwrap()
}
