//! `homafab report`

use std::path::{Path, PathBuf};

use homafab_lab::{Comparison, Folder};

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab report results/incast-1 results/incast-2")]
pub(crate) struct Args {
    /// Folders that `homafab run` wrote. Those that differ only in their seeds are averaged
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// A new or empty folder for the comparison [default: results/comparison-N]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Prints the comparison even if it cannot be written.
pub(super) fn publish(comparison: &Comparison, folder: &Folder) -> Outcome {
    let written = folder.write_comparison(comparison).map_err(Failure::failed);
    let printed = output::results(&comparison.headline(), comparison.tables(), &comparison.warnings());
    written?;
    printed?;
    Ok(output::line(format_args!("Wrote summary.csv and report.html to {}", folder.path().display()))?)
}

pub(crate) fn run(args: &Args) -> Outcome {
    let mut comparison = Comparison::default();
    for path in &args.folders {
        let is_unique = |name: &_| args.folders.iter().filter(|other| other.file_name() == Some(*name)).count() == 1;
        let name = path.file_name().filter(is_unique).unwrap_or(path.as_os_str());
        comparison.add_folder(&name.to_string_lossy(), path).map_err(Failure::bad_input)?;
        let missing = Folder::points_without_results(path).map_err(Failure::bad_input)?;
        if let Some(first) = missing.first() {
            output::note(format_args!(
                "the sweep in {} is unfinished: {} of its experiments have no results, such as {}",
                path.display(),
                missing.len(),
                first.folder()
            ));
        }
    }
    let folder =
        args.out.as_deref().map_or_else(|| Folder::numbered(Path::new("results"), "comparison"), Folder::claim);
    publish(&comparison, &folder.map_err(Failure::bad_input)?)
}
