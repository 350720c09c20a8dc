//! Which switches a command is for, and how it reaches them.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize, Link, Port};
use homafab_controller::{Change, Controller, DepthUnit, Error, Policy, Program, Settings, TofinoServer};
use homafab_lab::Registry;
use homafab_p4runtime::{ClientOptions, Target};
use homafab_topology::{SwitchId, Topology};

use crate::admin;
use crate::commands::connection::{TlsArgs, host_and_port};
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub(super) struct TargetArgs {
    /// The switch. For a fabric, repeat it for each in order, or give the first of consecutive ports
    #[arg(long, value_name = "HOST:PORT", required = true, value_parser = host_and_port)]
    target: Vec<(String, u16)>,
    /// The P4Runtime device id [default: 1; 0 with `--profile tofino`; for the tutorials' switches 0, 1, 2 and so on]
    #[arg(long, value_name = "N")]
    device_id: Option<u64>,
    /// A whole fabric: a file with our `topology` key, or the tutorials' topology.json
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The kind of switch
    #[arg(long, value_enum, default_value_t = Profile::Bmv2)]
    profile: Profile,
    /// The deadline for connecting and for each request. Installing a program may take 30 times as long
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = deadline)]
    timeout: Duration,
    #[command(flatten)]
    tls: TlsArgs,
}

/// For the commands that change switches.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("backlog").multiple(true)))]
pub(super) struct WriteArgs {
    /// Treats this host by itself; may be repeated
    #[arg(long, value_name = "IP")]
    pub destination: Vec<IpAddr>,
    /// A host's admin service, which gets the cutoffs too; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    pub host: Vec<String>,
    /// This controller's bid: the highest is primary
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub election_id: u128,
    /// Replaces a different P4 program, which wipes its tables
    #[arg(long)]
    pub force: bool,
    /// The queue depth from which ECN is marked [default: 30KB, or what the switch has]
    #[arg(long, value_name = "SIZE")]
    ecn_threshold: Option<ByteSize>,
    /// Marks by a virtual queue that drains at this rate, as BMv2 behind a shaper needs; `off` marks by real depth
    #[arg(long, value_name = "RATE", value_parser = rate_or_off, group = "backlog")]
    virtual_queue: Option<RateOrOff>,
    /// Trims the packets of hosts that opted in, on links of this rate; `off` stops that
    #[arg(long, value_name = "RATE", value_parser = rate_or_off, group = "backlog")]
    trim: Option<RateOrOff>,
    /// Each port's buffer, for those two
    #[arg(long, value_name = "SIZE", default_value = "256KiB", requires = "backlog")]
    buffer: ByteSize,
    /// With no topology, the ports to flood to [default: all 511, which makes BMv2 very slow; Tofino has no default]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = crate::commands::port, conflicts_with = "topology")]
    ports: Vec<Port>,
    /// A folder that `p4src/compile` wrote, to install in place of the built-in program
    #[arg(long, value_name = "DIR", required_if_eq_any = [("profile", "tofino"), ("profile", "stratum")])]
    program: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Profile {
    /// BMv2 or the embedded switch, with depth in packets
    Bmv2,
    /// `homafab switch --cells`
    Cells,
    /// Tofino with a server that is built on PI
    Tofino,
    /// Tofino with stratum_bfrt
    Stratum,
}

impl Profile {
    fn is_tofino(self) -> bool {
        matches!(self, Self::Tofino | Self::Stratum)
    }

    /// `bf_switchd` takes the device id as the chip's number.
    fn device_id(self) -> u64 {
        if self == Self::Tofino { 0 } else { 1 }
    }
}

fn deadline(text: &str) -> Result<Duration, String> {
    let Span(time) = text.parse().map_err(|error| format!("{error}"))?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3_600);
    if allowed.contains(&time) { Ok(time) } else { Err("it must be from 1ms to an hour".into()) }
}

#[derive(Clone, Copy)]
struct RateOrOff(Option<BitRate>);

