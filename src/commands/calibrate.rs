//! `homafab calibrate`

use std::io::Write;
use std::path::{Path, PathBuf};

use homafab_lab::{BackendKind, Calibration, Calibrator, Opening, Registry, Switches};

use crate::failure::{Failure, Outcome};
use crate::output;

/// The largest error, on the calibration's own workloads, that passes without a warning.
const TOLERANCE: f64 = 0.25;
const PREAMBLE: &str = "\
# What each transport costs a host, as `homafab calibrate` measured it. In an experiment: `host_model: THIS_FILE`.
transports:
";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab calibrate --transports homa,tcp,uet --out costs.yaml")]
pub(crate) struct Args {
    /// The transports to measure, with commas between them
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "homa,tcp")]
    transports: Vec<String>,
    /// How often each workload runs. The median counts, so more repeats suit a noisier machine
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// A new file for the costs, which an experiment names as its `host_model`
    #[arg(long, value_name = "FILE", default_value = "host-model.yaml")]
    out: PathBuf,
}

fn print(transport: &str, calibration: &Calibration) -> Outcome {
    let (mut rows, mut worst) = (Vec::new(), 0.0_f64);
    for agreement in &calibration.agreements {
        let (live, simulated) = (agreement.live, agreement.simulated);
        let (goodput, latency) = (simulated.goodput_bps / live.goodput_bps, simulated.p50_us / live.p50_us);
        worst = worst.max((goodput - 1.0).abs()).max((latency - 1.0).abs());
        rows.push(vec![
            agreement.workload.into(),
            format!("{:.1}", live.goodput_bps / 1e6),
            format!("{goodput:.2}"),
            format!("{:.1} us", live.p50_us),
            format!("{latency:.2}"),
        ]);
    }
    output::line(format_args!("{transport}: {calibration}\n"))?;
    output::table(&["workload", "live Mbit/s", "simulated / live", "live P50", "simulated / live"], 1, rows)?;
    if worst > TOLERANCE {
        output::note(format_args!(
            "the costs of {transport} miss its own measurements by up to {:.0}%: calibrate again with two idle cores",
            worst * 100.0
        ));
    }
    Ok(output::line("")?)
}

pub(crate) fn run(args: &Args, registry: &Registry) -> Outcome {
    let mut calibrators = Vec::new();
    for (index, name) in args.transports.iter().enumerate() {
        if args.transports[..index].contains(name) {
            return Err(Failure::bad_input(format!("{name} is listed twice")));
        }
        calibrators.push((name, Calibrator::new(registry, name).map_err(Failure::bad_input)?));
    }
    let path = args.out.display();
    if args.out.exists() {
        return Err(Failure::bad_input(format!("{path} exists: name another file with --out, or remove it")));
    }
    let folder = args.out.parent().unwrap_or(Path::new("."));
    // Finds out now, and not after the measurements, whether a file can be made there.
    tempfile::NamedTempFile::new_in(folder)
        .map_err(|error| Failure::bad_input(format!("cannot write {path}: {}", error.kind())))?;

    let netns = registry.factory(BackendKind::Netns).and_then(|netns| netns.open(Opening::new(Switches::default())));
    let (netns, mut text) = (netns.map_err(Failure::failed)?, PREAMBLE.to_owned());
    let mut calibrations = Vec::new();
    for (name, calibrator) in calibrators {
        output::log(format_args!("measuring {name}"));
        let calibration = calibrator.calibrate(&*netns, args.repeats);
        let calibration = calibration.map_err(|error| Failure::failed(format!("cannot calibrate {name}: {error}")))?;
        text += &format!("  {name}: {calibration}\n");
        calibrations.push((name, calibration));
    }
    // The costs are printed even if they cannot be written, and written even if they cannot be printed.
    let written = std::fs::File::create_new(&args.out).and_then(|mut file| file.write_all(text.as_bytes()));
    let printed = calibrations.iter().try_for_each(|(name, calibration)| print(name, calibration));
    written.map_err(|error| Failure::failed(format!("cannot write {path}: {error}")))?;
    printed?;
    Ok(output::line(format_args!("Wrote {path}. To use it, add `host_model: {path}` to a simulated experiment"))?)
}
