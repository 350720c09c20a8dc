//! The congestion controls of the [selective-repeat engine](crate::selective), one to a file.

mod hpcc;
mod nscc;
mod paced;
mod rccc;
mod swift;

pub(crate) use hpcc::{Hpcc, HpccParameters};
pub(crate) use nscc::{Nscc, NsccParameters};
pub(crate) use paced::Paced;
pub(crate) use rccc::Rccc;
pub(crate) use swift::{Swift, SwiftParameters};