impl RateOrOff {
    /// Every port's link, or none.
    fn links(self) -> Vec<(Option<Port>, Link)> {
        Vec::from_iter(self.0.map(|rate| (None, Link::ethernet(rate))))
    }
}

fn rate_or_off(text: &str) -> Result<RateOrOff, String> {
    let rate = (!text.eq_ignore_ascii_case("off")).then(|| text.parse().map_err(|error| format!("{error}")));
    rate.transpose().map(RateOrOff)
}

pub(super) struct SwitchTarget {
    pub name: String,
    pub options: ClientOptions,
    profile: Profile,
    /// The fabric, and this switch in it.
    place: Option<(Arc<Topology>, SwitchId)>,
}

impl TargetArgs {
    pub(super) fn is_stratum(&self) -> bool {
        self.profile == Profile::Stratum
    }

    pub(super) fn resolve(&self, election_id: Option<u128>) -> Outcome<Vec<SwitchTarget>> {
        let tls = self.tls.options("")?.tls;
        let file = self.topology.as_deref().map(|path| Registry::default().read_graph(path));
        let (fabric, is_tutorials) = match file.transpose().map_err(Failure::bad_input)? {
            Some((graph, is_tutorials)) => (Some(Arc::new(graph)), is_tutorials),
            None => (None, false),
        };
        let count = fabric.as_ref().map_or(self.target.len(), |fabric| fabric.switches().len());
        if ![1, count].contains(&self.target.len()) {
            return Err(Failure::bad_input(format!(
                "the topology has {count} switches: give --target once, or once for each"
            )));
        }
        let switch = |index: usize| {
            let (host, first) = &self.target[index.min(self.target.len() - 1)];
            let port = first.checked_add(if self.target.len() == 1 { index as u16 } else { 0 });
            let target = format!("{host}:{}", port.ok_or(Failure::bad_input("the switches' ports would pass 65535"))?);
            let device_id = if is_tutorials {
                self.device_id.unwrap_or(0).wrapping_add(index as u64)
            } else {
                self.device_id.unwrap_or(self.profile.device_id())
            };
            Ok(SwitchTarget {
                name: fabric.as_ref().map_or(target.clone(), |fabric| fabric.switches()[index].name.clone()),
                options: ClientOptions { target, device_id, election_id, timeout: self.timeout, tls: tls.clone() },
                profile: self.profile,
                place: fabric.clone().map(|fabric| (fabric, SwitchId(index as u32))),
            })
        };
        (0..count).map(switch).collect()
    }
}

impl SwitchTarget {
    /// Names the switch, and the flag that helps, if one does.
    pub(super) fn failure(&self, error: impl Into<Error>) -> Failure {
        let error = error.into();
        let advice = match &error {
            Error::ForeignProgram(_) => "; `push --force` replaces it",
            Error::NoProgram => "; `homafab cutoffs push` installs ours",
            Error::Switch(homafab_p4runtime::Error::NotPrimary { .. }) => "; a higher --election-id takes over",
            _ => "",
        };
        Failure::failed(format!("{}: {error}{advice}", self.name))
    }

    /// Whether the fabric plugs this host into this switch. With no fabric, every host is here.
    pub(super) fn has_host(&self, address: IpAddr) -> bool {
        self.place.as_ref().is_none_or(|(fabric, switch)| {
            let mut nics = fabric.hosts().iter().flat_map(|host| &host.nics);
            nics.any(|nic| nic.address == address && nic.at.switch == *switch)
        })
    }

    /// Whether the switch needs the program. If it could not be set up after that, this fails, with nothing changed.
    pub(super) fn needs_program(
        &self,
        switch: &mut impl Target,
        program: &Program,
        args: &WriteArgs,
    ) -> Result<bool, Error> {
        let needs_program = Controller::needs_program(switch, program, args.force)?;
        if needs_program {
            self.require_ports(args)?;
        }
        Ok(needs_program)
    }

    /// P4Runtime cannot list a switch's ports. A software switch skips those that it lacks, but a chip may refuse them.
    fn require_ports(&self, args: &WriteArgs) -> Result<(), Error> {
        if self.profile.is_tofino() && self.place.is_none() && args.ports.is_empty() {
            return Err(Error::Limit("setting up a Tofino needs its device ports: give --ports or --topology".into()));
        }
        Ok(())
    }

