use crc::{CRC_8_SMBUS, CRC_16_ARC, CRC_16_IBM_3740, CRC_32_ISO_HDLC, CRC_64_GO_ISO, Crc, Table};
use twox_hash::XxHash64;

static CRC8: Crc<u8> = Crc::<u8>::new(&CRC_8_SMBUS);
static CRC16: Crc<u16> = Crc::<u16>::new(&CRC_16_ARC);
static CCITT: Crc<u16> = Crc::<u16>::new(&CRC_16_IBM_3740);
static CRC32: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISO_HDLC);
static CRC64: Crc<u64> = Crc::<u64>::new(&crc::Algorithm { init: 0, xorout: 0, ..CRC_64_GO_ISO });

/// A hash algorithm, with the variant that BMv2 implements.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Algorithm {
    Csum16,
    Crc8,
    Crc16,
    Ccitt,
    Crc32,
    Crc64,
    Xor16,
    Xor32,
    Xxh64,
    Identity,
}

impl Algorithm {
    pub(crate) fn named(name: &str) -> Option<Self> {
        // The custom ones have these parameters until Thrift changes them.
        match name {
            "csum16" | "cksum16" => Some(Self::Csum16),
            "crc8_custom" => Some(Self::Crc8),
            "crc16" | "crc16_custom" => Some(Self::Crc16),
            "crcCCITT" => Some(Self::Ccitt),
            "crc32" | "crc32_custom" => Some(Self::Crc32),
            "crc64_custom" => Some(Self::Crc64),
            "xor16" => Some(Self::Xor16),
            "xor32" => Some(Self::Xor32),
            "xxh64" | "bmv2_hash" => Some(Self::Xxh64),
            "identity" => Some(Self::Identity),
            _ => None,
        }
    }

    /// How many bits its result has.
    pub(crate) fn width(self) -> u32 {
        match self {
            Self::Crc8 => 8,
            Self::Csum16 | Self::Crc16 | Self::Ccitt | Self::Xor16 => 16,
            Self::Crc32 | Self::Xor32 => 32,
            Self::Crc64 | Self::Xxh64 | Self::Identity => 64,
        }
    }

    pub(crate) fn hash(self, bytes: &[u8]) -> u128 {
        match self {
            Self::Csum16 => homafab_base::frame::checksum(bytes).into(),
            Self::Crc8 => CRC8.checksum(bytes).into(),
            Self::Crc16 => CRC16.checksum(bytes).into(),
            Self::Ccitt => CCITT.checksum(bytes).into(),
            Self::Crc32 => CRC32.checksum(bytes).into(),
            Self::Crc64 => CRC64.checksum(bytes).into(),
            Self::Xor16 | Self::Xor32 => {
                let shifts = (0..self.width()).step_by(8).rev().cycle();
                bytes.iter().zip(shifts).fold(0, |sum, (byte, shift)| sum ^ u128::from(*byte) << shift)
            }
            Self::Xxh64 => XxHash64::oneshot(0, bytes).into(),
            Self::Identity => bytes.iter().take(8).fold(0, |value, byte| value << 8 | u128::from(*byte)),
        }
    }
}
