//! The frame that fills one Homa message. It is public only for the fuzzer.
//!
//! ```text
//! kind: u8 | flags: u8 | stream: u64 | head, if flag 1 | trailers, if flag 2 | data, to the message's end
//!
//! head     = text, fields      the text is a request's path, or a response's HTTP status such as "200"
//! trailers = fields            they end one direction of the call, and may be empty
//! fields   = count: u16, and that many pairs of texts: a name and a value
//! text     = length: u16, and that many bytes
//! ```
//!
//! Integers are big-endian. The data is a stretch of the HTTP body that gRPC defines, cut at any byte.

use bytes::{Buf, BufMut, Bytes};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tonic::metadata::{Binary, MetadataMap, MetadataValue};

/// The length of the kind, the flags and the stream.
pub const PREFIX: usize = 10;
/// The longest head, and the longest trailers, as they are encoded. tonic's HTTP/2 server allows as much.
pub const MAX_METADATA: usize = 16 << 10;

const HAS_HEAD: u8 = 1;
const HAS_TRAILERS: u8 = 2;
const STATUS_DETAILS: &str = "grpc-status-details-bin";

/// What a frame asks for. All but `Reply` are Homa requests, from the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// Starts a call. The reply has the whole response, or else names a stream for the kinds below.
    Open = 1,
    /// Brings more of the request. The reply comes when there is room for it, and has trailers if no more is wanted.
    Push = 2,
    /// Asks for more of the response. The reply comes when there is some.
    Pull = 3,
    /// Stays unanswered while the stream lasts, so that Homa tells the server if the client goes away.
    Hold = 4,
    /// Ends the stream.
    Cancel = 5,
    /// Answers any of the above.
    Reply = 6,
}

/// What HTTP has ahead of the headers.
#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    /// A request's method, such as `/echo.Echo/Say`.
    Path(PathAndQuery),
    /// A response's HTTP status.
    Status(StatusCode),
}

/// The beginning of a request or a response.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    /// The path or the status.
    pub start: Start,
    /// gRPC's metadata.
    pub headers: HeaderMap,
}

/// One Homa message.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// What it asks for.
    pub kind: Kind,
    /// The number that the server gave the stream, or 0 if there is none.
    pub stream: u64,
    /// Present in the first frame of each direction.
    pub head: Option<Head>,
    /// Present in the last frame of each direction.
    pub trailers: Option<HeaderMap>,
    /// Part of the body.
    pub data: Bytes,
}

