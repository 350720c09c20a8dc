use tonic::Status;

use crate::proto::v1::{Entity, ForwardingPipelineConfig, Update};

/// Why a switch did not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing that speaks P4Runtime answered in time, or the connection broke.
    #[error("cannot reach a P4Runtime server at {target}: {cause}")]
    Unreachable {
        /// The address that was tried.
        target: String,
        /// What went wrong.
        cause: String,
    },
    /// Another controller holds the switch.
    #[error("another controller is primary, with election id {primary}; ours is {ours}")]
    NotPrimary {
        /// The other controller's election id.
        primary: u128,
        /// This controller's.
        ours: u128,
    },
    /// The switch refused a whole request.
    #[error("the switch answered {:?}: {}", .0.code(), .0.message())]
    Refused(#[from] Status),
    /// Some updates of a batch failed, and the others were applied. Each failure has its index.
    #[error("{} updates failed", .0.len())]
    Updates(Vec<(usize, Status)>),
}

/// A switch, as P4Runtime presents it.
pub trait Target {
    /// The P4Info and cookie of the program that runs, if one does.
    fn pipeline(&mut self) -> Result<Option<ForwardingPipelineConfig>, Error>;

    /// Replaces the program, which wipes every table.
    fn set_pipeline(&mut self, config: ForwardingPipelineConfig) -> Result<(), Error>;

    /// Applies a batch. It is not atomic: packets may see part of it, and part of it may fail.
    fn write(&mut self, updates: Vec<Update>) -> Result<(), Error>;

    /// Reads whatever matches each of the entities.
    fn read(&mut self, entities: Vec<Entity>) -> Result<Vec<Entity>, Error>;
}
