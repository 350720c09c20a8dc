//! The sending end of a connection: which packet goes next, and when one counts as lost.

use std::collections::VecDeque;
use std::time::Duration;

use homafab_base::Time;
use homafab_transport::telemetry;
use rand_chacha::ChaCha8Rng;

use super::config::Config;
use super::control::{Acked, Control, Lost};
use super::entropy::{Feedback, Paths};
use super::scoreboard::{Scoreboard, Slot, State};
use super::wire::{Header, Kind, Place, Sack, ahead, flag};

/// How often the RTO and the wait before a probe double while the receiver is silent.
const MAX_BACKOFF: u32 = 6;

/// A request or a response. Its `place` has the offset of the first byte that has never been sent.
pub(super) struct Transfer {
    pub place: Place,
    pub is_response: bool,
}

/// A packet that has not been built yet.
pub(super) struct Transmission {
    pub header: Header,
    pub src_port: u16,
}

#[derive(Clone, Copy)]
struct TailProbe {
    psn: u32,
    sent_at: Time,
}

pub(super) struct Sender<C> {
    number: u8,
    control: C,
    paths: Paths,
    board: Scoreboard,
    transfers: VecDeque<Transfer>,
    /// The bytes that have never been sent.
    unsent: u64,
    /// The first PSN since the connection was last idle.
    restart_psn: u32,
    paced_until: Time,
    smoothed_rtt: Duration,
    /// The latest departure of a packet that is known to have arrived.
    delivered_departure: Time,
    /// It starts as the configured one, and doubles whenever a packet that was given up for lost arrives after all.
    reordering: Option<Duration>,
    /// When the RTO last expired, if nothing has been acknowledged since.
    timed_out_at: Option<Time>,
    backoff: u32,
    /// When it last sent or learnt anything.
    active_at: Time,
    /// How many probes it has sent since it last learnt anything.
    probes: u32,
    tail_probe: Option<TailProbe>,
    /// When the retired EVs are next probed.
    path_probes_at: Time,
}

impl<C: Control> Sender<C> {
    pub(super) fn new(number: u8, control: C, config: &Config, rng: &mut ChaCha8Rng) -> Self {
        Self {
            number,
            control,
            paths: Paths::new(config.spraying.balancing, config.spraying.paths, rng),
            board: Scoreboard::default(),
            transfers: VecDeque::with_capacity(1),
            unsent: 0,
            restart_psn: 0,
            paced_until: Time::ZERO,
            smoothed_rtt: config.path.rtt,
            delivered_departure: Time::ZERO,
            reordering: config.reordering,
            timed_out_at: None,
            backoff: 0,
            active_at: Time::ZERO,
            probes: 0,
            tail_probe: None,
            path_probes_at: Time::ZERO,
        }
    }

    /// The bytes that wait to be sent, for the first time or again.
    fn backlog(&self) -> u64 {
        self.unsent + self.board.lost()
    }

    /// The bytes that are not acknowledged.
    pub(super) fn load(&self) -> u64 {
        self.backlog() + self.board.in_flight()
    }

    pub(super) fn push(&mut self, now: Time, transfer: Transfer, config: &Config) {
        if self.board.is_empty() && self.transfers.is_empty() {
            self.control.restart(config.keeps_state);
            (self.restart_psn, self.active_at) = (self.board.next_psn(), now);
            if !config.keeps_state {
                self.paced_until = Time::ZERO;
            }
        }
        let length = transfer.place.length;
        self.unsent += u64::from(length) + u64::from(length.div_ceil(config.payload()).max(1)) * config.overhead();
        self.transfers.push_back(transfer);
    }

    /// The size of the next packet. Lost ones go first.
    fn next_bytes(&self, config: &Config) -> Option<u64> {
        if let Some(slot) = self.board.next_lost() {
            return Some(slot.bytes.into());
        }
        let Transfer { place, .. } = self.transfers.front().filter(|_| !self.board.is_full())?;
        Some(u64::from(config.payload().min(place.length - place.offset)) + config.overhead())
    }

    /// From when a packet may leave. `None` if there is none, or no window or credit for it.
    pub(super) fn ready_at(&self, config: &Config) -> Option<Time> {
        self.control.admits(self.board.in_flight(), self.next_bytes(config)?).then_some(self.paced_until)
    }

