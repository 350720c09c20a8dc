//! The keys of the `trace` pattern.

use std::collections::BTreeMap;

use homafab_base::ByteSize;
use homafab_base::settings::{SettingError, within};
use homafab_workload::collective::{CHUNKS, DEFAULT_CHUNK};
use homafab_workload::{Pattern, Site};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;
use crate::error;
use crate::files::{Files, extension};
use crate::formats::{aicb, chakra, csv, goal, htsim, simai};
use crate::graph::Graph;
use crate::lines::Lines;
use crate::replay::Replay;
use crate::shelf::{Recording, Shelf};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Csv,
    Htsim,
    Chakra,
    Goal,
    Simai,
    Aicb,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TimeUnit {
    Us,
    Ns,
    Ps,
}

/// A trace to replay.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TraceSettings {
    /// The trace, relative to the experiment. For Chakra, any rank's file.
    file: String,
    /// The default goes by the file's extension.
    format: Option<Format>,
    /// Divides the trace's times. The default is 1.
    speed: Option<f64>,
    /// For `csv`: the file's own name for each column that has another, as in `{ src: client }`.
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<BTreeMap<String, String>>,
    /// For `htsim`: the unit of `start`. The default is `us`.
    #[serde(skip_serializing_if = "Option::is_none")]
    time_unit: Option<TimeUnit>,
    /// For `chakra`, `simai` and `aicb`: how many ranks run the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<u32>,
    /// The longest message that a collective's buffer is cut into. The default is 512KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    chunk: Option<ByteSize>,
}

impl TraceSettings {
    /// Fills in the defaults, and reads the trace.
    pub fn build(&mut self, site: &mut Site, shelf: &mut Shelf) -> Result<Box<dyn Pattern>, SettingError> {
        let format = self.complete_format()?;
        let is_a_job = matches!(format, Format::Chakra | Format::Simai | Format::Aicb);
        let misplaced = [
            ("columns", self.columns.is_some() && format != Format::Csv),
            ("time_unit", self.time_unit.is_some() && format != Format::Htsim),
            ("ranks", self.ranks.is_some() && !is_a_job),
            ("chunk", self.chunk.is_some() && !is_a_job),
        ];
        if let Some((key, _)) = misplaced.into_iter().find(|(_, is_misplaced)| *is_misplaced) {
            return Err(SettingError::at(key, "this key is for another `format`: remove it"));
        }
        let names: Vec<_> = csv::COLUMNS.iter().map(|column| column.names[0]).collect();
        if let Some((name, _)) = self.columns.iter().flatten().find(|(name, _)| !names.contains(&name.as_str())) {
            let rule = format!("its keys are {}, and its values the file's own names", names.join(", "));
            return Err(SettingError::at("columns", format!("there is no column {name:?}: {rule}")));
        }
        self.ranks.map(|ranks| within("ranks", ranks, 2..=site.hosts())).transpose()?;
        let chunk = within("chunk", self.chunk.unwrap_or(DEFAULT_CHUNK), CHUNKS)?.0;
        let bounds = Bounds::new(site, &mut self.speed)?;
        let read = |files: &Files| Ok(Recording { graph: self.read(format, files, bounds)?, ..Recording::default() });
        let recording = shelf.get(&self.file, format!("{self:?} {bounds:?}"), read)?;
        Ok(Box::new(Replay::new(recording, site, chunk)))
    }

    fn complete_format(&mut self) -> Result<Format, SettingError> {
        let format = match (self.format, &*extension(&self.file)) {
            // AICB writes both, and people call both SimAI's.
            (Some(Format::Simai), "csv") => Format::Aicb,
            (Some(format), _) => format,
            (None, "csv" | "tsv") => Format::Csv,
            (None, "cm") => Format::Htsim,
            (None, "et") => Format::Chakra,
            (None, "goal") => Format::Goal,
            (None, "txt") => Format::Simai,
            (None, _) => {
                let fix = "set `format` to csv, htsim, chakra, goal, simai or aicb";
                return Err(SettingError::at("file", format!("its extension does not say what it holds: {fix}")));
            }
        };
        Ok(*self.format.insert(format))
    }

    fn read(&self, format: Format, files: &Files, bounds: Bounds) -> error::Result<Graph> {
        let lines = || files.open(&self.file).map(Lines::new);
        match format {
            Format::Csv => csv::read(lines()?, &self.columns.clone().unwrap_or_default(), bounds),
            Format::Htsim => {
                htsim::read(lines()?, self.time_unit.map(|unit| [1e-6, 1e-9, 1e-12][unit as usize]), bounds)
            }
            Format::Chakra => chakra::read(files, &self.file, self.ranks, bounds),
            Format::Goal => goal::read(lines()?, bounds),
            Format::Simai => simai::read(lines()?, self.ranks, bounds),
            Format::Aicb => aicb::read(lines()?, self.ranks, bounds),
        }
    }
}
