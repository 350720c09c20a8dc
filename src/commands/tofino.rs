//! `homafab tofino`

use std::path::PathBuf;

use homafab_base::Port;
use homafab_controller::{Program, TofinoServer, tofino_queue_script};

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Pack the compiler's output as a P4Runtime device configuration
    #[command(after_help = "Example:\n  homafab tofino pack build/tofino --out homa.bin")]
    Pack {
        /// The folder that `p4src/compile --tofino` wrote
        folder: PathBuf,
        /// Packs for stratum_bfrt, and not for a server built on PI
        #[arg(long)]
        stratum: bool,
        /// The file to make
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Print the bfrt_python script that makes the ports' queues strict
    #[command(after_help = "Example:\n  homafab tofino queues 0 4 128 > queues.py")]
    Queues {
        /// Device ports
        #[arg(required = true, value_name = "PORT", value_parser = super::port)]
        ports: Vec<Port>,
    },
}

pub(crate) fn run(command: &Command) -> Outcome {
    match command {
        Command::Pack { folder, stratum, out } => {
            let server = if *stratum { TofinoServer::Stratum } else { TofinoServer::Pi };
            let program = Program::read_tofino(folder, server).map_err(Failure::bad_input)?;
            std::fs::write(out, program.device_config())
                .map_err(|error| Failure::failed(format!("cannot write {}: {error}", out.display())))
        }
        Command::Queues { ports } => Ok(output::line(tofino_queue_script(ports).trim_end())?),
    }
}
