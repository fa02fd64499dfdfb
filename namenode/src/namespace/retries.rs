//! The results of writes whose clients may still ask again.

use std::collections::BTreeMap;

use kerf_protocol::namenode::{Outcome, RequestId};
use kerf_protocol::{Error, Result};
use serde::{Deserialize, Serialize};

/// Far longer than any client goes on retrying.
const MEMORY_MS: u64 = 10 * 60 * 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retries {
    /// By user too, so that nobody can read or block another's writes by guessing an id.
    clients: BTreeMap<(u64, String), Client>,
    swept_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Client {
    settled_below: u64,
    results: BTreeMap<u64, Result<Outcome>>,
    last_write_ms: u64,
}

impl Retries {
    /// The answer to a request that must not run (again).
    pub fn recall(&self, user: &str, id: RequestId) -> Option<Result<Outcome>> {
        let client = self.clients.get(&(id.client, user.to_owned()))?;
        if id.sequence < client.settled_below {
            return Some(Err(Error::invalid("a late copy of a request that is settled")));
        }
        client.results.get(&id.sequence).cloned()
    }

    pub fn remember(&mut self, user: &str, id: RequestId, now_ms: u64, result: Result<Outcome>) {
        if now_ms.abs_diff(self.swept_ms) > MEMORY_MS {
            // Idle since before the previous sweep: one jump of a clock then forgets nothing.
            let previous_sweep_ms = std::mem::replace(&mut self.swept_ms, now_ms);
            self.clients.retain(|_, client| client.last_write_ms >= previous_sweep_ms);
        }
        let client = self.clients.entry((id.client, user.to_owned())).or_default();
        client.settled_below = client.settled_below.max(id.settled_below);
        client.results = client.results.split_off(&client.settled_below);
        client.results.insert(id.sequence, result);
        client.last_write_ms = now_ms.max(self.swept_ms);
    }
}
