//! What a container or an agent is sent, so that it can make the same race as the lab.

use std::io;
use std::sync::Arc;

use homafab_network::Switches;
use homafab_results::Transport;
use homafab_traces::Recording;
use homafab_workload::Distribution;
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::experiment::Experiment;
use crate::race::Workload;

/// An experiment that needs no file, and what to do with it.
#[derive(Deserialize, Serialize)]
pub(super) struct Job {
    experiment: String,
    sizes: Vec<Distribution>,
    #[serde(default)]
    recordings: Vec<Recording>,
    pub switches: Switches,
    pub transport: Transport,
    pub captures: bool,
}

impl Job {
    pub(super) fn new(experiment: &Experiment, switches: &Switches, transport: Transport, captures: bool) -> Self {
        let sizes = experiment.traffic.iter().map(|entry| (*entry.sizes.distribution).clone()).collect();
        let recordings = experiment.traffic.iter().filter_map(|entry| entry.recording.as_deref().cloned()).collect();
        Self { experiment: experiment.to_file(), sizes, recordings, switches: switches.clone(), transport, captures }
    }

    pub(super) fn read(catalog: &Arc<Catalog>, text: &str) -> io::Result<(Self, Workload)> {
        let mut job: Self = serde_json::from_str(text)?;
        let recordings = std::mem::take(&mut job.recordings);
        let experiment =
            Experiment::parse_with_sizes(catalog, &job.experiment, &job.sizes, recordings).map_err(io::Error::other)?;
        Ok((job, Workload::new(experiment)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin;

    #[test]
    fn a_job_needs_none_of_its_traces_files() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("t.csv"), "start_us,src,dst,bytes\n7,h1,h2,300\n").unwrap();
        std::fs::write(folder.path().join("r.csv"), "TIMESTAMP,ContextTokens,GeneratedTokens\n0,1,2\n").unwrap();
        let text = "topology: { hosts: 4 }\ntraffic:\n\
                    - { pattern: trace, file: t.csv, hosts: 2, placement: random }\n\
                    - { pattern: incast, sizes: 1KB, rounds: 1 }\n\
                    - { pattern: inference, file: r.csv }";
        let here = Workload::new(Experiment::parse(text, &folder.path().join("e.yaml")).unwrap());
        drop(folder);
        let job = Job::new(here.experiment(), &Switches::default(), Transport::Homa, false);
        let (_, there) = Job::read(&builtin::CATALOG, &serde_json::to_string(&job).unwrap()).unwrap();
        assert_eq!(there, here);
        assert_eq!(there.programs.flows(), here.programs.flows());
    }
}
