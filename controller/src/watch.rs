//! The closed loop: from the switch's size histograms to new cutoffs, when they are worth a push.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use homafab_base::{Cutoffs, Level};
use homafab_p4runtime::Target;

use crate::histogram::{self, BUCKETS, STRIDE};
use crate::{Controller, Distribution, Error, Plan, Policy, Rule};

/// Two samples differ if some size splits them this many standard errors apart. Chance alone does
/// that less than once in 100,000 looks.
const SIGNIFICANT: f64 = 5.5;
/// Sizes with fewer messages than this expected on one side of them are too rare to test.
const MIN_EXPECTED: f64 = 5.0;
/// What old counts weigh against each new sample, while the traffic stays the same.
const MEMORY: f64 = 0.9;
const COUNTER: &str = "message_sizes";

/// How the loop computes cutoffs, and how readily it changes them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WatchOptions {
    /// How many levels are in use.
    pub priorities: u8,
    /// How much of a message the hosts send without a grant.
    pub unsched_bytes: u32,
    /// How many new messages a destination needs before they are looked at.
    pub min_messages: u64,
    /// The least share of messages or of unscheduled bytes that a push must move to another level.
    pub min_gain: f64,
    /// How the cutoffs are computed.
    pub rule: Rule,
    /// Reads the whole histogram counter once in each step, in place of each destination's 464 cells one by one.
    ///
    /// Stratum needs this: for every cell that is asked for by its index, it fetches all 131,072 from the chip.
    pub reads_whole_counter: bool,
}

impl WatchOptions {
    /// Looks at 200 messages or more, and pushes for a gain of five points.
    pub fn new(priorities: u8, unsched_bytes: u32) -> Self {
        Self {
            priorities,
            unsched_bytes,
            min_messages: 200,
            min_gain: 0.05,
            rule: Rule::Paper,
            reads_whole_counter: false,
        }
    }
}

/// What the loop made of one destination's changed traffic.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// `None` for the hosts that have no histogram of their own.
    pub destination: Option<IpAddr>,
    /// How many new messages there were.
    pub messages: u64,
    /// The cutoffs that suit them.
    pub plan: Plan,
    /// The largest change, at any level, in its share of messages or of unscheduled bytes.
    pub gain: f64,
    /// Whether that was enough.
    pub pushed: bool,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { messages, plan, gain, .. } = self;
        let destination = self.destination.map_or("all hosts".into(), |address| address.to_string());
        write!(f, "{destination}: {messages} messages of new sizes (mean {:.0} bytes); ", plan.mean_bytes)?;
        if self.pushed {
            write!(f, "pushed {:?}, which moves a level's share by {:.0} points", plan.cutoffs.0, gain * 100.0)
        } else {
            write!(
                f,
                "kept the cutoffs, as new ones would move no level's share by more than {:.0} points",
                gain * 100.0
            )
        }
    }
}

/// What is known of one destination's sizes. Each list has a count for each bucket.
#[derive(Clone, Default)]
struct Evidence {
    /// The switch's counts when they were last taken in.
    taken: Option<Vec<u64>>,
    /// The messages since the traffic last changed, the older ones fading.
    window: Vec<f64>,
    /// The window when the cutoffs were last decided on.
    basis: Vec<f64>,
}

/// Whether two samples cannot be of one distribution: a two-proportion test at every bucket's edge.
fn differ(a: &[f64], b: &[f64]) -> bool {
    let (n, m) = (a.iter().sum::<f64>(), b.iter().sum::<f64>());
    let (mut below_a, mut below_b) = (0.0, 0.0);
    let splits = |(a, b): (&f64, &f64)| {
        (below_a, below_b) = (below_a + a, below_b + b);
        let pooled = (below_a + below_b) / (n + m);
        let error = (pooled * (1.0 - pooled) * (1.0 / n + 1.0 / m)).sqrt();
        pooled.min(1.0 - pooled) * n.min(m) >= MIN_EXPECTED && (below_a / n - below_b / m).abs() > SIGNIFICANT * error
    };
    n == 0.0 || m == 0.0 || a.iter().zip(b).any(splits)
}

impl Evidence {
    /// Takes in the switch's counts, and returns how many messages are new if they are enough.
    fn update(&mut self, counts: Vec<u64>, min_messages: u64) -> Option<u64> {
        // The first look, or counts that were reset, say nothing of how old their messages are.
        let fresh = self
            .taken
            .as_ref()
            .and_then(|taken| counts.iter().zip(taken).map(|(now, then)| now.checked_sub(*then)).collect());
        let Some(fresh): Option<Vec<u64>> = fresh else {
            self.taken = Some(counts);
            return None;
        };
        let messages = Some(fresh.iter().fold(0u64, |sum, count| sum.saturating_add(*count)))
            .filter(|messages| *messages >= min_messages.max(1))?;
        let fresh: Vec<_> = fresh.into_iter().map(|count| count as f64).collect();
        self.taken = Some(counts);
        self.window = if differ(&self.window, &fresh) {
            fresh
        } else {
            self.window.iter().zip(fresh).map(|(old, new)| MEMORY * old + new).collect()
        };
        Some(messages)
    }
}

