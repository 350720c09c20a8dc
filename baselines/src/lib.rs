//! Homa's rivals. [`transports`] has each as a plug-in for the lab.
//!
//! Their engines have no I/O and no clock: packets or bytes go in with the time, and packets or bytes come out. Only
//! the feature `kernel` does I/O. It runs the TCP rivals live, on Linux's sockets.
//!
//! The RDMA transports, [`roce`] and [`iwarp`], are both used through [`verbs`].
//!
//! ```
//! use homafab_base::packet::{Batch, PacketEngine};
//! use homafab_base::{BitRate, Level, MacAddr, Time};
//! use homafab_baselines::roce::{Address, Config, Peer, Roce};
//! use homafab_baselines::verbs::{Device, Operation, Work};
//!
//! let addresses = [1, 2].map(|host| Address { ip: [10, 0, 0, host].into(), mac: MacAddr::zero() });
//! let [(mut sender, _, out, data), (mut receiver, queue, into, room)] = [0, 1].map(|host| {
//!     let mut device = Roce::<Vec<u8>>::new(addresses[host], Config::new(BitRate::from_mbps(10_000)));
//!     let queue = device.verbs().create_queue();
//!     let pair = device.create_pair(queue, Level::LOWEST, 0);
//!     device.connect(pair, Peer { address: addresses[1 - host], queue_pair: pair.number(), psn: 0 });
//!     let local = device.verbs().regions.register(vec![host as u8; 4], &[]);
//!     (device, queue, pair, local)
//! });
//!
//! receiver.verbs().post_receive(into, 7, room)?;
//! sender.post(out, Work { id: 1, local: data, operation: Operation::Send })?;
//! let mut batch = Batch::new(16);
//! sender.send_packets(Time::ZERO, &mut batch);
//! for packet in batch.packets() {
//!     receiver.receive_packet(Time::ZERO, packet);
//! }
//! assert_eq!(receiver.verbs().poll(queue).unwrap().id, 7);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod compat;
pub mod congestion;
mod controls;
pub mod iwarp;
pub mod roce;
mod selective;
pub mod tcp;
pub mod transports;
pub mod udp;
pub mod verbs;
