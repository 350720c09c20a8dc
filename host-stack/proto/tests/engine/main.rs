//! Engines against each other, on a virtual clock.

mod batches;
mod extensions;
mod faults;
mod hostile;
mod linux;
mod net;
mod paths;
mod protocol;
mod repair;
mod scheduling;
