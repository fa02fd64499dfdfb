use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// Never reused, and its bytes never change: a block that must be rewritten takes a new id.
    BlockId(u64)
}

id! {
    /// A datanode's number in its cluster.
    NodeId(u32)
}

id! {
    /// Drawn at random by whoever opens the lease.
    LeaseId(u64)
}
