//! `homafab stf`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use homafab_switch::stf;

use crate::failure::{Failure, Outcome};
use crate::output;

const COMPILER: &str = "p4c-bm2-ss";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab stf p4c/testdata/p4_16_samples")]
pub(crate) struct Args {
    /// A folder of NAME.stf scripts, each beside its NAME.json or else its NAME.p4, which p4c then compiles
    folder: PathBuf,
    /// Runs only the scripts whose names end so
    #[arg(long, value_name = "TEXT", default_value = ".stf", allow_hyphen_values = true)]
    suffix: String,
}

/// The script's program, or why it has none that v1model's compiler takes.
fn program(script: &Path) -> Outcome<Result<Vec<u8>, String>> {
    if let Ok(json) = fs::read(script.with_extension("json")) {
        return Ok(Ok(json));
    }
    let json = tempfile::NamedTempFile::new()?;
    let source = std::path::absolute(script.with_extension("p4"))?;
    let compiled =
        Command::new(COMPILER).arg(source).args(["--emit-externs", "-o"]).arg(json.path()).output().map_err(
            |error| Failure::failed(format!("cannot run {COMPILER} ({error}): install p4lang's p4lang-p4c package")),
        )?;
    let log = String::from_utf8_lossy(&compiled.stderr);
    let cause = log.lines().find(|line| line.contains("error")).unwrap_or("it does not compile");
    Ok(if compiled.status.success() { Ok(fs::read(json.path())?) } else { Err(cause.into()) })
}

pub(crate) fn run(args: &Args) -> Outcome {
    let unreadable = |error| Failure::bad_input(format!("{}: {error}", args.folder.display()));
    let entries = fs::read_dir(&args.folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(unreadable)?;
    let mut scripts: Vec<_> = entries.iter().map(fs::DirEntry::path).collect();
    scripts.retain(|path| path.extension() == Some("stf".as_ref()) && path.to_string_lossy().ends_with(&args.suffix));
    scripts.sort();
    if scripts.is_empty() {
        return Err(Failure::bad_input(format!("{} has no file that ends in {}", args.folder.display(), args.suffix)));
    }
    let [mut passed, mut refused, mut failed, mut skipped] = [0; 4];
    for script in scripts {
        let text = String::from_utf8_lossy(&fs::read(&script)?).into_owned();
        let (count, verdict) = match program(&script)?.map(|json| stf::run(&json, &text)) {
            Ok(stf::Outcome::Passed) => (&mut passed, "passed".into()),
            Ok(stf::Outcome::Refused(why)) => (&mut refused, format!("refused: {why}")),
            Ok(stf::Outcome::Failed(why)) => (&mut failed, format!("FAILED: {why}")),
            Err(why) => (&mut skipped, format!("skipped: {why}")),
        };
        *count += 1;
        output::line(format_args!("{}: {verdict}", script.file_stem().unwrap_or_default().display()))?;
    }
    output::line(format_args!("{passed} passed, {refused} refused at load, {failed} failed, {skipped} skipped"))?;
    match (failed, passed + refused) {
        (0, 1..) => Ok(()),
        (0, 0) => Err(Failure::failed("no script could be run")),
        _ => Err(Failure::failed(format!("{failed} scripts failed"))),
    }
}
