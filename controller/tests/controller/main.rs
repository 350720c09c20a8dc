//! The controller, against the embedded switch in the same process.

mod plans;
mod pushes;
mod reading;
mod rig;
mod topologies;
mod watching;
