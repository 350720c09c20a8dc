use crc::{CRC_16_ARC, CRC_32_ISO_HDLC, Crc};

static CRC16: Crc<u16> = Crc::<u16>::new(&CRC_16_ARC);
static CRC32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// A hash algorithm of v1model, with the variant that BMv2 implements.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Algorithm {
    Csum16,
    Crc16,
    Crc32,
}

impl Algorithm {
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "csum16" => Some(Self::Csum16),
            "crc16" => Some(Self::Crc16),
            "crc32" => Some(Self::Crc32),
            _ => None,
        }
    }

    pub(super) fn hash(self, bytes: &[u8]) -> u128 {
        match self {
            Self::Csum16 => homafab_base::frame::checksum(bytes).into(),
            Self::Crc16 => CRC16.checksum(bytes).into(),
            Self::Crc32 => CRC32.checksum(bytes).into(),
        }
    }
}
