//! `homafab decode`

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use homafab_base::capture::{self, CaptureError, Captured};
use homafab_proto::wire::{ALL_SENT, Content, DATA_HEADER, Extensions, Packet, is_homa};
use serde::Serialize;

use crate::failure::{Failure, Outcome};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One line for each packet
    Text,
    /// An array with one object for each packet
    Json,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  homafab decode results/incast-1/homa.pcap | head")]
pub(crate) struct Args {
    /// A pcap or pcapng file, or - for standard input
    file: PathBuf,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

/// One Homa packet, as the JSON has it.
#[derive(Serialize)]
struct Decoded<'a> {
    frame: u64,
    /// Seconds since the capture's first frame.
    time: f64,
    src: IpAddr,
    dst: IpAddr,
    level: u8,
    ecn: &'static str,
    #[serde(flatten)]
    packet: Option<Packet<'a>>,
    /// A DATA packet's, by its IP header, even if the capture kept less.
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

fn decode<'a>(captured: &Captured<'a>, origin: Duration) -> Option<Decoded<'a>> {
    let ip = captured.packet.ok().filter(|ip| is_homa(ip.header.protocol, ip.payload))?;
    let parsed = Packet::parse(ip.payload);
    let is_data = matches!(parsed, Ok(Packet { content: Content::Data(_), .. }));
    Some(Decoded {
        frame: captured.number,
        time: (captured.time.as_nanos() as i128 - origin.as_nanos() as i128) as f64 / 1e9,
        src: ip.header.src,
        dst: ip.header.dst,
        level: ip.level().get(),
        ecn: ["not-ect", "ect1", "ect0", "ce"][usize::from(ip.header.tos & 3)],
        payload_bytes: is_data.then(|| ip.payload_len - DATA_HEADER),
        error: parsed.as_ref().err().map(|error| match ip.payload.len() {
            kept if kept < ip.payload_len => format!("the capture kept only {kept} of its {} bytes", ip.payload_len),
            _ => error.to_string(),
        }),
        packet: parsed.ok(),
    })
}

fn describe_extensions(extensions: Extensions) -> String {
    let parts = [
        extensions.trim_level.map(|level| format!(", may be trimmed to level {level}")),
        extensions.marked_last.then(|| ", marked at the last hop".into()),
        extensions.fans_out.then(|| ", fanning out".into()),
        extensions.response_limit.map(|bytes| format!(", response limit {bytes}")),
    ];
    parts.into_iter().flatten().collect()
}

fn describe(content: &Content<'_>, payload_bytes: usize) -> String {
    match content {
        Content::Data(data) => {
            let ack = data.ack.map_or(String::new(), |ack| format!(", ack {}", ack.client_id));
            let again = if data.retransmit { ", retransmit" } else { "" };
            let (offset, length, incoming, version) =
                (data.offset, data.message_length, data.incoming, data.cutoff_version);
            let more = describe_extensions(data.extensions);
            format!(
                "DATA {offset}+{payload_bytes} of {length}, incoming {incoming}, cutoff version {version}{ack}{again}{more}"
            )
        }
        Content::Trimmed { header, trimmed_bytes } => {
            format!("TRIMMED {}", describe(&Content::Data(*header), (*trimmed_bytes).into()))
        }
        Content::Grant { offset, priority } => format!("GRANT to {offset} at level {priority}"),
        Content::Resend { offset, length: ALL_SENT, priority } => format!("RESEND {offset}+all at level {priority}"),
        Content::Resend { offset, length, priority } => format!("RESEND {offset}+{length} at level {priority}"),
        Content::Cutoffs { cutoffs, version } => format!("CUTOFFS {:?}, version {version}", cutoffs.0),
        Content::Ack { acks } => format!("ACK, also {:?}", acks.iter().map(|ack| ack.client_id).collect::<Vec<_>>()),
        Content::StartMsg { message_length } => format!("START_MSG of {message_length}"),
        Content::Paths { paths } => format!("PATHS {:?}", paths.as_slice()),
        Content::RpcUnknown => "RPC_UNKNOWN".into(),
        Content::Busy => "BUSY".into(),
        Content::Freeze => "FREEZE".into(),
        Content::NeedAck => "NEED_ACK".into(),
        other => format!("{other:?}"),
    }
}

fn write_text(out: &mut impl Write, decoded: &Decoded<'_>) -> io::Result<()> {
    let Decoded { frame, time, src, dst, level, .. } = decoded;
    let mark = if decoded.ecn == "ce" { " CE" } else { "" };
    write!(out, "{frame:>6} {time:>11.6}  ")?;
    let Some(packet) = &decoded.packet else {
        return writeln!(out, "{src} > {dst}  unreadable: {}", decoded.error.as_deref().unwrap_or_default());
    };
    let (src, dst) = (SocketAddr::new(*src, packet.src_port), SocketAddr::new(*dst, packet.dst_port));
    let content = describe(&packet.content, decoded.payload_bytes.unwrap_or(0));
    writeln!(out, "{src} > {dst}  level {level}{mark}  id {}  {content}", packet.sender_id)
}

pub(crate) fn run(args: &Args) -> Outcome {
    let bad_file = |cause: &dyn std::fmt::Display| Failure::bad_input(format!("{}: {cause}", args.file.display()));
    let input: Box<dyn Read> = if args.file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&args.file).map_err(|error| bad_file(&error))?)
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut origin, mut frames, mut shown) = (None, 0, 0u64);
    let result = capture::read(input, |captured| {
        frames = captured.number;
        let Some(decoded) = decode(&captured, *origin.get_or_insert(captured.time)) else { return Ok(()) };
        shown += 1;
        if args.format == Format::Text {
            return write_text(&mut out, &decoded);
        }
        out.write_all(if shown == 1 { b"[\n" } else { b",\n" })?;
        Ok(serde_json::to_writer(&mut out, &decoded)?)
    });
    // The array is closed even if the capture is cut short, so that what was read stays usable.
    if args.format == Format::Json && (shown > 0 || result.is_ok()) {
        out.write_all(if shown == 0 { b"[]\n" } else { b"\n]\n" })?;
    }
    out.flush()?;
    match result {
        Ok(()) => {
            crate::output::log(format_args!("{shown} Homa packets in {frames} frames"));
            Ok(())
        }
        Err(CaptureError::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::BrokenPipe),
        Err(error) => Err(bad_file(&error)),
    }
}
