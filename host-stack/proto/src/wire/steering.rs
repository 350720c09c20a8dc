//! What path selection keeps in bytes 8 and 9 of every header, which Linux sends as zero and never reads.
//!
//! A packet for path n leaves with the source port `port XOR n`, and says so in byte 9. ECMP hashes the port that is on
//! the wire, and the receiver works the true one out.

const AT: usize = 8;
const UNDERSTANDS_PATHS: u8 = 0x80;
const HAS_PATH: u8 = 0x40;

/// The default is plain Homa.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Steering {
    /// The sender takes packets whose source ports vary, and reports their slow paths.
    pub understands_paths: bool,
    pub path: Option<u8>,
}

impl Steering {
    /// That of a packet. One that is cut short has none.
    #[inline]
    pub(crate) fn of(packet: &[u8]) -> Self {
        let Some(&[flags, path]) = packet.get(AT..AT + 2) else { return Self::default() };
        if flags == 0 || !super::has_tcp_marks(packet) {
            return Self::default();
        }
        Self { understands_paths: flags & UNDERSTANDS_PATHS != 0, path: (flags & HAS_PATH != 0).then_some(path) }
    }

    #[inline]
    pub(super) fn to_bytes(self) -> [u8; 2] {
        let flags = if self.understands_paths { UNDERSTANDS_PATHS } else { 0 };
        self.path.map_or([flags, 0], |path| [flags | HAS_PATH, path])
    }

    /// Turns the true source port into the one on the wire, or back.
    #[inline]
    pub(crate) fn translate(self, port: u16) -> u16 {
        port ^ u16::from(self.path.unwrap_or(0))
    }
}

/// The paths that a PATHS packet lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Echoes {
    count: u8,
    paths: [u8; Self::MOST],
}

impl Echoes {
    /// How many one packet has room for.
    pub const MOST: usize = 16;

    /// In the order of their packets' arrival.
    pub fn as_slice(&self) -> &[u8] {
        &self.paths[..self.count.into()]
    }

    /// Adds one, if there is room.
    #[inline]
    pub(crate) fn push(&mut self, path: u8) {
        if let Some(slot) = self.paths.get_mut(usize::from(self.count)) {
            *slot = path;
            self.count += 1;
        }
    }

    /// From a count and the slots. A count past their number stands for all.
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let mut echoes = Self::default();
        for path in bytes[1..].iter().take(bytes[0].into()) {
            echoes.push(*path);
        }
        echoes
    }

    pub(super) fn emit(&self, out: &mut Vec<u8>) {
        out.push(self.count);
        out.extend_from_slice(&self.paths);
    }
}

impl serde::Serialize for Echoes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.as_slice())
    }
}
