//! Why a server could not answer.

/// The kind of a failure. Names, numbers and meanings are those of gRPC's status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// The caller gave up.
    Cancelled = 1,
    /// An error of no known kind.
    Unknown = 2,
    /// The request is wrong, whatever the server's state.
    InvalidArgument = 3,
    /// The deadline passed. The request may still have run.
    DeadlineExceeded = 4,
    /// What the request names does not exist.
    NotFound = 5,
    /// What the request would create exists.
    AlreadyExists = 6,
    /// The caller may not do that.
    PermissionDenied = 7,
    /// A limit or a quota has been reached.
    ResourceExhausted = 8,
    /// The server is not in the state that the request needs.
    FailedPrecondition = 9,
    /// It clashed with another request.
    Aborted = 10,
    /// It went past the end of something.
    OutOfRange = 11,
    /// The server does not offer that.
    Unimplemented = 12,
    /// The server is broken.
    Internal = 13,
    /// The server cannot be reached, or is closing.
    Unavailable = 14,
    /// Data has been lost for good.
    DataLoss = 15,
    /// The caller has not shown who it is.
    Unauthenticated = 16,
}

impl Code {
    /// The code with this number. Zero is success, which has none.
    pub fn from_number(number: u8) -> Option<Self> {
        const ALL: [Code; 16] = [
            Code::Cancelled,
            Code::Unknown,
            Code::InvalidArgument,
            Code::DeadlineExceeded,
            Code::NotFound,
            Code::AlreadyExists,
            Code::PermissionDenied,
            Code::ResourceExhausted,
            Code::FailedPrecondition,
            Code::Aborted,
            Code::OutOfRange,
            Code::Unimplemented,
            Code::Internal,
            Code::Unavailable,
            Code::DataLoss,
            Code::Unauthenticated,
        ];
        ALL.into_iter().find(|code| *code as u8 == number)
    }
}
