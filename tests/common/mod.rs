//! What the tests of the `homafab` binary share.

#![allow(dead_code, unused_imports, unused_macros, reason = "each test program uses a part")]

pub(crate) mod machine;
pub(crate) mod race;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Makes trials of functions. They are reported as ignored unless `$can_run`, which [`machine::has`] gives.
///
/// A function that is left off the list is dead code, which fails the lint.
macro_rules! trials {
    ($can_run:expr; $($test:path),+ $(,)?) => {
        [$(libtest_mimic::Trial::test(stringify!($test), || {
            // A thread of its own, so that a namespace which the test enters ends with it.
            std::thread::spawn($test).join().map_err(|_| "panicked".into())
        })
        .with_ignored_flag(!$can_run)),+]
    };
}
pub(crate) use trials;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_homafab");

pub(crate) fn homafab(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split_whitespace());
    command
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn succeeded(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.out
    }

    #[track_caller]
    pub(crate) fn failed(&self, status: i32, cause: &str) {
        assert!(self.status == Some(status) && self.err.contains(cause), "expected {cause:?}: {self:?}");
    }
}

pub(crate) fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Finished { status: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

/// A process that is killed when the test ends.
pub(crate) struct Daemon {
    pub child: Child,
    log: std::sync::mpsc::Receiver<String>,
}

impl Daemon {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, log)) = (BufReader::new(child.stderr.take().unwrap()).lines(), std::sync::mpsc::channel());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { child, log }
    }

    /// Waits for a line of standard error that has this text.
    #[track_caller]
    pub(crate) fn wait_for(&self, text: &str) -> String {
        let mut seen = Vec::new();
        while let Ok(line) = self.log.recv_timeout(std::time::Duration::from_secs(60)) {
            if line.contains(text) {
                return line;
            }
            seen.push(line);
        }
        panic!("no {text:?} in {seen:#?}");
    }

    /// Sends a signal, and returns standard output once the process has ended.
    pub(crate) fn stop(&mut self, signal: Signal) -> String {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        let out = std::io::read_to_string(self.child.stdout.take().unwrap()).unwrap();
        self.child.wait().unwrap();
        out
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
