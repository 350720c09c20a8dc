//! BMv2's log and its capture files.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use homafab_base::Port;
use homafab_switch::{Direction, Tap};
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[group(id = "logs")]
pub(in crate::commands) struct Flags {
    /// Writes IFACE_in.pcap and IFACE_out.pcap for each interface, in this folder
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = ".", conflicts_with = "bmv2")]
    pcap: Option<PathBuf>,
    /// Prints the program's log_msg on standard output
    #[arg(long, conflicts_with = "bmv2")]
    log_console: bool,
    /// Writes it to NAME.txt
    #[arg(long, value_name = "NAME", conflicts_with = "bmv2")]
    log_file: Option<PathBuf>,
    /// All that is logged has the level info
    #[arg(short = 'L', long, value_name = "LEVEL", default_value = "trace")]
    #[arg(value_parser = ["trace", "debug", "info", "warn", "error", "off"])]
    log_level: String,
    /// Each line is written at once in any case
    #[arg(long, hide = true)]
    log_flush: bool,
    /// Logs this many bytes of each frame that comes or goes
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    dump_packet_data: usize,
}

/// Where log lines go.
pub(in crate::commands) struct Log {
    to_console: bool,
    file: Option<File>,
}

impl Log {
    /// A line that cannot be written is dropped, and packets go on.
    pub(in crate::commands) fn line(&self, text: &str) {
        if self.to_console {
            let _ = output::line(text);
        }
        if let Some(mut file) = self.file.as_ref() {
            let _ = file.write_all(format!("{text}\n").as_bytes());
        }
    }
}

struct Capture {
    path: PathBuf,
    writer: PcapWriter<BufWriter<File>>,
}

fn unwritable(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::bad_input(format!("cannot write {}: {error}", path.display()))
}

impl Capture {
    fn create(path: PathBuf) -> Outcome<Self> {
        let file = File::create(&path).map_err(|error| unwritable(&path, error))?;
        let header = PcapHeader { ts_resolution: PcapTsResolution::MicroSecond, ..PcapHeader::default() };
        let writer = PcapWriter::with_header(BufWriter::new(file), header);
        let writer = writer.and_then(|mut writer| writer.flush().map(|()| writer));
        Ok(Self { writer: writer.map_err(|error| unwritable(&path, error))?, path })
    }

    /// Each frame is flushed: people read these files while the switch runs, and scripts end it with SIGKILL.
    fn write(&mut self, frame: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        let kept = Cow::Borrowed(&frame[..frame.len().min(PcapHeader::default().snaplen as usize)]);
        self.writer.write_packet(&PcapPacket::new(SystemTime::UNIX_EPOCH.elapsed()?, frame.len() as u32, kept)?)?;
        Ok(self.writer.flush()?)
    }
}

impl Flags {
    /// `None` if nothing is to be logged.
    pub(in crate::commands) fn open_log(&self) -> Outcome<Option<Arc<Log>>> {
        let create = |name: &PathBuf| {
            let mut path = name.clone();
            path.as_mut_os_string().push(".txt");
            File::options().create(true).append(true).open(&path).map_err(|error| unwritable(&path, error))
        };
        let log = Log { to_console: self.log_console, file: self.log_file.as_ref().map(create).transpose()? };
        let shows_info = matches!(self.log_level.as_str(), "trace" | "debug" | "info");
        Ok((shows_info && (log.to_console || log.file.is_some())).then(|| Arc::new(log)))
    }

    /// `None` if no frame is to be captured or logged.
    pub(in crate::commands) fn tap(
        &self,
        interfaces: &[(Port, String)],
        log: Option<&Arc<Log>>,
    ) -> Outcome<Option<Tap>> {
        let mut captures = HashMap::new();
        if let Some(folder) = &self.pcap {
            for (port, name) in interfaces {
                for side in ["in", "out"] {
                    captures.insert((*port, side), Capture::create(folder.join(format!("{name}_{side}.pcap")))?);
                }
            }
        }
        let (log, most) = (log.filter(|_| self.dump_packet_data > 0).cloned(), self.dump_packet_data);
        if captures.is_empty() && log.is_none() {
            return Ok(None);
        }
        Ok(Some(Box::new(move |port, direction, frame| {
            let side = if direction == Direction::In { "in" } else { "out" };
            if let Some(log) = &log {
                let digits: String = frame.iter().take(most).map(|byte| format!("{byte:02x}")).collect();
                log.line(&format!("port {port} {side}, {} bytes: {digits}", frame.len()));
            }
            if let Some(capture) = captures.get_mut(&(port, side))
                && let Err(error) = capture.write(frame)
            {
                tracing::warn!("{} ends here: {}", capture.path.display(), error.source().unwrap_or(&*error));
                captures.remove(&(port, side));
            }
        })))
    }
}
