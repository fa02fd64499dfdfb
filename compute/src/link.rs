//! The messages of `Service::Tasks`, between the coordinator and one executor.
//!
//! The coordinator dials, and the executor first says how many slots it has. When the link
//! breaks, both ends forget all that was done over it, so no task's status is ever lost alone.

use std::time::Duration;

use futures::Stream;
use kerf_protocol::identity::Identity;
use kerf_protocol::wire::{self, NODE_MESSAGE_BYTES_MAX, within};
use kerf_protocol::{Error, LeaseId, Result};
use kerf_warehouse::Tally;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;

/// Each end speaks at least this often.
pub const BEAT: Duration = Duration::from_millis(500);
pub const SILENCE_MAX: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// `task` is Ballista's `TaskDefinition`.
    Run {
        task: Vec<u8>,
        user: Identity,
        lease: LeaseId,
    },
    /// Stop the tasks of this job of Ballista's, and delete their files.
    Forget(String),
    Beat,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    /// `status` is Ballista's `TaskStatus`.
    Ended {
        status: Vec<u8>,
        outcome: Result<Tally, Error>,
    },
    Beat,
}

/// The other end's messages. Waiting for one may be dropped without losing it.
pub fn messages<T: DeserializeOwned>(
    from: impl AsyncRead + Unpin,
) -> impl Stream<Item = Result<T>> {
    futures::stream::unfold(from, |mut from| async {
        Some((within(SILENCE_MAX, wire::receive(&mut from, NODE_MESSAGE_BYTES_MAX)).await, from))
    })
}
