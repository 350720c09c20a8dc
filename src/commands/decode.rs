//! `homafab decode`

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use homafab_base::Level;
use homafab_base::capture::{self, CaptureError, Captured};
use homafab_base::units::Span;
use homafab_proto::wire::captured::{Encapsulation, Sighting, Start, sightings};
use homafab_proto::wire::{ALL_SENT, Content, Extensions, Label, Packet};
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
    encapsulation: Encapsulation,
    #[serde(skip_serializing_if = "Option::is_none")]
    layout: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    sealed: bool,
    #[serde(flatten)]
    packet: Option<Packet<'a>>,
    /// A DATA packet's, by its IP header, even if the capture kept less.
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_bytes: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cut_batch: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// What can be read of a header that has an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    partial: Option<Start>,
}

fn decode<'a>(captured: &Captured<'_>, seen: &'a Sighting<'_>, origin: Duration) -> Decoded<'a> {
    let parsed = seen.packet();
    let is_data = matches!(parsed, Ok(Packet { content: Content::Data(_), .. }));
    Decoded {
        frame: captured.number,
        time: (captured.time.as_nanos() as i128 - origin.as_nanos() as i128) as f64 / 1e9,
        src: seen.ip.src,
        dst: seen.ip.dst,
        level: Level::from_tos(seen.ip.tos).get(),
        ecn: ["not-ect", "ect1", "ect0", "ce"][usize::from(seen.ip.tos & 3)],
        encapsulation: seen.encapsulation,
        layout: seen.older_layout,
        sealed: seen.is_sealed,
        payload_bytes: is_data.then_some(seen.payload_bytes),
        cut_batch: seen.is_cut_batch,
        partial: seen.start().filter(|_| parsed.is_err()),
        error: parsed.as_ref().err().cloned(),
        packet: parsed.ok(),
    }
}

fn describe_extensions(extensions: Extensions) -> String {
    let parts = [
        extensions.trim_level.map(|level| format!(", may be trimmed to level {level}")),
        extensions.marked_last.then(|| ", marked at the last hop".into()),
        extensions.fans_out.then(|| ", fanning out".into()),
        extensions.response_limit.map(|bytes| format!(", response limit {bytes}")),
        extensions.label.and_then(Label::timeout).map(|timeout| format!(", timeout {}", Span(timeout))),
        extensions.label.and_then(Label::code).map(|code| format!(", status {code:?}")),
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
        Content::Session { step, .. } => format!("SESSION {step:?}"),
        Content::RpcUnknown => "RPC_UNKNOWN".into(),
        Content::Busy => "BUSY".into(),
        Content::Freeze => "FREEZE".into(),
        Content::NeedAck => "NEED_ACK".into(),
        other => format!("{other:?}"),
    }
}

/// How the packet travels, unless that is plain Homa of today.
fn describe_framing(decoded: &Decoded<'_>) -> String {
    let parts = [
        (decoded.encapsulation == Encapsulation::Tcp).then(|| "as TCP".into()),
        (decoded.encapsulation == Encapsulation::Udp).then(|| "over UDP".into()),
        decoded.sealed.then(|| "encrypted".into()),
        decoded.layout.map(|layout| format!("layout of {layout}")),
        decoded.cut_batch.then(|| "a super-packet, cut short".into()),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { String::new() } else { format!("  ({})", parts.join(", ")) }
}

fn write_text(out: &mut impl Write, decoded: &Decoded<'_>) -> io::Result<()> {
    let Decoded { frame, time, src, dst, level, .. } = *decoded;
    let mark = if decoded.ecn == "ce" { " CE" } else { "" };
    let error = decoded.error.as_deref().unwrap_or_default();
    write!(out, "{frame:>6} {time:>11.6}  ")?;
    let (src_port, dst_port, id, content) = match (&decoded.packet, decoded.partial) {
        (Some(Packet { src_port, dst_port, sender_id, content }), _) => {
            (*src_port, *dst_port, *sender_id, describe(content, decoded.payload_bytes.unwrap_or(0)))
        }
        (None, Some(Start { src_port, dst_port, sender_id, kind, message_length, .. })) => {
            let length = message_length.map_or(String::new(), |length| format!(" of {length}"));
            (src_port, dst_port, sender_id, format!("{kind}{length}, the rest unreadable: {error}"))
        }
        (None, None) => return writeln!(out, "{src} > {dst}  unreadable: {error}"),
    };
    let (src, dst) = (SocketAddr::new(src, src_port), SocketAddr::new(dst, dst_port));
    writeln!(out, "{src} > {dst}  level {level}{mark}  id {id}  {content}{}", describe_framing(decoded))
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
        let origin = *origin.get_or_insert(captured.time);
        for seen in captured.packet.map(sightings).unwrap_or_default() {
            let decoded = decode(&captured, &seen, origin);
            shown += 1;
            if args.format == Format::Text {
                write_text(&mut out, &decoded)?;
            } else {
                out.write_all(if shown == 1 { b"[\n" } else { b",\n" })?;
                serde_json::to_writer(&mut out, &decoded)?;
            }
        }
        Ok(())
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
