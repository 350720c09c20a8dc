//! Packet capture files.

mod layers;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use layers::ip_in;
#[doc(hidden)]
pub use layers::tunnelled;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapReader, PcapTsResolution, PcapWriter};
use pcap_file::pcapng::{Block, PcapNgReader};

use crate::Time;
use crate::frame::{FrameError, IpPacket};

/// Writes Ethernet frames to a pcap file with nanosecond stamps. Its errors name the file.
pub struct CaptureWriter {
    writer: PcapWriter<BufWriter<File>>,
    origin: Duration,
    path: PathBuf,
}

/// `pcap_file` says only that writing failed. What the system said, such as that the disk is full, is the error's source.
fn unwritable(path: &Path, error: &(dyn std::error::Error + 'static)) -> io::Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let kind = cause.downcast_ref::<io::Error>().map_or(io::ErrorKind::Other, io::Error::kind);
    io::Error::new(kind, format!("cannot write {}: {cause}", path.display()))
}

impl CaptureWriter {
    /// Creates the file. `origin` is the Unix time of [`Time::ZERO`].
    pub fn create(path: &Path, origin: Duration) -> io::Result<Self> {
        let file = BufWriter::with_capacity(1 << 16, File::create(path).map_err(|error| unwritable(path, &error))?);
        let header = PcapHeader { ts_resolution: PcapTsResolution::NanoSecond, ..PcapHeader::default() };
        let writer = PcapWriter::with_header(file, header).map_err(|error| unwritable(path, &error))?;
        Ok(Self { writer, origin, path: path.into() })
    }

    /// Appends a frame.
    pub fn write(&mut self, at: Time, frame: &[u8]) -> io::Result<()> {
        let stamp = self.origin + (at - Time::ZERO);
        let packet = PcapPacket::new(stamp, frame.len() as u32, Cow::Borrowed(frame))
            .map_err(|error| unwritable(&self.path, &error))?;
        self.writer.write_packet(&packet).map(drop).map_err(|error| unwritable(&self.path, &error))
    }

    /// Writes out what is buffered.
    pub fn finish(mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| unwritable(&self.path, &error))
    }
}

/// Why a capture could not be read.
#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    /// The file does not begin as a capture does.
    #[error("not a pcap or pcapng file{0}")]
    NotACapture(&'static str),
    /// The file is damaged or ends early.
    #[error("the capture is damaged or cut short after {packets} packets: {cause}")]
    Damaged {
        /// How many packets were whole.
        packets: u64,
        /// What the reader found.
        cause: String,
    },
    /// The packets were captured on a kind of link that is not understood.
    #[error("link type {0} is not supported: capture Ethernet, raw IP or Linux's `any` device")]
    LinkType(u32),
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One captured packet.
pub struct Captured<'a> {
    /// Its place in the file, from 1, as Wireshark counts.
    pub number: u64,
    /// Its Unix time.
    pub time: Duration,
    /// The IP packet in it, behind any VLAN tags and MPLS labels. Its payload starts after any IPv6 extension headers.
    pub packet: Result<IpPacket<'a>, FrameError>,
}

const PCAPNG_MAGIC: u32 = 0x0A0D_0D0A;
const PCAP_MAGICS: [u32; 2] = [0xA1B2_C3D4, 0xA1B2_3C4D];

/// Whether a file that begins with these bytes is a capture.
pub fn is_capture(start: &[u8]) -> bool {
    start.first_chunk().map(|magic| u32::from_be_bytes(*magic)).is_some_and(|magic| {
        magic == PCAPNG_MAGIC || PCAP_MAGICS.contains(&magic) || PCAP_MAGICS.contains(&magic.swap_bytes())
    })
}

/// Streams a pcap or pcapng file through `visit`, and stops at the first error of either.
pub fn read(mut input: impl Read, mut visit: impl FnMut(Captured<'_>) -> io::Result<()>) -> Result<(), CaptureError> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    if !is_capture(&magic) {
        let gzip = magic.starts_with(&[0x1F, 0x8B]);
        return Err(CaptureError::NotACapture(if gzip { ": it is compressed, so gunzip it first" } else { "" }));
    }
    let is_pcapng = magic == PCAPNG_MAGIC.to_be_bytes();
    let input = magic.as_slice().chain(input);
    let damaged = |packets, error: &dyn std::error::Error| {
        let cause = error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
        CaptureError::Damaged { packets, cause }
    };
    let mut number = 0;
    if is_pcapng {
        let mut reader = PcapNgReader::new(input).map_err(|error| damaged(0, &error))?;
        while let Some(block) = reader.next_block() {
            let (block, state) = block.map_err(|error| damaged(number, &error))?;
            let (interface, time, data, length) = match &block {
                Block::EnhancedPacket(it) => (it.interface_id, it.timestamp, &it.data, it.original_len),
                Block::Packet(it) => (it.interface_id.into(), it.timestamp, &it.data, it.original_len),
                Block::SimplePacket(it) => (0, Duration::ZERO, &it.data, it.original_len),
                _ => continue,
            };
            let Some(interface) = state.interfaces().get(interface as usize) else {
                return Err(CaptureError::Damaged { packets: number, cause: "a packet names no interface".into() });
            };
            number += 1;
            let packet = match ip_in(interface.linktype, data, length) {
                // One odd interface among several is no reason to refuse the packets of the others.
                Err(_) if state.interfaces().iter().any(|other| layers::is_known(other.linktype)) => {
                    Err(FrameError::NotIp)
                }
                found => found?,
            };
            visit(Captured { number, time, packet })?;
        }
    } else {
        let mut reader = PcapReader::new(input).map_err(|error| damaged(0, &error))?;
        let PcapHeader { datalink, ts_resolution, .. } = reader.header();
        let tick_nanos = if ts_resolution == PcapTsResolution::NanoSecond { 1 } else { 1_000 };
        // Raw, since some writers keep more than the snap length that they declare, and Wireshark reads that.
        while let Some(packet) = reader.next_raw_packet() {
            let packet = packet.map_err(|error| damaged(number, &error))?;
            number += 1;
            let time = Duration::from_secs(packet.ts_sec.into())
                + Duration::from_nanos(u64::from(packet.ts_frac) * tick_nanos);
            visit(Captured { number, time, packet: ip_in(datalink, &packet.data, packet.orig_len)? })?;
        }
    }
    Ok(())
}
