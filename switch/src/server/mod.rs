//! P4Runtime over gRPC.

mod arbitration;
mod cpu;
mod notices;
mod service;

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::Duration;

use cpu::Cpu;
pub use cpu::CpuPort;
use homafab_p4runtime::MAX_MESSAGE;
use homafab_p4runtime::proto::v1::p4_runtime_server::P4RuntimeServer;
use notices::Notices;
use tokio::sync::oneshot;
use tonic::transport::ServerTlsConfig;
use tonic::transport::server::TcpIncoming;

use crate::SharedSwitch;

/// How long a quiet connection goes unprobed. A controller that has vanished must not stay primary.
const KEEPALIVE: Duration = Duration::from_secs(5);

/// Where and how a switch serves P4Runtime.
#[derive(Clone, Debug)]
pub struct ServerOptions {
    /// Port 0 picks a free one.
    pub address: SocketAddr,
    /// The id that controllers must name.
    pub device_id: u64,
    /// `None` is plain text.
    pub tls: Option<ServerTlsConfig>,
}

impl Default for ServerOptions {
    /// Device 1, in plain text, on a free port of the loopback address.
    fn default() -> Self {
        Self { address: ([127, 0, 0, 1], 0).into(), device_id: 1, tls: None }
    }
}

/// A P4Runtime server on a thread of its own. Dropping it closes every connection.
pub struct Server {
    address: SocketAddr,
    cpu: Option<(Cpu, CpuPort)>,
    notices: Notices,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// Starts to serve `switch`.
    pub fn start(switch: SharedSwitch, options: ServerOptions) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let incoming = {
            let _context = runtime.enter();
            let incoming = TcpIncoming::bind(options.address)?.with_nodelay(Some(true));
            incoming
                .with_keepalive(Some(KEEPALIVE))
                .with_keepalive_interval(Some(KEEPALIVE))
                .with_keepalive_retries(Some(2))
        };
        let address = incoming.local_addr()?;
        let mut builder = tonic::transport::Server::builder();
        if let Some(tls) = options.tls {
            builder = builder.tls_config(tls).map_err(|error| {
                let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
                io::Error::new(io::ErrorKind::InvalidInput, format!("the TLS certificate or key is unusable: {cause}"))
            })?;
        }
        let (cpu, cpu_port, frames) = Cpu::new();
        let notices = Notices::default();
        let service = service::Service::new(switch, options.device_id, cpu.clone(), notices.clone());
        runtime.spawn(service.clone().forward_notices());
        runtime.spawn(service.clone().forward_packets_in(frames));
        let service = P4RuntimeServer::new(service);
        let router = builder.add_service(service.max_decoding_message_size(MAX_MESSAGE));
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("p4runtime".into()).spawn(move || {
            runtime.spawn(router.serve_with_incoming(incoming));
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self { address, cpu: Some((cpu, cpu_port)), notices, running: Some((stop, thread)) })
    }

    /// Turns on packet in and out. `wake` is called for each packet out. There is only one such port.
    pub fn take_cpu_port(&mut self, wake: impl Fn() + Send + Sync + 'static) -> Option<CpuPort> {
        let (cpu, port) = self.cpu.take()?;
        cpu.wake.get_or_init(|| Box::new(wake));
        Some(port)
    }

    /// Gives `log` each line of the program's `log_msg`, and each failed assertion. Only the first call counts.
    pub fn log_to(&self, log: impl Fn(&str) + Send + Sync + 'static) {
        self.notices.log.get_or_init(|| Box::new(log));
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
