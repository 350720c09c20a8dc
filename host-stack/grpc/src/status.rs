//! Between the host stack's statuses and tonic's, whose codes have the same numbers.

use homafab_host::{Code, Status};

use crate::wire;

pub(crate) fn from_host(status: Status) -> tonic::Status {
    tonic::Status::new(tonic::Code::from_i32(status.code() as i32), status.message())
}

/// For failures of the transport. A service's own status travels in trailers, with its details.
pub(crate) fn to_host(status: &tonic::Status) -> Status {
    Status::new(Code::from_number(status.code() as u8).unwrap_or(Code::Unknown), status.message())
}

pub(crate) fn from_wire(error: wire::Error) -> tonic::Status {
    match error {
        wire::Error::MetadataTooLong => tonic::Status::resource_exhausted(error.to_string()),
        _ => tonic::Status::internal(format!("this is not gRPC over Homa: {error}")),
    }
}
