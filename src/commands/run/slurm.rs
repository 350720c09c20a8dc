//! `--slurm`: submits a sweep's missing shards as a job array, and its report as a job that waits for them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Outcome};
use crate::output;

/// The folder, inside the sweep's, for the scripts, the jobs' output and `RECORD`.
const FOLDER: &str = "slurm";
const RECORD: &str = "jobs.json";
// Paths and names reach the scripts as arguments, so the shell never parses them.
const SHARD_SCRIPT: &str = r#"#!/bin/sh
# Arguments: the working directory, the number of shards, and the command.
cd "$1" || exit
shards=$2
shift 2
exec "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards"
"#;
const REPORT_SCRIPT: &str = "#!/bin/sh\nexec \"$@\"\n";

/// A job, as `sbatch --parsable` names it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Job {
    id: u64,
    /// Set if the user has chosen one with `--clusters`.
    cluster: Option<String>,
}

/// The job arrays that may still be working in a folder.
#[derive(Default, Deserialize, Serialize)]
struct Record {
    /// The checksum of the sweep that they were given, and its number of shards.
    setup: String,
    shards: usize,
    arrays: Vec<Job>,
}

/// What Slurm still has of a folder's earlier submissions.
pub(super) struct Queue {
    record: Record,
    /// The shards that wait or run.
    shards: BTreeSet<usize>,
}

impl Queue {
    /// Fails if those are not of the sweep with this checksum, in this many shards.
    pub(super) fn read(folder: &Path, setup: &str, shards: usize) -> Outcome<Self> {
        let path = folder.join(FOLDER).join(RECORD);
        let earlier: Record = match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Record::default(),
            read => read.map_err(|error| cannot("read", &path, &error))?,
        };
        let mut queue = Self { record: Record { setup: setup.into(), shards, arrays: Vec::new() }, shards: [].into() };
        for array in earlier.arrays {
            let queued = queued_shards(&array)?;
            if queued.is_empty() {
                continue;
            }
            if earlier.setup != setup || earlier.shards != shards {
                return Err(Failure::bad_input(format!(
                    "job {0} is still at work in {1}, with another sweep or number of shards: wait, or `scancel {0}`",
                    array.id,
                    folder.display()
                )));
            }
            queue.shards.extend(queued);
            queue.record.arrays.push(array);
        }
        Ok(queue)
    }
}

/// What to submit.
pub(super) struct Submission<'a> {
    pub folder: &'a Path,
    /// The shards that have yet to finish.
    pub missing: BTreeSet<usize>,
    /// The arguments that make `homafab` run the whole sweep into the folder.
    pub arguments: Vec<OsString>,
    pub cpus_per_task: u16,
    /// The user's options for `sbatch`.
    pub options: &'a [OsString],
}

/// The arguments of this process, without `--slurm` and these `options` for `sbatch`. Refuses any that would replace ours.
pub(super) fn own_arguments(options: &[OsString]) -> Outcome<Vec<OsString>> {
    for option in options.iter().map(|option| option.to_string_lossy()) {
        if option.starts_with("-a") || matches!(option.split('=').next(), Some("--array" | "--wrap")) {
            return Err(Failure::bad_input(format!(
                "{option} cannot go to sbatch, since --slurm makes the job array: for N tasks, write --slurm=N"
            )));
        }
    }
    let mut all = std::env::args_os().skip(1);
    let mut own = Vec::from_iter(all.by_ref().take_while(|argument| argument != "--"));
    if Vec::from_iter(all) != options {
        return Err(Failure::bad_input("write `homafab run EXPERIMENT --slurm[=N] --out DIR [-- SBATCH_OPTIONS]`"));
    }
    own.retain(|argument| argument.to_string_lossy().split('=').next() != Some("--slurm"));
    Ok(own)
}

/// Runs one of Slurm's commands, whose errors go straight to the user. Returns its output, and whether it succeeded.
fn call(command: &mut Command) -> Outcome<(String, bool)> {
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().map_err(|error| {
        Failure::failed(format!("cannot run {}, which --slurm needs: {error}", command.get_program().display()))
    })?;
    Ok((String::from_utf8_lossy(&output.stdout).into(), output.status.success()))
}

/// The shards of an array that wait or run.
fn queued_shards(array: &Job) -> Outcome<Vec<usize>> {
    let mut squeue = Command::new("squeue");
    // `--jobs` would fail for a job that Slurm has forgotten. A user's SQUEUE_* variables could hide some of ours.
    squeue.args(["--me", "--all", "--array", "--noheader", "--format=%F %K"]);
    squeue.arg("--states=PENDING,CONFIGURING,RUNNING,SUSPENDED");
    squeue.args(array.cluster.iter().map(|cluster| format!("--clusters={cluster}")));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SQUEUE_")) {
        squeue.env_remove(name);
    }
    let (listing, true) = call(&mut squeue)? else {
        return Err(Failure::failed(format!("squeue failed, so job {} may still be running this sweep", array.id)));
    };
    let prefix = format!("{} ", array.id);
    Ok(listing.lines().filter_map(|line| line.trim().strip_prefix(&prefix)?.parse().ok()).collect())
}

/// Numbers as Slurm writes them: `1-3,7`.
fn ranges(numbers: &BTreeSet<usize>) -> String {
    let numbers = Vec::from_iter(numbers.iter().copied());
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}

