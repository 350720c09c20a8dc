//! The secret that the hosts of one service share.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ring::hkdf;

const MIN_SECRET: usize = 32;
const MAX_FILE: usize = 4096;

/// A pre-shared key. Endpoints with the same key authenticate each other, and encrypt all payloads.
///
/// It must be random, and not a password: whoever sees a handshake can test guesses at it. `openssl rand -hex 32`
/// makes one.
#[derive(Clone)]
pub struct Key(pub(super) [u8; 32]);

/// Why there is no key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The secret is too short to be safe.
    #[error("a key needs at least {MIN_SECRET} bytes, and this has {0}: `openssl rand -hex 32` makes one")]
    TooShort(usize),
    /// The file is too long to be a key.
    #[error("{0} is no key: it has over {MAX_FILE} bytes")]
    TooLong(PathBuf),
    /// The file could not be read.
    #[error("cannot read the key {0}: {1}")]
    Unreadable(PathBuf, #[source] io::Error),
}

impl Key {
    /// From 32 or more secret bytes.
    pub fn from_secret(secret: &[u8]) -> Result<Self, KeyError> {
        if secret.len() < MIN_SECRET {
            return Err(KeyError::TooShort(secret.len()));
        }
        let (extracted, mut key) = (hkdf::Salt::new(hkdf::HKDF_SHA256, b"homafab key").extract(secret), [0; 32]);
        extracted.expand(&[], hkdf::HKDF_SHA256).and_then(|it| it.fill(&mut key)).expect("SHA-256 gives 32 bytes");
        Ok(Self(key))
    }

    /// From a file of 32 to 4,096 bytes. Around a key in UTF-8 text, a BOM, blanks and line ends do not count.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let read = File::open(path).and_then(|file| file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes));
        if read.map_err(|error| KeyError::Unreadable(path.into(), error))? > MAX_FILE {
            return Err(KeyError::TooLong(path.into()));
        }
        let text = str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{FEFF}').trim());
        Self::from_secret(text.map_or(&bytes, str::as_bytes))
    }
}

impl std::fmt::Debug for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Key(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    fn read(contents: impl AsRef<[u8]>) -> Result<[u8; 32], String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        Key::read(&file).map(|key| key.0).map_err(|error| error.to_string())
    }

    #[test]
    fn a_key_is_the_same_however_an_editor_saved_it() {
        let key = Key::from_secret(SECRET.as_bytes()).unwrap().0;
        for saved in [SECRET.into(), format!("{SECRET}\n"), format!("\u{FEFF} {SECRET}\r\n\r\n")] {
            assert_eq!(read(saved), Ok(key));
        }
        assert_ne!(read(SECRET.to_uppercase()), Ok(key));
    }

    #[test]
    fn a_binary_key_keeps_its_blanks_and_a_short_or_long_one_is_refused() {
        let binary = [[0xFF; 16], [b' '; 16]].concat();
        assert_eq!(read(&binary), Ok(Key::from_secret(&binary).unwrap().0));
        assert!(read(format!("{:40}", "hunter2")).unwrap_err().contains("this has 7"));
        assert!(read([7; 5000]).unwrap_err().contains("over 4096 bytes"));
    }
}
