//! The conductor's connections to the agents. Every error from here names its machine.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use homafab_base::io::end_with_this_thread;

use super::inventory::Machine;
use super::line::{self, LONGEST_SILENCE, Watched};
use super::login::{self, Binary};
use super::protocol::{Order, Report, VERSION};

/// By default, sshd on a jump host starts to refuse at ten logins that are under way.
const LOGINS_AT_ONCE: usize = 8;
const LONGEST_LOGIN: Duration = Duration::from_secs(60);
/// How long `ssh` gets to end by itself, which it does once its agent has.
const GRACE: Duration = Duration::from_secs(2);
/// When an agent dies, its peers may report their broken TCP connections before `ssh` has noticed.
const WAIT_FOR_A_CAUSE: Duration = Duration::from_millis(500);
/// How many of the last lines that `ssh` printed are quoted.
const QUOTED_LINES: usize = 3;

type Heard = (usize, io::Result<Report>);

struct Connection {
    ssh: Child,
    /// Its standard error, which the agent's joins.
    log: File,
    has_started: bool,
}

/// Dropping it ends every agent. So does the end of the thread that made it, however that comes.
pub(super) struct Crew<'a> {
    pub machines: Vec<&'a Machine>,
    connections: Vec<Connection>,
    orders: Vec<Sender<Order>>,
    heard: Receiver<Heard>,
}

/// Passes an agent's reports on, until its connection fails.
fn relay(
    machine: &Machine,
    (mut input, output): (ChildStdin, ChildStdout),
    orders: Receiver<Order>,
    mut pass_on: impl FnMut(Report),
) -> io::Result<std::convert::Infallible> {
    let mut output = BufReader::new(Watched { pipe: output, longest_silence: LONGEST_LOGIN });
    login::greet(machine, &mut output, &mut input)?;
    // Until the agent has spoken, the script may still be reading the input.
    pass_on(line::read(&mut output)?);
    thread::spawn(move || line::write_all(&orders, input));
    output.get_mut().longest_silence = LONGEST_SILENCE;
    loop {
        pass_on(line::read(&mut output)?);
    }
}

impl Connection {
    fn end_by(&mut self, deadline: Instant) {
        while matches!(self.ssh.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let _ = self.ssh.kill();
        let _ = self.ssh.wait();
    }

    /// The last that `ssh` or the agent printed.
    fn last_words(&mut self) -> String {
        let mut log = Vec::new();
        let _ = self.log.rewind().and_then(|()| self.log.read_to_end(&mut log));
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let words = lines[lines.len().saturating_sub(QUOTED_LINES)..].join(" ");
        format!("{:.600}", words.replace(char::is_control, " "))
    }
}

impl<'a> Crew<'a> {
    /// Starts an agent on each machine, and checks its version.
    pub(super) fn start(machines: Vec<&'a Machine>, binary: &Binary, config: Option<&Path>) -> io::Result<Self> {
        let (tell, heard) = mpsc::channel();
        let mut crew = Self { machines: machines.clone(), connections: Vec::new(), orders: Vec::new(), heard };
        for group in machines.chunks(LOGINS_AT_ONCE) {
            for machine in group {
                crew.log_in(machine, binary, config, tell.clone())?;
            }
            while crew.connections.iter().any(|connection| !connection.has_started) {
                match crew.listen(LONGEST_LOGIN)? {
                    Some((index, Report::Hello { version })) if version != VERSION => {
                        let cause = format!("it has homafab {version:.40}, and this is {VERSION}");
                        return Err(
                            crew.blame(index, format!("{cause}: update it, or remove `binary` to have it copied"))
                        );
                    }
                    Some((index, _)) => crew.connections[index].has_started = true,
                    None => {}
                }
            }
        }
        Ok(crew)
    }

    fn log_in(
        &mut self,
        machine: &Machine,
        binary: &Binary,
        config: Option<&Path>,
        tell: Sender<Heard>,
    ) -> io::Result<()> {
        let (log, mut command) = (tempfile::tempfile()?, binary.command(machine, config));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let cannot_run = |error| io::Error::other(format!("cannot run ssh, which is in openssh-client: {error}"));
        let mut ssh = end_with_this_thread(&mut command).spawn().map_err(cannot_run)?;
        let pipes = ssh.stdin.take().zip(ssh.stdout.take()).expect("both are piped");
        let (index, machine, (order, orders)) = (self.connections.len(), machine.clone(), mpsc::channel());
        self.connections.push(Connection { ssh, log, has_started: false });
        self.orders.push(order);
        thread::spawn(move || {
            let Err(error) = relay(&machine, pipes, orders, |report| drop(tell.send((index, Ok(report)))));
            let _ = tell.send((index, Err(error)));
        });
        Ok(())
    }

    /// If the connection has failed, [`listen`](Self::listen) says so.
    pub(super) fn tell(&self, index: usize, order: Order) {
        let _ = self.orders[index].send(order);
    }

    /// Waits for the next report from anyone.
    pub(super) fn listen(&mut self, longest: Duration) -> io::Result<Option<(usize, Report)>> {
        match self.heard.recv_timeout(longest) {
            Ok((index, Err(error))) => Err(self.explain_loss(index, &error)),
            Ok((index, Ok(Report::Failed(cause)))) => {
                let until = Instant::now() + WAIT_FOR_A_CAUSE;
                while let Ok(heard) = self.heard.recv_timeout(until.saturating_duration_since(Instant::now())) {
                    if let (lost, Err(error)) = heard {
                        return Err(self.explain_loss(lost, &error));
                    }
                }
                Err(self.blame(index, cause))
            }
            Ok((index, Ok(report))) => Ok(Some((index, report))),
            Err(_) => Ok(None),
        }
    }

    /// Gives every agent an order, and waits for the report that `answer` takes from each. Any others are ignored.
    pub(super) fn ask<T>(
        &mut self,
        order: impl Fn(usize) -> Order,
        answer: impl Fn(Report) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let mut answers: Vec<_> = self.machines.iter().map(|_| None).collect();
        (0..answers.len()).for_each(|index| self.tell(index, order(index)));
        while answers.iter().any(Option::is_none) {
            if let Some((index, report)) = self.listen(LONGEST_SILENCE)?
                && let Some(answer) = answer(report)
            {
                answers[index] = Some(answer);
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }

    pub(super) fn blame(&self, index: usize, cause: impl std::fmt::Display) -> io::Error {
        io::Error::other(format!("on {}, {cause}", self.machines[index]))
    }

    fn explain_loss(&mut self, index: usize, error: &io::Error) -> io::Error {
        let (machine, connection) = (self.machines[index], &mut self.connections[index]);
        let cause = if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe) {
            connection.end_by(Instant::now() + GRACE);
            Some(connection.last_words()).filter(|words| !words.is_empty()).unwrap_or("its agent has ended".into())
        } else {
            error.to_string()
        };
        io::Error::other(match connection.has_started {
            true => format!("lost {machine}: {cause}"),
            false => format!("cannot start an agent on {machine}: {cause}"),
        })
    }
}

impl Drop for Crew<'_> {
    fn drop(&mut self) {
        // This closes the agents' input. Waiting for them means that their ports are free for the next run.
        self.orders.clear();
        let deadline = Instant::now() + GRACE;
        self.connections.iter_mut().for_each(|connection| connection.end_by(deadline));
    }
}