fn parse_job(printed: &str) -> Option<Job> {
    // A site's wrapper may print lines of its own.
    printed.lines().rev().find_map(|line| {
        let mut fields = line.trim().split(';');
        Some(Job { id: fields.next()?.parse().ok()?, cluster: fields.next().map(String::from) })
    })
}

/// The folder for Slurm's files. Its path is absolute, since a job may start anywhere.
struct Files(PathBuf);

impl Files {
    fn make(sweep: &Path) -> Outcome<Self> {
        let path = std::path::absolute(sweep)?.join(FOLDER);
        if path.to_str().is_none_or(|text| text.contains('\\')) {
            let cause = "Slurm needs a path in UTF-8 with no backslash";
            return Err(Failure::bad_input(format!("{cause}, and not {}: name another with --out", path.display())));
        }
        fs::create_dir_all(&path).map_err(|error| cannot("write", &path, &error))?;
        Ok(Self(path))
    }

    fn write(&self, name: &str, text: &str) -> Outcome<PathBuf> {
        let (path, partial) = (self.0.join(name), self.0.join(format!("{name}.partial")));
        let written = fs::write(&partial, text).and_then(|()| fs::rename(&partial, &path));
        written.map_err(|error| cannot("write", &path, &error))?;
        Ok(path)
    }

    /// The option that sends a job's output here. In `pattern`, Slurm replaces `%A` and the like.
    fn output_option(&self, pattern: &str) -> String {
        format!("--output={}/{pattern}", self.0.to_string_lossy().replace('%', "%%"))
    }
}

fn cannot(verb: &str, path: &Path, error: &io::Error) -> Failure {
    Failure::failed(format!("cannot {verb} {}: {error}", path.display()))
}

impl Submission<'_> {
    /// The last of an option's values counts, so the user's replace the `defaults`, and not what is `fixed`.
    fn sbatch(&self, defaults: &[String], fixed: Option<String>, script: &Path, arguments: &[&OsStr]) -> Outcome<Job> {
        let mut sbatch = Command::new("sbatch");
        sbatch.args(defaults).args(self.options).arg("--parsable").args(fixed).arg(script).args(arguments);
        // With `--wait` its status is the job's, and a job that has failed was submitted all the same.
        parse_job(&call(&mut sbatch)?.0).ok_or_else(|| Failure::failed("sbatch did not submit the job"))
    }

    fn submit_array(&self, files: &Files, shards: &BTreeSet<usize>, count: usize) -> Outcome<Job> {
        let defaults = [
            "--job-name=homafab".into(),
            format!("--cpus-per-task={}", self.cpus_per_task),
            files.output_option("shard-%a.%A.out"),
        ];
        let (here, count, program) = (std::env::current_dir()?, count.to_string(), std::env::current_exe()?);
        let mut arguments = vec![here.as_os_str(), count.as_ref(), program.as_os_str()];
        arguments.extend(self.arguments.iter().map(OsString::as_os_str));
        let script = files.write("shard.sh", SHARD_SCRIPT)?;
        self.sbatch(&defaults, Some(format!("--array={}", ranges(shards))), &script, &arguments)
    }

    /// It runs however the arrays end, since it is what lists the experiments that are missing.
    fn submit_report(&self, files: &Files, arrays: &[Job]) -> Outcome<Job> {
        let defaults = ["--job-name=homafab-report".into(), files.output_option("report.%j.out")];
        let ids = String::from_iter(arrays.iter().map(|array| format!(":{}", array.id)));
        let (program, folder) = (std::env::current_exe()?, std::path::absolute(self.folder)?);
        let arguments = [program.as_os_str(), "report".as_ref(), folder.as_os_str()];
        let script = files.write("report.sh", REPORT_SCRIPT)?;
        self.sbatch(&defaults, Some(format!("--dependency=afterany{ids}")), &script, &arguments)
    }

    pub(super) fn submit(&self, queue: Queue) -> Outcome {
        let (files, mut record, mut submitted) = (Files::make(self.folder)?, queue.record, String::new());
        let (shards, count) = (&self.missing - &queue.shards, record.shards);
        if !queue.shards.is_empty() {
            output::note(format_args!("shards {} of {count} are in the queue already", ranges(&queue.shards)));
        }
        if !shards.is_empty() {
            let array = self.submit_array(&files, &shards, count)?;
            submitted = format!("Submitted shards {} of {count} as job {}\n", ranges(&shards), array.id);
            record.arrays.push(array);
            files.write(RECORD, &serde_json::to_string_pretty(&record).map_err(Failure::failed)?)?;
        }
        // Nothing is printed between the two jobs, where a closed pipe would end the command.
        let (report, folder) = (self.submit_report(&files, &record.arrays), self.folder.display());
        let Ok(Job { id, .. }) = report else {
            return Err(Failure::failed(format!(
                "{submitted}The report was not submitted: run `homafab report {folder}` when the shards have ended"
            )));
        };
        Ok(output::line(format_args!(
            "{submitted}Job {id} will then write summary.csv and report.html to {folder}. The jobs' output goes to {}",
            self.folder.join(FOLDER).display()
        ))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_make_a_range() {
        assert_eq!(ranges(&[1, 2, 3, 7, 9, 10].into()), "1-3,7,9-10");
    }

    #[test]
    fn a_job_may_have_a_cluster_and_follow_other_lines() {
        assert_eq!(parse_job("Welcome\n42;north\n"), Some(Job { id: 42, cluster: Some("north".into()) }));
        assert_eq!(parse_job("42\n"), Some(Job { id: 42, cluster: None }));
        assert_eq!(parse_job(""), None);
    }
}