    /// Takes the next packet, which reaches the wire at `departure`. `senders` connections are using the NIC.
    pub(super) fn take(
        &mut self,
        now: Time,
        departure: Time,
        senders: usize,
        config: &Config,
        rng: &mut ChaCha8Rng,
    ) -> Option<Transmission> {
        if self.ready_at(config)? > now {
            return None;
        }
        if self.control.take_path_change() {
            self.paths.redraw(rng);
        }
        let entropy = self.paths.next(rng);
        let (psn, slot) =
            self.board.resend(departure, entropy).or_else(|| self.take_new(departure, entropy, config))?;
        let gap = self.control.on_sent(now, slot.bytes.into());
        if !gap.is_zero() {
            // A turn that came a little late, behind another's frame or after a late wake-up, costs no rate.
            let slack = config.path.link.time_for(config.packet()) + config.path.send_ahead();
            self.paced_until = self.paced_until.max(now - slack) + gap;
        }
        self.active_at = departure;
        let wants_ack = slot.sends > 1 || psn == self.restart_psn || self.ready_at(config).is_none();
        let flags = flag::when(wants_ack, flag::WANTS_ACK)
            | flag::when(slot.sends > 1, flag::RESENT)
            | flag::when(slot.is_response, flag::RESPONSE)
            | flag::when(self.backlog() == 0, flag::DRAINED);
        let kind = Kind::Data { pull_target: self.control.pull_target(self.backlog(), senders), place: slot.place };
        Some(self.transmission(kind, flags, entropy, psn))
    }

    fn take_new(&mut self, sent_at: Time, entropy: u8, config: &Config) -> Option<(u32, Slot)> {
        let bytes = self.next_bytes(config)?;
        let Transfer { place, is_response } = self.transfers.front_mut()?;
        let (state, is_response) = (State::InFlight, *is_response);
        let slot = Slot { place: *place, is_response, bytes: bytes as u16, state, sends: 1, sent_at, entropy };
        place.offset += (bytes - config.overhead()) as u32;
        if place.offset == place.length {
            self.transfers.pop_front();
        }
        self.unsent -= bytes;
        Some((self.board.send(slot), slot))
    }

    fn transmission(&self, kind: Kind, flags: u8, entropy: u8, psn: u32) -> Transmission {
        let header = Header { kind, flags, connection: self.number, entropy, psn };
        Transmission { header, src_port: self.paths.port(entropy) }
    }

    fn note_progress(&mut self, now: Time) {
        (self.active_at, self.probes, self.timed_out_at, self.backoff) = (now, 0, None, 0);
    }

    pub(super) fn on_ack(
        &mut self,
        now: Time,
        header: &Header,
        sack: Sack,
        records: Option<&[u8; telemetry::LENGTH]>,
        config: &Config,
    ) {
        let (is_of_probe, is_marked) = (header.has(flag::OF_PROBE), header.has(flag::MARKED));
        let rtt = if is_of_probe { None } else { self.sample(now, header, config) };
        let bytes = self.board.acknowledge(sack, (!is_of_probe).then_some(header.psn));
        if bytes > 0 {
            self.note_progress(now);
        }
        if is_of_probe {
            self.paths.restore(header.entropy);
            if let Some(probe) = self.tail_probe.take_if(|probe| probe.psn == header.psn) {
                self.delivered_departure = self.delivered_departure.max(probe.sent_at);
            }
        } else {
            self.paths.learn(now, header.entropy, if is_marked { Feedback::Marked } else { Feedback::Good });
        }
        if bytes > 0 || !is_of_probe {
            self.control.on_ack(now, &Acked { bytes, rtt, is_marked, in_flight: self.board.in_flight(), records });
        }
        while let Some(((psn, sent_at), window)) = self.board.oldest().zip(self.reordering)
            && sent_at + window < self.delivered_departure
        {
            self.give_up(now, psn, false, config);
        }
    }

    /// The RTT of the packet that an ACK names, if it is clear which copy arrived.
    fn sample(&mut self, now: Time, header: &Header, config: &Config) -> Option<Duration> {
        let slot = self.board.get(header.psn).filter(|slot| slot.state != State::Acknowledged)?;
        let is_first_copy = !header.has(flag::RESENT);
        if is_first_copy && (slot.state == State::Lost || slot.sends > 1) {
            self.reordering = self.reordering.map(|window| config.timeout.min(2 * window));
            return None;
        }
        if slot.sends != if is_first_copy { 1 } else { 2 } {
            return None;
        }
        self.delivered_departure = self.delivered_departure.max(slot.sent_at);
        let rtt = Some(now - slot.sent_at).filter(|_| !header.has(flag::DELAYED))?;
        self.smoothed_rtt = (self.smoothed_rtt * 7 + rtt) / 8;
        Some(rtt)
    }

