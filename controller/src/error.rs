use homafab_p4runtime as p4runtime;

/// Why the controller could not do its work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The switch could not be reached, or refused a request.
    #[error(transparent)]
    Switch(#[from] p4runtime::Error),
    /// The switch has no program.
    #[error("the switch has no program yet")]
    NoProgram,
    /// The switch runs a program that lacks something which the controller needs.
    #[error("the switch runs a different P4 program ({0})")]
    ForeignProgram(String),
    /// One write of a batch failed.
    #[error("the switch refused to {change}: {cause}")]
    Write {
        /// The table and the entry.
        change: String,
        /// What the switch said.
        cause: String,
    },
    /// What was read back is not what was written.
    #[error("the switch does not hold what was written: it would still have to {0}")]
    Unverified(String),
    /// The request is past one of the P4 program's limits.
    #[error("{0}")]
    Limit(String),
}

impl From<p4runtime::Status> for Error {
    fn from(status: p4runtime::Status) -> Self {
        Self::ForeignProgram(status.message().into())
    }
}
