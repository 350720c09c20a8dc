//! `homafab cutoffs watch`

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::units::Span;
use homafab_controller::{Controller, Decision, Error, WatchOptions, Watcher};
use homafab_p4runtime::Client;

use super::metrics::{self, Status, Statuses};
use super::targets::{SwitchTarget, TargetArgs, WriteArgs, advise};
use super::{Format, RuleArgs};
use crate::failure::{Failure, Outcome};
use crate::{http, output};

/// The first pause before reconnecting, which doubles up to the second.
const BACKOFF: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// How often a backup looks whether it has become primary.
const STANDBY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab cutoffs watch --target 127.0.0.1:9559 --interval 2s --metrics 9561")]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    rule: RuleArgs,
    /// How often to read the histograms
    #[arg(long, value_name = "TIME", default_value = "1s")]
    interval: Span,
    /// How many new messages a destination needs before they are looked at
    #[arg(long, value_name = "N", default_value_t = 200)]
    min_messages: u64,
    /// How many percentage points of some level's share a push must change
    #[arg(long, value_name = "POINTS", default_value_t = 5, value_parser = clap::value_parser!(u8).range(0..=100))]
    min_gain: u8,
    /// Serves Prometheus metrics at /metrics. A bare port is on loopback
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = http::listen_address)]
    metrics: Option<SocketAddr>,
    /// Each decision is one line, of text or of JSON
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

/// One switch's loop, on a thread of its own so that a dead switch holds up no other.
struct Loop {
    args: Arc<Args>,
    program: homafab_controller::Program,
    target: SwitchTarget,
    watcher: Watcher,
    statuses: Statuses,
    /// The hosts that could not be reached, so that each is complained of once.
    silent_hosts: Vec<String>,
}

impl Loop {
    fn status(&self, change: impl FnOnce(&mut Status)) {
        change(self.statuses.lock().entry(self.target.name.clone()).or_default());
    }

    /// Reconnects for ever. Only a switch that runs another program, or cannot be set up as asked, ends it.
    fn run(mut self, first: Client) -> Failure {
        let (mut client, mut pause) = (Ok(first), BACKOFF[0]);
        loop {
            let Err(error) = client.map_err(Error::from).and_then(|client| self.follow(client, &mut pause));
            if matches!(error, Error::ForeignProgram(_) | Error::Limit(_)) {
                return self.target.failure(error);
            }
            tracing::warn!("{}: {error}; trying again in {pause:?}", self.target.name);
            self.status(|status| (status.is_up, status.is_primary) = (false, false));
            std::thread::sleep(pause);
            pause = BACKOFF[1].min(2 * pause);
            client = Client::connect(self.target.options.clone());
        }
    }

    /// Serves one connection until it fails.
    fn follow(&mut self, mut client: Client, pause: &mut Duration) -> Result<std::convert::Infallible, Error> {
        let (args, name) = (Arc::clone(&self.args), self.target.name.clone());
        self.status(|status| status.is_up = true);
        if let Err(outranked) = client.require_primary() {
            tracing::warn!("{name}: {outranked}; standing by as a backup");
        }
        while client.require_primary().is_err() {
            client.listen(STANDBY)?;
        }
        self.target.needs_program(&mut client, &self.program, &args.write)?;
        let mut controller = Controller::install_program(client, &self.program, args.write.force)?;
        self.target.prepare(&mut controller, &args.write, args.rule.priorities)?;
        controller.track(&Vec::from_iter(
            args.write.destination.iter().copied().filter(|host| self.target.has_host(*host)),
        ))?;
        self.watcher.resume(&mut controller)?;
        tracing::info!(
            "{name}: primary, and watching{}",
            if controller.installed_program() { " with the P4 program newly installed" } else { "" }
        );
        *pause = BACKOFF[0];
        let mut decisions = Vec::new();
        loop {
            let queues = if args.metrics.is_some() { controller.queues()? } else { Vec::new() };
            let policy = self.watcher.policy().cloned().unwrap_or_default();
            self.advise_hosts(&policy);
            let pushes = decisions.iter().filter(|decision: &&Decision| decision.pushed).count() as u64;
            self.status(|status| {
                *status = Status { is_up: true, is_primary: true, pushes: status.pushes + pushes, policy, queues }
            });
            decisions.iter().for_each(|decision| self.report(decision));
            controller.target().listen(args.interval.0)?;
            controller.target().require_primary()?;
            decisions = self.watcher.step(&mut controller)?;
        }
    }

    /// Every step, so that a host which restarts gets its cutoffs back too.
    fn advise_hosts(&mut self, policy: &homafab_controller::Policy) {
        for host in &self.args.write.host {
            let was_silent = self.silent_hosts.contains(host);
            match advise(host, [(&self.target, policy)].into_iter(), false) {
                Ok(_) => self.silent_hosts.retain(|other| other != host),
                Err(_) if was_silent => {}
                Err(error) => {
                    tracing::warn!("{error}");
                    self.silent_hosts.push(host.clone());
                }
            }
        }
    }

    fn report(&self, decision: &Decision) {
        let mut object = serde_json::json!(decision);
        object["switch"] = self.target.name.as_str().into();
        let line = if self.args.format == Format::Json {
            object.to_string()
        } else {
            format!("{}: {decision}", self.target.name)
        };
        // The loop matters more than whoever has stopped reading its log.
        let _ = output::line(line);
    }
}

pub(super) fn run(args: Args) -> Outcome {
    if !(Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&args.interval.0) {
        return Err(Failure::bad_input("--interval must be from 10ms to a day"));
    }
    let targets = args.targets.resolve(Some(args.write.election_id))?;
    args.write.check_destinations(&targets)?;
    let program = args.write.program(&args.targets)?;
    // A target that is wrong from the start is an error, where one that goes away later is waited for.
    let connect =
        |target: &SwitchTarget| Client::connect(target.options.clone()).map_err(|error| target.failure(error));
    let clients: Vec<_> = targets.iter().map(connect).collect::<Outcome<_>>()?;

    let statuses = Statuses::default();
    if let Some(address) = args.metrics {
        let bound = http::serve(address, metrics::routes(Arc::clone(&statuses)))?;
        tracing::info!("metrics are on {bound}");
    }
    let mut options = WatchOptions::new(args.rule.priorities, args.rule.unsched_bytes);
    options.rule = args.rule.rule;
    options.reads_whole_counter = args.targets.is_stratum();
    (options.min_messages, options.min_gain) = (args.min_messages, f64::from(args.min_gain) / 100.0);
    let (args, (failures, mut failure)) = (Arc::new(args), tokio::sync::mpsc::unbounded_channel());
    crate::commands::runtime()?.block_on(async {
        let interruption = crate::commands::interruption()?;
        for (target, client) in targets.into_iter().zip(clients) {
            let (args, statuses, failures) = (Arc::clone(&args), Arc::clone(&statuses), failures.clone());
            let (program, watcher) = (program.clone(), Watcher::new(options));
            let one = Loop { args, program, target, watcher, statuses, silent_hosts: Vec::new() };
            std::thread::spawn(move || failures.send(one.run(client)));
        }
        tokio::select! {
            Some(failure) = failure.recv() => Err(failure),
            () = interruption => Ok(()),
        }
    })
}
