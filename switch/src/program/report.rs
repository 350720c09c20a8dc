//! What a program tells the world beside packets: digests, log lines and failed assertions.

use super::Slot;

/// One place in the program that reports, and the values that it passes on.
#[derive(Debug)]
pub(crate) struct Report {
    pub kind: ReportKind,
    pub slots: Vec<Slot>,
}

#[derive(Debug)]
pub(crate) enum ReportKind {
    /// With its name in the P4Info.
    Digest(String),
    Log(LogFormat),
    /// A failed `assert` or `assume`, with where it is in the source.
    Failure(String),
}

/// The text of a `log_msg`.
#[derive(Debug)]
pub(crate) struct LogFormat {
    /// For each value, the text before it and whether it has a sign.
    pub values: Vec<(String, bool)>,
    pub end: String,
}

impl LogFormat {
    /// In decimal, as BMv2 prints them.
    pub(crate) fn fill(&self, values: &[u128]) -> String {
        let parts = self.values.iter().zip(values).map(|((before, is_signed), value)| match is_signed {
            true => format!("{before}{}", *value as i128),
            false => format!("{before}{value}"),
        });
        parts.chain([self.end.clone()]).collect()
    }
}