    /// Says what is left for the user to do.
    fn warn_of_gaps<T: Target>(&self, controller: &Controller<T>) {
        let name = &self.name;
        if !controller.has_unscheduled_limit() {
            tracing::warn!(
                "{name}: its P4 program is an older one, which applies no cutoffs to Homa in UDP or TCP, or from hosts \
                 that send `incoming` as zero; --force replaces it"
            );
        }
        if controller.installed_program() && self.profile.is_tofino() {
            tracing::warn!(
                "{name}: installing a program restarts the chip's driver, so run the script of `homafab tofino queues` \
                 after it"
            );
        }
    }

    /// Gives the switch what it needs besides cutoffs: its settings, and its routes or plain flooding.
    pub(super) fn prepare<T: Target>(
        &self,
        controller: &mut Controller<T>,
        args: &WriteArgs,
        priorities: u8,
    ) -> Result<Vec<Change>, Error> {
        let mut settings = Settings::default();
        settings.priorities = priorities;
        settings.ecn_threshold = args.ecn_threshold.unwrap_or(settings.ecn_threshold);
        settings.depth_unit = if self.profile == Profile::Bmv2 { DepthUnit::Packets } else { DepthUnit::Cells };
        let is_new = !controller.is_set_up()?;
        if is_new {
            self.require_ports(args)?;
        }
        self.warn_of_gaps(controller);
        let mut changes =
            if is_new || args.ecn_threshold.is_some() { controller.configure(&settings)? } else { Vec::new() };
        if let Some(rate) = args.virtual_queue {
            changes.extend(controller.set_virtual_queues(&rate.links(), args.buffer, settings.depth_unit)?);
        }
        if let Some(rate) = args.trim {
            changes.extend(controller.set_trimming(&rate.links(), args.buffer, settings.depth_unit)?);
        }
        match &self.place {
            Some((fabric, switch)) => changes.extend(controller.program_routes(fabric, *switch)?),
            None if !args.ports.is_empty() => changes.extend(controller.flood_to(args.ports.iter().copied())?),
            None if is_new => changes.extend(controller.flood_to((0..=Port::MAX.0).map(Port))?),
            None => {}
        }
        Ok(changes)
    }
}

impl WriteArgs {
    pub(super) fn program(&self, targets: &TargetArgs) -> Outcome<Program> {
        let program = match (&self.program, targets.profile) {
            (None, _) => Ok(Program::default()),
            (Some(folder), Profile::Bmv2 | Profile::Cells) => Program::read(folder),
            (Some(folder), Profile::Tofino) => Program::read_tofino(folder, TofinoServer::Pi),
            (Some(folder), Profile::Stratum) => Program::read_tofino(folder, TofinoServer::Stratum),
        };
        program.map_err(Failure::bad_input)
    }

    pub(super) fn check_destinations(&self, targets: &[SwitchTarget]) -> Outcome {
        match self.destination.iter().find(|host| !targets.iter().any(|target| target.has_host(**host))) {
            Some(host) => Err(Failure::bad_input(format!("the topology has no host {host}"))),
            None => Ok(()),
        }
    }
}

/// Gives a host the cutoffs of its last hop. Returns them if they differ from those that it had.
pub(super) fn advise<'a>(
    host: &str,
    mut policies: impl Iterator<Item = (&'a SwitchTarget, &'a Policy)>,
    dry_run: bool,
) -> Result<Option<homafab_base::Cutoffs>, String> {
    let state = admin::get(host)?;
    let wanted = policies
        .find(|(target, _)| target.has_host(state.address))
        .and_then(|(_, policy)| policy.cutoffs_for(Some(state.address)));
    let wanted = wanted.filter(|wanted| *wanted != state.cutoffs);
    wanted.filter(|_| !dry_run).map_or(Ok(()), |cutoffs| admin::put(host, cutoffs))?;
    Ok(wanted)
}
