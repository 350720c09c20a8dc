//! `homafab report`

use std::path::{Path, PathBuf};

use homafab_lab::{Comparison, Folder, Label, Results};

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab report results/incast-1 results/incast-2")]
pub(crate) struct Args {
    /// Folders that `homafab run` wrote. Those that differ only in their seeds are averaged
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// A new or empty folder for the comparison [default: results/comparison-N, or a sharded sweep's own]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Prints the comparison even if it cannot be written.
pub(super) fn publish(comparison: &Comparison, folder: &Folder) -> Outcome {
    let written = folder.write_comparison(comparison).map_err(Failure::failed);
    let printed =
        output::results(&comparison.headline(), &comparison.answer(), comparison.tables(), &comparison.legend());
    written?;
    printed?;
    Ok(output::line(format_args!("Wrote summary.csv and report.html to {}", folder.path().display()))?)
}

/// Names each experiment of a sweep that has yet to finish.
fn missing_from(path: &Path) -> Outcome<Vec<String>> {
    let describe = |(label, results): (Label, Option<Results>)| match results {
        None => label.folder(),
        Some(results) => {
            let transports = Vec::from_iter(results.unfinished().iter().map(ToString::to_string));
            format!("{} (lacks {})", label.folder(), transports.join(", "))
        }
    };
    Ok(Folder::unfinished_points(path).map_err(Failure::bad_input)?.into_iter().map(describe).collect())
}

/// Writes the summary that shards leave out, as one whole run would have. Fails if any experiment is missing from it.
pub(super) fn finish_sweep(path: &Path, out: Option<&Path>) -> Outcome {
    // Shards may still be at work, so the list comes first: all that it does not name is then in the summary.
    let (missing, mut comparison) = (missing_from(path)?, Comparison::default());
    let published = comparison.add_folder("", path).map_err(Failure::bad_input).and_then(|()| {
        let folder = out.filter(|out| *out != path).map_or_else(|| Folder::share(path), Folder::claim);
        publish(&comparison, &folder.map_err(Failure::bad_input)?)
    });
    if missing.is_empty() {
        return published;
    }
    if let Err(Failure::BadInput(cause) | Failure::Failed(cause)) = published
        && !comparison.groups.is_empty()
    {
        output::log(format_args!("error: {cause}"));
    }
    Err(Failure::failed(format!(
        "the sweep in {} lacks {} of its experiments:\n  {}\nRun its shards again, or submit it again. Only these will run.",
        path.display(),
        missing.len(),
        missing.join("\n  ")
    )))
}

pub(crate) fn run(args: &Args) -> Outcome {
    if let [path] = &args.folders[..]
        && Folder::sharded_setup(path).map_err(Failure::bad_input)?.is_some()
    {
        return finish_sweep(path, args.out.as_deref());
    }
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
