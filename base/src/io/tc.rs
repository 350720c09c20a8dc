//! The kernel's traffic control, in the structures of `linux/pkt_sched.h` and `linux/pkt_cls.h`.

use std::io;
use std::time::Duration;

use netlink_packet_core::{DefaultNla, Emitable};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage, TcStats2};

use super::Netlink;
use crate::{Level, Link};

const TCA_OPTIONS: u16 = 2;
const ETH_P_ALL: u16 = 3;
const INGRESS: TcHandle = TcHandle { major: 0xFFFF, minor: 0 };
/// The root qdisc, and the class that stands for the whole link.
const ROOT: TcHandle = TcHandle { major: 1, minor: 0 };
const LINK: TcHandle = TcHandle { major: 1, minor: 1 };
/// Level n has the class 1:(16 + n), with the queue (16 + n):0.
const FIRST_LEVEL: u16 = 16;

/// What one queue of [`Netlink::shape_by_level`] has seen, or all of an interface's together.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueStats {
    /// The interface's index.
    pub interface: u32,
    /// `None` for the total.
    pub level: Option<Level>,
    /// Bytes sent.
    pub bytes: u64,
    /// Packets sent. It wraps.
    pub packets: u32,
    /// Packets dropped.
    pub drops: u64,
    /// Bytes that wait.
    pub backlog: u64,
}

fn attributes<const N: usize>(all: [(u16, Vec<u8>); N]) -> Vec<u8> {
    let all = all.map(|(kind, value)| DefaultNla::new(kind, value));
    let mut bytes = vec![0; all.as_slice().buffer_len()];
    all.as_slice().emit(&mut bytes);
    bytes
}

fn words<const N: usize>(words: [u32; N]) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_ne_bytes).collect()
}

fn message(index: u32, parent: TcHandle, handle: TcHandle, kind: &str, options: Vec<u8>) -> TcMessage {
    let mut message = TcMessage::with_index(index as i32);
    (message.header.handle, message.header.parent) = (handle, parent);
    message.attributes.push(TcAttribute::Kind(kind.into()));
    message.attributes.extend((!options.is_empty()).then(|| TcAttribute::Other(DefaultNla::new(TCA_OPTIONS, options))));
    message
}

/// `struct tc_ratespec`, and the rate in full for where 32 bits are too few.
fn rate_spec(bytes_per_second: u64, overhead: u32) -> (Vec<u8>, Vec<u8>) {
    const LINKLAYER_ETHERNET: u8 = 1;
    let narrow = u32::try_from(bytes_per_second).unwrap_or(u32::MAX);
    let spec = [&[0, LINKLAYER_ETHERNET][..], &(overhead as u16).to_ne_bytes(), &words([0, narrow])].concat();
    (spec, bytes_per_second.to_ne_bytes().into())
}

/// Timers fire late, so a shaper must be able to catch up by a millisecond, and by a few frames.
fn burst(link: Link, frames: u32) -> Duration {
    Duration::from_millis(1).max(link.frame_time(1514) * frames)
}

/// A filter that does `action` if the first word of the IP header, under `mask`, is `value`.
fn filter(index: u32, parent: TcHandle, ethertype: u16, [mask, value]: [u32; 2], action: (u16, Vec<u8>)) -> Request {
    const TCA_U32_SEL: u16 = 5;
    const TERMINAL_WITH_ONE_KEY: [u8; 4] = [1, 0, 1, 0];
    let selector = [&TERMINAL_WITH_ONE_KEY[..], &[0; 12], &mask.to_be_bytes(), &value.to_be_bytes(), &[0; 8]].concat();
    let mut message = message(index, parent, TcHandle::UNSPEC, "u32", attributes([(TCA_U32_SEL, selector), action]));
    // Each ethertype needs a rank of its own, and any will do.
    message.header.info = u32::from(ethertype) << 16 | u32::from(ethertype.to_be());
    Request::NewTrafficFilter(message)
}

impl Netlink {
    /// Holds a host to its link's rate, so that TCP feels back-pressure as it would from a NIC.
    pub fn shape_host(&mut self, index: u32, link: Link) -> io::Result<()> {
        const TCA_TBF_PARMS: u16 = 1;
        const TCA_TBF_RATE64: u16 = 4;
        const TCA_TBF_BURST: u16 = 6;
        let (rate, wide) = rate_spec(link.rate.bps() / 8, link.overhead);
        // A bucket that is smaller than a frame would drop it.
        let burst = (link.rate.bytes_in(burst(link, 4)) as u32).max(super::MAX_FRAME as u32 + link.overhead);
        // `struct tc_tbf_qopt`: a rate, no peak rate, and a limit that the child qdisc replaces.
        let parameters = [rate, words([0, 0, 0, burst, 0, 0])].concat();
        let options =
            attributes([(TCA_TBF_PARMS, parameters), (TCA_TBF_RATE64, wide), (TCA_TBF_BURST, words([burst]))]);
        self.create(Request::NewQueueDiscipline(message(index, TcHandle::ROOT, ROOT, "tbf", options)))?;
        // Its bands let a socket with a high priority pass the host's own bulk data.
        let bands = message(index, LINK, TcHandle { major: 2, minor: 0 }, "pfifo_fast", Vec::new());
        self.create(Request::NewQueueDiscipline(bands))
    }

