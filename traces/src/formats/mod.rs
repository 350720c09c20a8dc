//! One reader for each format of trace. Each makes a graph.

pub(crate) mod aicb;
pub(crate) mod chakra;
pub(crate) mod csv;
pub(crate) mod goal;
pub(crate) mod htsim;
pub(crate) mod simai;
