//! Starts an agent through the system's OpenSSH client, and first copies this program to a machine that lacks it.
//!
//! `ssh` hands its command to the user's login shell, which may be any shell. So no text of the inventory is ever a part
//! of that command: the machine's name is one argument of `ssh`, and a binary's path goes over standard input.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::process::Command;

use sha2::{Digest, Sha256};

use super::inventory::Machine;

/// It stays readable even if the file is replaced while we run.
const THIS_PROGRAM: &str = "/proc/self/exe";

/// These override the user's configuration. All else, such as users, keys and jump hosts, comes from there.
const OPTIONS: [&str; 11] = [
    "StrictHostKeyChecking=yes",
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    // A master that we started could outlive the run.
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "RequestTTY=no",
    "RemoteCommand=none",
];

/// The script's first words. Anything before them comes from the login shell's start-up files.
const IS_READY: &str = "homafab-is-ready";
const NEEDS_COPY: &str = "homafab-needs-a-copy-for ";
const MAX_PREAMBLE: u64 = 1 << 20;

/// This program's file.
#[derive(Clone)]
pub(super) struct Binary {
    /// The start of its SHA-256, which names its copies.
    digest: String,
    length: usize,
}

impl Binary {
    pub(super) fn read() -> io::Result<Self> {
        let bytes = std::fs::read(THIS_PROGRAM)?;
        let digest = Sha256::digest(&bytes)[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { digest, length: bytes.len() })
    }

    /// One line for `sh`, with no `'` or `!`, so that every login shell passes it on unchanged.
    fn script(&self, machine: &Machine) -> String {
        let Self { digest, length } = self;
        let find = match machine.binary {
            Some(_) => format!("echo; echo {IS_READY}; IFS= read -r file"),
            // Machines may share a home folder, so a copy gets its name only when it is whole.
            None => format!(
                "folder=\"${{XDG_CACHE_HOME:-$HOME/.cache}}/homafab\"; file=\"$folder/{digest}\"; echo; \
                 if test -x \"$file\"; then echo {IS_READY}; else \
                 mkdir -p \"$folder\" && part=$(mktemp \"$file.XXXXXX\") || exit; \
                 trap \"\" PIPE; echo {NEEDS_COPY}$(uname -sm); \
                 head -c {length} >\"$part\" && test $(wc -c <\"$part\") -eq {length} && chmod 700 \"$part\" && \
                 mv \"$part\" \"$file\" || {{ rm -f \"$part\"; exit 1; }}; fi"
            ),
        };
        format!("{find}; exec {}\"$file\" agent", if machine.uses_sudo { "sudo -n -- " } else { "" })
    }

    pub(super) fn command(&self, machine: &Machine, config: Option<&Path>) -> Command {
        let mut command = Command::new("ssh");
        if let Some(config) = config {
            command.arg("-F").arg(config);
        }
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["--", &machine.destination, &format!("exec sh -c '{}'", self.script(machine))]);
        command
    }
}

/// Gives the script what it asks for. The next line of `output` is then the agent's.
pub(super) fn greet(machine: &Machine, output: &mut impl BufRead, input: &mut impl Write) -> io::Result<()> {
    for line in output.take(MAX_PREAMBLE).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if line == IS_READY {
            return machine.binary.as_ref().map_or(Ok(()), |path| writeln!(input, "{path}"));
        }
        let Some(system) = line.strip_prefix(NEEDS_COPY) else { continue };
        let ours = format!("Linux {}", std::env::consts::ARCH);
        if system != ours {
            let cause =
                format!("it runs {system:.40}, and this homafab is for {ours}: build one there, and set `binary`");
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        return io::copy(&mut File::open(THIS_PROGRAM)?, input).map(drop);
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(binary: Option<&str>, uses_sudo: bool) -> Machine {
        let (host, destination, binary) = ("h1".into(), "-node".into(), binary.map(String::from));
        Machine { host, destination, address: [10, 0, 0, 1].into(), interface: None, binary, uses_sudo }
    }

    #[test]
    fn no_text_of_the_inventory_is_an_option_or_a_part_of_the_remote_command() {
        let binary = Binary { digest: "0f".into(), length: 3 };
        let command = binary.command(&machine(Some("/opt/it's $HOME"), true), None);
        let arguments: Vec<_> = command.get_args().map(|argument| argument.to_str().unwrap()).collect();
        let remote = r#"exec sh -c 'echo; echo homafab-is-ready; IFS= read -r file; exec sudo -n -- "$file" agent'"#;
        assert_eq!(arguments[arguments.len() - 3..], ["--", "-node", remote]);
        assert!(!binary.script(&machine(None, false)).contains(['\'', '!', '\n']));
    }

    #[test]
    fn a_copy_that_is_cut_short_leaves_no_file() {
        let (folder, binary) = (tempfile::tempdir().unwrap(), Binary { digest: "0f".into(), length: 3 });
        let mut shell = Command::new("sh");
        let output = shell.args(["-c", &binary.script(&machine(None, false))]).env("XDG_CACHE_HOME", folder.path());
        assert_eq!(output.output().unwrap().status.code(), Some(1));
        assert_eq!(std::fs::read_dir(folder.path().join("homafab")).unwrap().count(), 0);
    }

    #[test]
    fn a_shells_chatter_is_skipped_and_another_processor_is_refused() {
        let mut sent = Vec::new();
        greet(&machine(Some("/x"), false), &mut &b"Welcome\xFF\nhomafab-is-ready\n"[..], &mut sent).unwrap();
        assert_eq!(sent, b"/x\n");
        let error = greet(&machine(None, false), &mut &b"homafab-needs-a-copy-for Linux vax\n"[..], &mut sent);
        assert!(error.unwrap_err().to_string().starts_with("it runs Linux vax, and this homafab is for Linux "));
    }
}
