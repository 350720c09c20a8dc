//! `homafab cutoffs compute --optimize`

use std::path::PathBuf;

use homafab_controller::Distribution;
use homafab_lab::{Error, Tuned, Tuning};
use indicatif::{ProgressBar, ProgressStyle};

use super::RuleArgs;
use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[group(id = "optimization")]
pub(super) struct Args {
    /// Searches for better cutoffs by simulation, which takes minutes, and checks them on fresh seeds
    #[arg(long, conflicts_with = "rule")]
    optimize: bool,
    /// The network to simulate: a file with our `topology` key [default: 16 hosts on one switch at 10Gbit]
    #[arg(long, value_name = "FILE", requires = "optimize")]
    topology: Option<PathBuf>,
    /// The share of each host's link that the messages fill
    #[arg(long, value_name = "SHARE", default_value_t = 0.8, requires = "optimize", value_parser = load)]
    load: f64,
    /// About how many data packets each simulation has
    #[arg(long, value_name = "N", default_value_t = 300_000, requires = "optimize")]
    #[arg(value_parser = clap::value_parser!(u64).range(100..=1_000_000_000))]
    trial_packets: u64,
}

fn load(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|load| (0.01..=1.0).contains(load)).ok_or("it must be from 0.01 to 1")
}

impl Args {
    /// `None` unless it was asked for.
    pub(super) fn tune(&self, sizes: &Distribution, rule: &RuleArgs) -> Outcome<Option<Tuned>> {
        if !self.optimize {
            return Ok(None);
        }
        let RuleArgs { priorities, unsched_bytes, .. } = *rule;
        let (topology, load, packets) = (self.topology.as_deref(), self.load, self.trial_packets);
        let style = ProgressStyle::with_template("{spinner} {pos} of up to 40 simulations, {elapsed}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        let tuned = Tuning { sizes, topology, load, priorities, unsched_bytes, packets }.search(&|| bar.inc(1));
        bar.finish_and_clear();
        let tuned = tuned.map_err(|error| match error {
            Error::Unsuited(_) => Failure::bad_input(error),
            _ => Failure::failed(error),
        })?;
        if tuned.is_noisy {
            crate::output::note(format_args!(
                "each simulation measured only {} messages: raise --trial-packets",
                tuned.messages
            ));
        }
        Ok(Some(tuned))
    }
}

pub(super) fn describe(tuned: &Tuned) -> String {
    let (tried, seeds) = (tuned.candidates, tuned.fresh_seeds.len());
    if tuned.is_improved {
        let gain = 100.0 * tuned.gain;
        format!(
            "The best of {tried} tried: on {seeds} fresh seeds, simulated P99 slowdowns are {gain:.1}% below the paper's rule's."
        )
    } else {
        format!(
            "These are the paper's rule's: the best of {tried} tried did not beat it on all of {seeds} fresh seeds."
        )
    }
}