    /// Takes a packet out of flight, and returns it with what the congestion control is to hear of it.
    fn lose(&mut self, now: Time, psn: u32, is_timeout: bool) -> Option<(Slot, Lost)> {
        let (in_flight, slot) = (self.board.in_flight(), self.board.lose(psn)?);
        Some((
            slot,
            Lost { bytes: slot.bytes.into(), age: now - slot.sent_at, sends: slot.sends, in_flight, is_timeout },
        ))
    }

    pub(super) fn on_nack(&mut self, now: Time, header: &Header) {
        let Some((_, lost)) = self.lose(now, header.psn, false) else { return };
        self.note_progress(now);
        self.control.on_trim(now, &lost);
        // Every path ends in the same last hop, so a trim there says nothing against this one.
        let feedback = match (header.has(flag::LAST_HOP), header.has(flag::MARKED)) {
            (false, _) => Feedback::Trimmed,
            (true, true) => Feedback::Marked,
            (true, false) => Feedback::Good,
        };
        self.paths.learn(now, header.entropy, feedback);
    }

    pub(super) fn on_pull(&mut self, now: Time, header: &Header, granted: u32) {
        if self.control.on_pull(granted, ahead(header.psn, self.restart_psn) > 0) {
            (self.active_at, self.probes) = (now, 0);
        }
    }

    fn give_up(&mut self, now: Time, psn: u32, is_timeout: bool, config: &Config) {
        let Some((slot, lost)) = self.lose(now, psn, is_timeout) else { return };
        self.control.on_loss(now, &lost);
        self.paths.learn(now, slot.entropy, Feedback::Lost);
        if config.spraying.retires {
            self.paths.retire(slot.entropy);
        }
    }

    fn timeout_at(&self, config: &Config) -> Option<Time> {
        self.board.oldest().map(|(_, sent_at)| sent_at + config.timeout * (1 << self.backoff))
    }

    /// When silence calls for a probe: to learn of a lost tail before the RTO does, or to ask for credit.
    fn probe_at(&self, config: &Config) -> Option<Time> {
        let wait = if self.board.in_flight() > 0 {
            self.reordering? + 2 * self.smoothed_rtt
        } else if self.backlog() > 0 && self.ready_at(config).is_none() {
            config.timeout
        } else {
            return None;
        };
        Some(self.active_at + wait * (1 << self.probes))
    }

    fn path_probes_at(&self) -> Option<Time> {
        (!self.paths.retired().is_empty() && self.load() > 0).then_some(self.path_probes_at)
    }

    /// When [`expire`](Self::expire) next has work.
    pub(super) fn deadline(&self, config: &Config) -> Option<Time> {
        Time::earliest(Time::earliest(self.timeout_at(config), self.probe_at(config)), self.path_probes_at())
    }

    /// Runs the timers that are due, and hands `send` any probes.
    pub(super) fn expire(
        &mut self,
        now: Time,
        config: &Config,
        rng: &mut ChaCha8Rng,
        mut send: impl FnMut(Transmission),
    ) {
        while let Some((psn, sent_at)) = self.board.oldest()
            && self.timeout_at(config) <= Some(now)
        {
            self.give_up(now, psn, true, config);
            // Only the loss of what was sent after the last timeout shows that the silence goes on.
            if self.timed_out_at.is_none_or(|last| sent_at >= last) && self.timed_out_at.replace(now).is_some() {
                self.backoff = MAX_BACKOFF.min(self.backoff + 1);
            }
        }
        let kind = Kind::Probe { pull_target: self.control.pull_target(self.backlog(), 1) };
        if self.probe_at(config).is_some_and(|due| due <= now) {
            let psn = self.board.oldest().map_or(self.board.next_psn(), |(psn, _)| psn);
            self.tail_probe = self.board.oldest().map(|_| TailProbe { psn, sent_at: now });
            (self.active_at, self.probes) = (now, MAX_BACKOFF.min(self.probes + 1));
            let entropy = self.paths.next(rng);
            send(self.transmission(kind, 0, entropy, psn));
        }
        if self.path_probes_at().is_some_and(|due| due <= now) {
            self.path_probes_at = now + config.timeout * (1 << self.backoff);
            for entropy in self.paths.retired() {
                send(self.transmission(kind, 0, *entropy, self.board.next_psn()));
            }
        }
    }
}
