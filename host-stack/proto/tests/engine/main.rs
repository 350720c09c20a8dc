//! Engines against each other, on a virtual clock.

mod batches;
mod extensions;
mod faults;
mod generations;
mod hostile;
mod linux;
mod module;
mod mtu;
mod net;
mod paths;
mod protocol;
mod repair;
mod scheduling;
