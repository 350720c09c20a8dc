//! Homa Fabric's P4 program for v1model, as p4c compiled it.
//!
//! After editing a `.p4` file, run `p4src/compile`.

/// The BMv2 JSON, which P4Runtime carries as the device configuration.
pub const BMV2_JSON: &[u8] = include_bytes!("../compiled/homa.json");

/// The P4Info, as a binary `p4.config.v1.P4Info` message.
pub const P4INFO: &[u8] = include_bytes!("../compiled/homa.p4info.bin");
