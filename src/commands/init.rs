//! `homafab init`

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::run::ready;
use crate::failure::{Failure, Outcome};
use crate::output;

const TEMPLATE: &str = include_str!("init.yaml");

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab init cluster.yaml\n  homafab init mine.yaml --from ai-cluster")]
pub(crate) struct Args {
    /// The file to write. It must not exist yet
    #[arg(default_value = "experiment.yaml")]
    file: PathBuf,
    /// Copy this ready experiment. `homafab run --list` describes them
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
}

/// Writes all of a new file, or none of it.
fn create(path: &Path, text: &str) -> std::io::Result<()> {
    let written = std::fs::File::create_new(path)?.write_all(text.as_bytes());
    if written.is_err() {
        let _ = std::fs::remove_file(path);
    }
    written
}

pub(crate) fn run(Args { file, from }: &Args) -> Outcome {
    let text = match from {
        None => TEMPLATE,
        Some(name) => ready::named(name.as_ref()).ok_or_else(|| {
            Failure::bad_input(format!("there is no ready experiment {name:?}: see `homafab run --list`"))
        })?,
    };
    let shown = file.display();
    create(file, text).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Failure::bad_input(format!("{shown} exists already: name another file")),
        _ => Failure::failed(format!("cannot write {shown}: {error}")),
    })?;
    Ok(output::line(format_args!("Wrote {shown}. Edit it, and then give it to `homafab run`."))?)
}
