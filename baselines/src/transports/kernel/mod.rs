//! The TCP rivals on Linux's own sockets, for live runs.

mod host;
mod options;
mod send_queue;

use std::io;
use std::marker::PhantomData;

use homafab_transport::reliable::messages::{Framing, Pooling};
use homafab_transport::reliable::{Config, Settings};
use homafab_transport::{Flow, Host, HostContext, KernelTcp, Marking, Needs, Path, Transport};
use host::KernelHost;
use options::Options;
pub(super) use options::has_algorithm;

pub(super) struct Kernel<F> {
    needs: Needs,
    options: Options,
    pooling: Pooling,
    mss: u32,
    framing: PhantomData<fn() -> F>,
}

impl<F> Kernel<F> {
    /// `algorithm` is the kernel's name for the congestion control.
    pub(super) fn new(
        settings: &Settings,
        path: &Path,
        algorithm: &'static str,
        uses_ecn: bool,
        has_short_class: bool,
    ) -> Self {
        let mut needs = Needs::default();
        needs.mtu = path.mtu;
        needs.marking = uses_ecn.then(|| Marking::step(settings.ecn_threshold));
        needs.short_class = has_short_class.then_some(settings.short_bytes);
        needs.kernel_tcp = Some(KernelTcp::new(settings.rto_min.0, settings.ecn));
        needs.connects_ahead = true;
        let pooling = Pooling::new(settings.connections, needs.short_class);
        let mss = Config::new(path, settings.rto_min.0).mss;
        Self { needs, options: Options::new(algorithm, path), pooling, mss, framing: PhantomData }
    }
}

impl<F: Framing> Transport for Kernel<F> {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn obstacle(&self) -> Option<String> {
        let name = self.options.algorithm;
        (!has_algorithm(name)).then(|| format!("the kernel has not loaded {name}; `sudo modprobe tcp_{name}` loads it"))
    }

    fn sockets(&self, flows: &[Flow]) -> u64 {
        let (epoll, listeners) = (1, 1 + u64::from(self.pooling.short_class.is_some()));
        epoll + listeners + 2 * self.pooling.connections_for(flows).len() as u64
    }

    fn host(&self, context: &HostContext<'_>) -> io::Result<Box<dyn Host>> {
        Ok(Box::new(KernelHost::new(context, self.options, self.pooling, F::new(self.mss))?))
    }
}