/// The largest difference between the shares that two plans give to any level.
fn gain(sizes: &Distribution, old: Cutoffs, new: &Plan) -> f64 {
    let old = Plan::evaluate(sizes, old, new.unsched_bytes);
    let shares = |plan: &Plan, level| {
        plan.levels.iter().find(|share| share.level == level).map_or([0.0; 2], |s| [s.byte_share, s.message_share])
    };
    let pairs = Level::all().flat_map(|level| shares(&old, level).into_iter().zip(shares(new, level)));
    pairs.map(|(old, new)| (old - new).abs()).fold(0.0, f64::max)
}

/// The closed loop for one switch. It has no clock: call [`step`](Self::step) once an interval.
///
/// It outlives a connection, so it can put its cutoffs back on a switch that has restarted.
pub struct Watcher {
    options: WatchOptions,
    policy: Option<Policy>,
    evidence: BTreeMap<Option<IpAddr>, Evidence>,
}

impl Watcher {
    /// A loop that has seen nothing yet.
    pub fn new(options: WatchOptions) -> Self {
        Self { options, policy: None, evidence: BTreeMap::new() }
    }

    /// The cutoffs in force, as of the last step.
    pub fn policy(&self) -> Option<&Policy> {
        self.policy.as_ref()
    }

    /// Starts on a new connection. A switch that has no cutoffs gets back those that it last had.
    pub fn resume<T: Target>(&mut self, controller: &mut Controller<T>) -> Result<(), Error> {
        let actual = controller.policy()?;
        match &self.policy {
            Some(remembered) if actual == Policy::default() => drop(controller.push(remembered)?),
            Some(remembered) if actual == *remembered => {}
            // Another controller has had the switch, so earlier decisions no longer stand.
            _ => (self.policy, self.evidence) = (Some(actual), BTreeMap::new()),
        }
        self.evidence.values_mut().for_each(|evidence| evidence.taken = None);
        self.step(controller).map(drop)
    }

    /// Reads the histograms, and pushes the cutoffs that have become worth it, all at one stroke.
    pub fn step<T: Target>(&mut self, controller: &mut Controller<T>) -> Result<Vec<Decision>, Error> {
        let mut policy = self.policy.clone().map_or_else(|| controller.policy(), Ok)?;
        let own = controller.destinations()?.into_iter().filter(|(_, (id, is_last_hop))| *id != 0 && *is_last_hop);
        let mut decisions = Vec::new();
        let mut cells =
            if self.options.reads_whole_counter { controller.counter(COUNTER, None)? } else { BTreeMap::new() };
        for (destination, id) in own.map(|(address, (id, _))| (Some(address), id)).chain([(None, 0)]) {
            let first = u32::from(id) * STRIDE;
            if !self.options.reads_whole_counter {
                cells = controller.counter(COUNTER, Some((first..first + BUCKETS).collect()))?;
            }
            let counts = (first..first + BUCKETS).map(|cell| cells.get(&cell).map_or(0, |(packets, _)| *packets));
            let evidence = self.evidence.entry(destination).or_default();
            let messages = evidence.update(counts.collect(), self.options.min_messages);
            let changed = messages.filter(|_| differ(&evidence.basis, &evidence.window));
            let Some((messages, sizes)) = changed.zip(histogram::distribution(&evidence.window)) else { continue };

            let plan = self.options.rule.plan(&sizes, self.options.priorities, self.options.unsched_bytes);
            let gain = policy.cutoffs_for(destination).map_or(1.0, |old| gain(&sizes, old, &plan));
            let pushed = gain >= self.options.min_gain;
            match destination {
                Some(address) if pushed => drop(policy.destinations.insert(address, plan.cutoffs)),
                None if pushed => policy.default = Some(plan.cutoffs),
                _ => {}
            }
            decisions.push(Decision { destination, messages, plan, gain, pushed });
        }
        // Cutoffs that suit the traffic still miss the senders that leave `incoming` zero, until they have this limit.
        let limit = controller.has_unscheduled_limit().then_some(self.options.unsched_bytes);
        let has_cutoffs = policy.default.is_some() || !policy.destinations.is_empty();
        if decisions.iter().any(|decision| decision.pushed) || (has_cutoffs && policy.unsched_bytes != limit) {
            policy.unsched_bytes = limit;
            controller.push(&policy)?;
        }
        // Only now, so that a decision whose push failed is made again.
        for decision in &decisions {
            self.evidence
                .entry(decision.destination)
                .and_modify(|evidence| evidence.basis.clone_from(&evidence.window));
        }
        self.policy = Some(policy);
        Ok(decisions)
    }
}
