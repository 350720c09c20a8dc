//! A software switch for p4c's v1model output, with real link clocks and strict-priority queues.
//!
//! It knows nothing of Homa: what it does with a packet comes from the program that a controller
//! installs. [`Switch`] has no I/O and no clock. [`Server`] puts it behind P4Runtime, and
//! [`live`] attaches it to interfaces. Those two need the features `server` and `live`, which are on by default.
//!
//! ```
//! use homafab_base::{ByteSize, Port, Time};
//! use homafab_controller::{Controller, Fabric};
//! use homafab_switch::{PortConfig, Switch, Units};
//!
//! let ports = [1, 2, 3].map(|port| (Port(port), PortConfig { link: None, buffer: ByteSize(100_000) }));
//! let mut controller = Controller::install(Switch::new(ports, Units::Tofino, 1), false)?;
//! controller.route(&Fabric::star(3), 0)?;
//!
//! let (switch, broadcast, mut left) = (controller.target(), [0xFF; 60], Vec::new());
//! switch.receive(Time::ZERO, Port(1), &broadcast, &mut |_, port, _| left.push(port));
//! switch.advance(Time::ZERO, &mut |_, port, _| left.push(port));
//! assert_eq!(left, [Port(2), Port(3)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod compiler;
mod control;
#[doc(hidden)]
pub mod differential;
#[cfg(all(feature = "live", target_os = "linux"))]
pub mod live;
mod lossless;
mod pipeline;
mod program;
#[cfg(feature = "server")]
mod server;
pub mod stf;
mod switch;
mod traffic;

#[doc(hidden)]
pub use control::Notice;
pub use lossless::FlowControl;
#[cfg(feature = "server")]
pub use server::{CpuPort, Server, ServerOptions};
pub use switch::{Counts, LinkChange, Losses, PortTraffic, SharedSwitch, Switch};
#[doc(hidden)]
pub use switch::{Direction, Tap};
pub use traffic::{CELL_BYTES, PortConfig, PortStats, Units};
