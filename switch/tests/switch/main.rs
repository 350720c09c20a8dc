//! The switch with the compiled P4 program and the real controller, on a virtual clock.

mod bench;
mod control;
mod differential;
mod generator;
mod grpc;
mod links;
mod loading;
mod older;
mod program;
mod scale;
mod tiny;
mod wide;