/// Why a frame could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the frame ends within its {0}")]
    Truncated(&'static str),
    #[error("there is no kind of frame {0}")]
    Kind(u8),
    #[error("a frame of the kind {0:?} cannot have the flags {1:#04x}")]
    Flags(Kind, u8),
    #[error("a frame of the kind {0:?} cannot have data")]
    Data(Kind),
    #[error("the frame has an invalid {0}")]
    Invalid(&'static str),
    #[error("the metadata is longer than the limit of {MAX_METADATA} bytes")]
    MetadataTooLong,
}

impl Kind {
    fn from_number(number: u8) -> Option<Self> {
        [Self::Open, Self::Push, Self::Pull, Self::Hold, Self::Cancel, Self::Reply]
            .into_iter()
            .find(|kind| *kind as u8 == number)
    }

    fn allows(self, flags: u8) -> bool {
        match self {
            Self::Open => flags & !HAS_TRAILERS == HAS_HEAD,
            Self::Push => flags & !HAS_TRAILERS == 0,
            Self::Pull | Self::Hold | Self::Cancel => flags == 0,
            Self::Reply => flags & !(HAS_HEAD | HAS_TRAILERS) == 0,
        }
    }
}

impl Head {
    fn text(&self) -> &str {
        match &self.start {
            Start::Path(path) => path.as_str(),
            Start::Status(status) => status.as_str(),
        }
    }

    /// How many bytes it takes in a frame.
    pub fn encoded_len(&self) -> usize {
        2 + self.text().len() + fields_len(&self.headers)
    }
}

/// How many bytes headers or trailers take in a frame.
pub fn fields_len(fields: &HeaderMap) -> usize {
    2 + fields.iter().map(|(name, value)| 4 + name.as_str().len() + value.len()).sum::<usize>()
}

impl Frame {
    /// A frame with no head, trailers or data.
    pub fn bare(kind: Kind, stream: u64) -> Self {
        Self { kind, stream, head: None, trailers: None, data: Bytes::new() }
    }

    /// Reads a frame. Its data is a slice of the message, and not a copy.
    pub fn parse(mut message: Bytes) -> Result<Self, Error> {
        if message.len() < PREFIX {
            return Err(Error::Truncated("prefix"));
        }
        let (number, flags, stream) = (message.get_u8(), message.get_u8(), message.get_u64());
        let kind = Kind::from_number(number).ok_or(Error::Kind(number))?;
        if !kind.allows(flags) {
            return Err(Error::Flags(kind, flags));
        }
        let mut frame = Self::bare(kind, stream);
        if flags & HAS_HEAD != 0 {
            frame.head = Some(Block::new(&mut message, "head").head(kind)?);
        }
        if flags & HAS_TRAILERS != 0 {
            frame.trailers = Some(Block::new(&mut message, "trailers").fields()?);
        }
        if matches!(kind, Kind::Pull | Kind::Hold | Kind::Cancel) && !message.is_empty() {
            return Err(Error::Data(kind));
        }
        Ok(Self { data: message, ..frame })
    }

    /// Writes the frame, with capacity for `more` bytes of data that the caller will append.
    pub fn emit(&self, more: usize) -> Result<Vec<u8>, Error> {
        let head_len = self.head.as_ref().map_or(0, Head::encoded_len);
        let trailers_len = self.trailers.as_ref().map_or(0, fields_len);
        // This also keeps every length and count below within 16 bits.
        if head_len.max(trailers_len) > MAX_METADATA {
            return Err(Error::MetadataTooLong);
        }
        let mut out = Vec::with_capacity(PREFIX + head_len + trailers_len + self.data.len() + more);
        out.put_u8(self.kind as u8);
        out.put_u8(u8::from(self.head.is_some()) * HAS_HEAD + u8::from(self.trailers.is_some()) * HAS_TRAILERS);
        out.put_u64(self.stream);
        if let Some(head) = &self.head {
            put_text(&mut out, head.text().as_bytes());
            put_fields(&mut out, &head.headers);
        }
        if let Some(trailers) = &self.trailers {
            put_fields(&mut out, trailers);
        }
        out.put_slice(&self.data);
        Ok(out)
    }
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.put_u16(text.len() as u16);
    out.put_slice(text);
}

fn put_fields(out: &mut Vec<u8>, fields: &HeaderMap) {
    out.put_u16(fields.len() as u16);
    for (name, value) in fields {
        put_text(out, name.as_str().as_bytes());
        put_text(out, value.as_bytes());
    }
}

/// Reads a head or trailers, and stops at [`MAX_METADATA`].
///
/// It copies each text, so that a header which a service keeps does not keep a whole message alive.
struct Block<'a> {
    message: &'a mut Bytes,
    name: &'static str,
    room: usize,
}

impl<'a> Block<'a> {
    fn new(message: &'a mut Bytes, name: &'static str) -> Self {
        Self { message, name, room: MAX_METADATA }
    }

    fn take(&mut self, length: usize) -> Result<Bytes, Error> {
        self.room = self.room.checked_sub(length).ok_or(Error::MetadataTooLong)?;
        if self.message.len() < length {
            return Err(Error::Truncated(self.name));
        }
        Ok(self.message.split_to(length))
    }

    fn text(&mut self) -> Result<Bytes, Error> {
        let length = self.take(2)?.get_u16();
        self.take(length.into())
    }

    fn head(mut self, kind: Kind) -> Result<Head, Error> {
        let text = self.text()?;
        let start = if kind == Kind::Open {
            let path = PathAndQuery::try_from(&text[..]).ok().filter(|_| text.starts_with(b"/"));
            Start::Path(path.ok_or(Error::Invalid("path"))?)
        } else {
            Start::Status(StatusCode::from_bytes(&text).map_err(|_| Error::Invalid("HTTP status"))?)
        };
        Ok(Head { start, headers: self.fields()? })
    }

    fn fields(mut self) -> Result<HeaderMap, Error> {
        let mut fields = HeaderMap::new();
        for _ in 0..self.take(2)?.get_u16() {
            let name = HeaderName::from_bytes(&self.text()?).map_err(|_| Error::Invalid("metadata name"))?;
            let value = HeaderValue::from_bytes(&self.text()?).map_err(|_| Error::Invalid("metadata value"))?;
            // tonic panics on details that are not base64.
            if name == STATUS_DETAILS && !is_base64(&value) {
                return Err(Error::Invalid(STATUS_DETAILS));
            }
            fields.try_append(name, value).map_err(|_| Error::MetadataTooLong)?;
        }
        Ok(fields)
    }
}

/// Asks tonic's own decoder.
fn is_base64(value: &HeaderValue) -> bool {
    let field = (HeaderName::from_static(STATUS_DETAILS), value.clone());
    let metadata = MetadataMap::from_headers(HeaderMap::from_iter([field]));
    metadata.get_bin(STATUS_DETAILS).is_some_and(|value: &MetadataValue<Binary>| value.to_bytes().is_ok())
}
