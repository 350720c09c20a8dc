use crc::{CRC_16_ARC, CRC_32_ISO_HDLC, Crc, Table};

static CRC16: Crc<u16> = Crc::<u16>::new(&CRC_16_ARC);
static CRC32: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISO_HDLC);

/// A hash algorithm of v1model, with the variant that BMv2 implements.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Algorithm {
    Csum16,
    Crc16,
    Crc32,
    Xor16,
    Identity,
}

impl Algorithm {
    pub(crate) fn named(name: &str) -> Option<Self> {
        // The custom ones have these parameters until Thrift changes them.
        match name {
            "csum16" => Some(Self::Csum16),
            "crc16" | "crc16_custom" => Some(Self::Crc16),
            "crc32" | "crc32_custom" => Some(Self::Crc32),
            "xor16" => Some(Self::Xor16),
            "identity" => Some(Self::Identity),
            _ => None,
        }
    }

    pub(crate) fn hash(self, bytes: &[u8]) -> u128 {
        match self {
            Self::Csum16 => homafab_base::frame::checksum(bytes).into(),
            Self::Crc16 => CRC16.checksum(bytes).into(),
            Self::Crc32 => CRC32.checksum(bytes).into(),
            Self::Xor16 => {
                bytes.iter().zip([8, 0].iter().cycle()).fold(0, |sum, (byte, shift)| sum ^ u128::from(*byte) << shift)
            }
            Self::Identity => bytes.iter().take(8).fold(0, |value, byte| value << 8 | u128::from(*byte)),
        }
    }
}
