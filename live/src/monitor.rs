//! The thread that follows switches in other processes, has the events happen to their links, and captures what reaches the hosts.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use homafab_base::capture::CaptureWriter;
use homafab_base::io::{FrameIo, Overrun, PacketSocket, Poller, clock_origin, interface, now};
use homafab_base::{Level, Stall, Time};
use homafab_controller::Controller;
use homafab_network::{Account, Course, Error, Observer, Race, SwitchKind};
use homafab_p4runtime::Client;
use homafab_results::{Congestion, Findings, Frames, QueueDepth};
use homafab_switch::live::Status;
use homafab_topology::Topology;

use crate::external::{SwitchSide, change_links};
use crate::threads::{MAX_DRAIN, Observed, Signals};
use crate::wiring::HostSide;

/// The least time between two questions to a switch, each of which holds its frames up a little.
const PAUSE: Duration = Duration::from_millis(50);

struct Monitor<'a> {
    topology: &'a Topology,
    warmup: Duration,
    duration: Duration,
    switches: &'a [SwitchSide],
    /// Whether they count what crosses each link. BMv2 does not.
    counts_links: bool,
    course: Course,
    poller: Poller,
    capture: Option<(CaptureWriter, Vec<PacketSocket>)>,
    stalls: Vec<Stall>,
}

fn fullest(statuses: &[Status]) -> [u64; Level::COUNT] {
    Level::fullest(statuses.iter().map(|status| status.recent_peak))
}

/// A switch in another process reports its drops, but not its marks and trims.
fn drops(statuses: &[Status]) -> Congestion {
    let drops = statuses.iter().map(|status| status.buffer_drops + status.link_drops).sum();
    Congestion { drops, ..Congestion::default() }
}

impl<'a> Monitor<'a> {
    fn open(
        race: &'a Race<'_>,
        switches: &'a [SwitchSide],
        hosts: &[HostSide],
        capture: Option<&Path>,
    ) -> io::Result<Self> {
        let poller = Poller::new(Duration::ZERO)?;
        let tap = |(index, host): (usize, &HostSide)| {
            let socket = host.namespace.run(|| PacketSocket::open(&interface(&host.interface)?))?;
            poller.watch(&socket, index).map(|()| socket)
        };
        let open = |path| {
            let sockets = hosts.iter().enumerate().map(tap).collect::<io::Result<_>>()?;
            Ok::<_, io::Error>((CaptureWriter::create(path, clock_origin())?, sockets))
        };
        Ok(Self {
            topology: &race.topology,
            warmup: race.workload.warmup,
            duration: race.duration,
            switches,
            counts_links: race.switches.kind == SwitchKind::Embedded,
            course: Course::new(&race.topology, &race.timeline),
            capture: capture.map(open).transpose()?,
            poller,
            stalls: Vec::new(),
        })
    }

    fn capture_until(&mut self, until: Time) -> io::Result<()> {
        let mut ready = Vec::new();
        while self.poller.wait(Some(until), &mut ready)? < until {
            let Some((writer, sockets)) = &mut self.capture else { continue };
            for index in &ready {
                let mut written = Ok(());
                sockets[*index].receive(&mut |frame| written = writer.write(now(), frame))?;
                written?;
            }
        }
        Ok(())
    }

    /// Has each event up to `until` happen on time, unless the run ends first.
    fn play_events(&mut self, origin: Time, until: Time, is_over: impl Fn() -> bool) -> io::Result<()> {
        while let Some(at) = self.course.next_at().filter(|at| origin + *at <= until) {
            self.capture_until(origin + at)?;
            if is_over() {
                break;
            }
            change_links(self.switches, &self.course.advance_to(at))?;
        }
        Ok(())
    }

    /// Captures until `until`, and then asks every switch.
    fn ask_at(&mut self, until: Time) -> io::Result<Vec<Status>> {
        self.capture_until(until)?;
        let statuses = self.switches.iter().map(SwitchSide::status).collect::<io::Result<Vec<_>>>()?;
        let stalls = statuses.iter().flat_map(|status| status.recent_stalls);
        self.stalls.extend(stalls.filter(|stall| !stall.length().is_zero()));
        Ok(statuses)
    }

    fn run(mut self, signals: &Signals) -> io::Result<Observed> {
        let is_over = || signals.stop.load(Ordering::Relaxed);
        while signals.epoch.get().is_none() && !is_over() {
            // The first event may come as the load begins, so this looks often.
            let until = now() + PAUSE;
            while signals.epoch.get().is_none() && now() < until {
                self.capture_until(now() + Duration::from_millis(1))?;
            }
            self.ask_at(now())?;
        }
        let mut depth = QueueDepth::over(self.duration, PAUSE);
        let origin = signals.epoch.get().map_or_else(now, |epoch| *epoch + self.warmup);
        let mut due = origin;
        while due > now() + PAUSE && !is_over() {
            self.ask_at(now() + PAUSE)?;
        }
        let mut statuses = self.ask_at(due.min(now() + PAUSE))?;
        depth.begin(drops(&statuses));
        while depth.bytes.is_empty() || !is_over() {
            due += depth.interval();
            self.play_events(origin, due, is_over)?;
            statuses = self.ask_at(due)?;
            depth.push(fullest(&statuses), drops(&statuses));
        }

        let (give_up, moved) =
            (now() + MAX_DRAIN, |all: &[Status]| all.iter().map(|s| s.received + s.sent).sum::<u64>());
        loop {
            let before = std::mem::replace(&mut statuses, self.ask_at(now() + 2 * PAUSE)?);
            if (moved(&before) == moved(&statuses) && fullest(&statuses) == [0; Level::COUNT]) || now() > give_up {
                break;
            }
        }
        self.capture.map_or(Ok(()), |(writer, _)| writer.finish())?;
        let total = |count: fn(&Status) -> u64| statuses.iter().map(count).sum();
        let frames = Frames {
            copies: total(|status| status.copies),
            buffer_drops: total(|status| status.buffer_drops),
            pipeline_drops: total(|status| status.pipeline_drops),
            fault_drops: total(|status| status.link_drops),
            socket_drops: total(|status| status.socket_drops + status.mtu_drops),
            ..Frames::default()
        };
        let traffic = self.switches.iter().filter(|_| self.counts_links).map(|switch| switch.control_links(&[]));
        let (traffic, events_done) = (traffic.collect::<io::Result<_>>()?, self.course.events_done());
        let names = self.topology.switches().iter().map(|switch| &switch.name);
        let shares = statuses.iter().zip(names).filter_map(|(status, name)| Some((status.delivered?, name)));
        let delivered =
            shares.flat_map(|((least, most), name)| [least, most].map(|share| (share, format!("of {name}"))));
        Ok(Observed {
            frames,
            depth,
            delivered: delivered.collect(),
            pauses: None,
            account: Account { traffic, events_done, ..Account::default() },
            overrun: Overrun::default(),
            stalls: self.stalls,
            max_lateness_us: statuses.iter().map(|status| status.max_lateness_us).fold(0.0, f64::max),
        })
    }
}

/// Plays a race on switches that are processes.
pub(crate) fn race(
    race: &Race<'_>,
    observer: Observer<'_>,
    mut hosts: Vec<HostSide>,
    switches: &[SwitchSide],
    mut controllers: Vec<Controller<Client>>,
) -> Result<Findings, Error> {
    let monitor = Monitor::open(race, switches, &hosts, observer.capture)?;
    crate::race::run(race, observer.progress, &mut hosts, &mut controllers, |signals| monitor.run(signals))
}
