//! The thread that plays the network: it reads the hosts' frames, and delivers them on time.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use homafab_base::capture::CaptureWriter;
use homafab_base::io::{FrameIo, PacketSocket, Poller, interface, now};
use homafab_base::{Link, LinkMeter, Time};
use homafab_network::{Account, Course, Race};
use homafab_results::QueueDepth;
use homafab_topology::Topology;

use crate::network::Network;
use crate::threads::{MAX_DRAIN, Observed, SPIN, Signals};
use crate::wiring::port_name;

/// How often the thread looks at its signals when it has nothing else to do.
const CHECK: Duration = Duration::from_millis(5);
/// How long the network must have been empty before the thread ends.
const QUIET: Duration = Duration::from_millis(20);

pub(crate) struct LiveFabric {
    topology: Arc<Topology>,
    warmup: Duration,
    network: Network,
    course: Course,
    sockets: Vec<PacketSocket>,
    meters: Vec<LinkMeter>,
    depth: QueueDepth,
    poller: Poller,
    capture: Option<CaptureWriter>,
    capture_error: Option<io::Error>,
    /// When the next sample of queue depth is due. The first marks the start of the measurement.
    next_sample: Option<Time>,
    is_measuring: bool,
}

impl LiveFabric {
    /// Opens the switch's end of each host's pair, in this thread's namespace.
    pub(crate) fn open(race: &Race<'_>, network: Network, capture: Option<CaptureWriter>) -> io::Result<Self> {
        let (poller, topology) = (Poller::new(SPIN)?, Arc::clone(&race.topology));
        let (mut sockets, mut meters) = (Vec::new(), Vec::new());
        for host in topology.host_ids() {
            let socket = PacketSocket::open(&interface(&port_name(&topology, topology.nic(host).at))?)?;
            poller.watch(&socket, sockets.len())?;
            sockets.push(socket);
            meters.push(LinkMeter::new(Link::ethernet(topology.host_rate(host))));
        }
        Ok(Self {
            course: Course::new(&topology, &race.timeline),
            topology,
            warmup: race.workload.warmup,
            network,
            meters,
            sockets,
            depth: QueueDepth::over(race.duration, Duration::from_micros(100)),
            poller,
            capture,
            capture_error: None,
            next_sample: None,
            is_measuring: false,
        })
    }

    /// Forwards until the hosts have finished and every frame has been delivered or dropped.
    pub(crate) fn run(mut self, signals: &Signals) -> io::Result<Observed> {
        let mut ready = Vec::new();
        self.poller.take_stalls();
        while !signals.stop.load(Ordering::Relaxed) {
            if let Some(epoch) = signals.epoch.get().filter(|_| self.next_sample.is_none()) {
                self.network.start_faults();
                self.next_sample = Some(*epoch + self.warmup);
            }
            let origin = signals.epoch.get().map(|epoch| *epoch + self.warmup);
            let next_event = origin.zip(self.course.next_at()).map(|(origin, at)| origin + at);
            let time = self.step(&mut ready, Time::earliest(self.next_sample, next_event))?;
            if let Some(origin) = origin.filter(|_| next_event.is_some_and(|due| due <= time)) {
                self.network.follow(&mut self.course, time - origin);
            }
            if let Some(routing) = signals.routing.try_lock().ok().and_then(|mut routing| routing.take()) {
                self.network.set_routing(&routing);
            }
            self.sample(time);
        }
        self.depth.push(self.network.core.take_recent_peak(), self.network.core.congestion(now()));
        let (overrun, stalls) = (self.poller.take_overrun(), self.poller.take_stalls());

        let (mut last_busy, give_up) = (now(), now() + MAX_DRAIN);
        loop {
            let time = self.step(&mut ready, None)?;
            if !ready.is_empty() || self.network.deadline().is_some() {
                last_busy = time;
            }
            if time - last_busy > QUIET || time > give_up {
                break;
            }
        }
        let core = &self.network.core;
        let (deadlock, events_done) = (core.clear_stuck_frames(), self.course.events_done());
        let account = Account { traffic: core.traffic(), events_done, deadlock, ..Account::default() };
        let finished = self.capture.take().map_or(Ok(()), CaptureWriter::finish);
        self.capture_error.take().map_or(finished, Err)?;
        let mut frames = self.network.losses();
        frames.socket_drops = self.sockets.iter_mut().map(|socket| socket.drops().total()).sum();
        let meters = self.meters.iter().zip(self.topology.hosts());
        let delivered =
            meters.filter_map(|(meter, host)| Some((meter.delivered_share()?, format!("to {}", host.name))));
        let latest = self.meters.iter().map(LinkMeter::latest).max().unwrap_or_default();
        let (delivered, max_lateness_us) = (delivered.collect(), latest.as_nanos() as f64 / 1e3);
        Ok(Observed {
            frames,
            depth: self.depth,
            delivered,
            pauses: self.network.core.pauses(now()),
            account,
            overrun,
            stalls,
            max_lateness_us,
        })
    }

    fn step(&mut self, ready: &mut Vec<usize>, also_at: Option<Time>) -> io::Result<Time> {
        let deadline = [self.network.deadline(), also_at, Some(now() + CHECK)].into_iter().flatten().min();
        let time = self.poller.wait(deadline, ready)?;
        let Self { network, sockets, meters, capture, capture_error, .. } = self;
        network.advance(time, &mut |due, nic, frame| {
            sockets[nic].send(frame);
            meters[nic].record(due, now(), frame.len());
            if let Some(Err(error)) = capture.as_mut().map(|capture| capture.write(due, frame)) {
                (*capture, *capture_error) = (None, Some(error));
            }
        });
        sockets.iter_mut().for_each(FrameIo::flush);
        for index in ready.iter() {
            sockets[*index].receive(&mut |frame| network.send(time, *index, frame))?;
        }
        Ok(time)
    }

    fn sample(&mut self, time: Time) {
        while let Some(due) = self.next_sample.filter(|due| *due <= time) {
            let (peak, totals) = (self.network.core.take_recent_peak(), self.network.core.congestion(time));
            if std::mem::replace(&mut self.is_measuring, true) {
                self.depth.push(peak, totals);
            } else {
                self.depth.begin(totals);
                self.poller.take_overrun();
            }
            self.next_sample = Some(due + self.depth.interval());
        }
    }
}
