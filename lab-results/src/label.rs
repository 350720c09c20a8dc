//! The name of one of a sweep's experiments.

use serde::{Deserialize, Serialize};

/// What sets one of a sweep's experiments apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Label {
    /// The name of its case, if the file has cases.
    #[doc(hidden)]
    pub case: Option<String>,
    /// The swept keys and their values.
    #[doc(hidden)]
    pub values: Vec<(String, String)>,
}

impl Label {
    fn words(&self, with_seed: bool) -> Vec<String> {
        let values = self.values.iter().filter(|(key, _)| with_seed || key != "seed");
        self.case.iter().cloned().chain(values.map(|(key, value)| format!("{key}={value}"))).collect()
    }

    /// The same for runs that differ only in their seeds.
    #[doc(hidden)]
    pub fn group(&self) -> String {
        self.words(false).join(", ")
    }

    /// The name of the folder for its results.
    pub fn folder(&self) -> String {
        let name = self.words(true).join("_").replace(|c: char| !c.is_alphanumeric() && !"._=".contains(c), "-");
        name.trim_start_matches(['.', '-']).into()
    }
}
