//! The names of transports. The built-in ones are variants, and a program that extends the lab may add any other.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

/// A name that is not built in. Each distinct one is stored once for the life of the process, so that it is `Copy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(&'static str);

impl Name {
    #[doc(hidden)]
    pub fn new(text: &str) -> Self {
        static KNOWN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let name = known.get(text).copied().unwrap_or_else(|| String::from(text).leak());
        known.insert(name);
        Self(name)
    }

    /// The name as it is written.
    pub fn as_str(self) -> &'static str {
        self.0
    }
}

/// Declares an enum of built-in names, with the variant `Other` for the rest.
#[doc(hidden)]
#[macro_export]
macro_rules! names {
    ($(#[$meta:meta])* pub enum $type:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$doc])* $variant,)*
            /// One that a program has added to its registry.
            Other($crate::Name),
        }

        impl $type {
            /// The one with this name. Whether it exists is for a registry to say.
            pub fn named(name: &str) -> Self {
                match name {
                    $($word => Self::$variant,)*
                    other => Self::Other($crate::Name::new(other)),
                }
            }

            /// Its name in files and on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Other(name) => name.as_str(),
                }
            }
        }
    };
}

impl Transport {
    /// Whether it is any kind of Homa, such as `homa-linux`, and so no rival.
    pub(crate) fn is_homa(self) -> bool {
        self.name().split('-').next() == Some("homa")
    }
}

names! {
    /// A competitor in the race.
    pub enum Transport {
        /// Our Homa.
        Homa = "homa",
        /// TCP with CUBIC.
        Tcp = "tcp",
        /// TCP with BBR. It runs live only.
        TcpBbr = "tcp-bbr",
        /// CUBIC, with short messages on connections of their own in the top queue.
        TcpPrio = "tcp-prio",
        /// TCP that cuts its window by the share of ECN marks.
        Dctcp = "dctcp",
        /// Bare datagrams.
        Udp = "udp",
        /// RoCEv2, with DCQCN and PFC.
        Roce = "roce",
        /// The same, with short messages on queue pairs of their own in a higher class.
        RocePrio = "roce-prio",
        /// RoCE straight on Ethernet, with PFC alone.
        RoceV1 = "roce-v1",
        /// RDMA over TCP.
        Iwarp = "iwarp",
        /// A model of InfiniBand. It is simulated only.
        Infiniband = "infiniband",
        /// A model of Omni-Path. It is simulated only.
        OmniPath = "omni-path",
    }
}

impl Transport {
    /// Its name in tables and figures, which says if it only models a network that is not Ethernet.
    #[doc(hidden)]
    pub fn label(self) -> String {
        let is_model = matches!(self, Self::Infiniband | Self::OmniPath);
        format!("{self}{}", if is_model { " (model)" } else { "" })
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Transport {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        Ok(Self::named(name))
    }
}

homafab_base::serde_as_text!(Transport);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_and_added_names_come_back_from_json() {
        let read: [Transport; 3] = serde_json::from_str(r#"["tcp-prio", "swift", "swift"]"#).unwrap();
        assert_eq!(read[0], Transport::TcpPrio);
        assert_eq!(read[1], read[2]);
        assert_ne!(read[1], Transport::named("hpcc"));
        assert_eq!(serde_json::to_string(&read).unwrap(), r#"["tcp-prio","swift","swift"]"#);
    }
}