    /// Gives an interface one rate, and a strict-priority queue of `limit` bytes for each level in the IP header.
    pub fn shape_by_level(&mut self, index: u32, link: Link, limit: u32) -> io::Result<()> {
        const TCA_HTB_PARMS: u16 = 1;
        const TCA_HTB_INIT: u16 = 2;
        const TCA_HTB_RATE64: u16 = 6;
        const TCA_HTB_CEIL64: u16 = 7;
        const TCA_U32_CLASSID: u16 = 1;
        const NANOS_PER_TICK: u128 = 64;
        let (full, ticks) = (link.rate.bps() / 8, (burst(link, 2).as_nanos() / NANOS_PER_TICK) as u32);
        let class = |parent, handle, assured: u64, assured_ticks: u32, rank: u32| {
            let [(rate, wide_rate), (ceil, wide_ceil)] = [assured, full].map(|rate| rate_spec(rate, link.overhead));
            let parameters = [rate, ceil, words([assured_ticks, ticks, 1514, 0, rank])].concat();
            let options = [(TCA_HTB_PARMS, parameters), (TCA_HTB_RATE64, wide_rate), (TCA_HTB_CEIL64, wide_ceil)];
            Request::NewTrafficClass(message(index, parent, handle, "htb", attributes(options)))
        };
        // `struct tc_htb_glob`: version 3, and level 0 for whatever is not IP.
        let options = attributes([(TCA_HTB_INIT, words([3, 10, FIRST_LEVEL.into(), 0, 0]))]);
        self.create(Request::NewQueueDiscipline(message(index, TcHandle::ROOT, ROOT, "htb", options)))?;
        self.create(class(ROOT, LINK, full, ticks, 0))?;
        for level in Level::all() {
            let (number, bits) = (FIRST_LEVEL + u16::from(level.get()), u32::from(level.get()));
            let handle = TcHandle { minor: number, ..ROOT };
            // A level is assured of next to nothing. It borrows the link, and the lowest rank borrows first.
            self.create(class(LINK, handle, 1, 1, 7 - bits))?;
            let queue = message(index, handle, TcHandle { major: number, minor: 0 }, "bfifo", words([limit]));
            self.create(Request::NewQueueDiscipline(queue))?;
            for (ethertype, shift) in [(0x0800, 21), (0x86DD, 25)] {
                let choose = (TCA_U32_CLASSID, words([handle.into()]));
                self.create(filter(index, ROOT, ethertype, [7 << shift, bits << shift], choose))?;
            }
        }
        Ok(())
    }

    /// Sends every frame that reaches one interface out of another: a copy of it, or the frame itself.
    pub fn divert(&mut self, from: u32, to: u32, as_copy: bool) -> io::Result<()> {
        const TCA_U32_ACT: u16 = 7;
        const MIRROR_AND_DROP: [u32; 2] = [2, 2];
        const REDIRECT_AND_STEAL: [u32; 2] = [1, 4];
        let [how, verdict] = if as_copy { MIRROR_AND_DROP } else { REDIRECT_AND_STEAL };
        // The first action, of the kind mirred, with a `struct tc_mirred` as its options.
        let options = attributes([(2, words([0, 0, verdict, 0, 0, how, to]))]);
        let actions = attributes([(1, attributes([(1, b"mirred\0".into()), (2, options)]))]);
        self.create(Request::NewQueueDiscipline(message(from, TcHandle::INGRESS, INGRESS, "ingress", Vec::new())))?;
        self.create(filter(from, INGRESS, ETH_P_ALL, [0, 0], (TCA_U32_ACT, actions)))
    }

    /// Puts an interface's qdiscs back to the default, if it still exists and has others.
    pub fn remove_qdiscs(&mut self, index: u32) {
        for parent in [TcHandle::ROOT, TcHandle::INGRESS] {
            let mut message = TcMessage::with_index(index as i32);
            message.header.parent = parent;
            let _ = self.request(Request::DelQueueDiscipline(message));
        }
    }

    /// Reads the queues that [`shape_by_level`](Self::shape_by_level) made, on every interface.
    pub fn queues(&mut self) -> io::Result<Vec<QueueStats>> {
        let found = self.dump(Request::GetQueueDiscipline(TcMessage::default()))?.into_iter().filter_map(|reply| {
            let Request::NewQueueDiscipline(TcMessage { header, attributes, .. }) = reply else { return None };
            let level = Level::all().find(|level| header.handle.major == FIRST_LEVEL + u16::from(level.get()));
            let mut stats = QueueStats { interface: header.index as u32, level, ..QueueStats::default() };
            for attribute in attributes {
                let TcAttribute::Stats2(parts) = attribute else { continue };
                for part in parts {
                    match part {
                        TcStats2::Basic(basic) => (stats.bytes, stats.packets) = (basic.bytes, basic.packets),
                        TcStats2::Queue(queue) => {
                            (stats.drops, stats.backlog) = (queue.drops.into(), queue.backlog.into())
                        }
                        _ => {}
                    }
                }
            }
            (level.is_some() || header.handle == ROOT).then_some(stats)
        });
        Ok(found.collect())
    }
}
