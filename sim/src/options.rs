//! How a run is simulated. None of this changes its results.

#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Options {
    /// How many threads share the run.
    pub threads: usize,
    /// Whether payloads are made and checked byte for byte. Otherwise they are only lengths.
    pub verifies: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { threads: 1, verifies: false }
    }
}
