//! Reads and writes at the namenodes. Each write has an id, so that it runs once.

use std::collections::BTreeSet;
use std::sync::Arc;

use kerf_protocol::identity::Identity;
use kerf_protocol::namenode::{Call, Operation, Outcome, Query, Reply, Request, RequestId};
use kerf_protocol::{Error, Result};
use parking_lot::Mutex;

use crate::batches::{self, Batcher};
use crate::namenodes::Namenodes;

/// A larger transaction travels alone, so that it neither holds up others nor oversizes a batch.
const BATCHED_OPERATIONS_MAX: usize = 64;

pub struct Calls {
    pub namenodes: Arc<Namenodes>,
    reads: Batcher<Call<Query>>,
    writes: Batcher<Call<(RequestId, Vec<Operation>)>>,
    client_id: u64,
    sequences: Mutex<Sequences>,
}

#[derive(Default)]
struct Sequences {
    next: u64,
    unsettled: BTreeSet<u64>,
}

/// Settles a write when its caller stops waiting, for whatever reason.
struct Unsettled<'a>(&'a Mutex<Sequences>, u64);

impl Drop for Unsettled<'_> {
    fn drop(&mut self) {
        self.0.lock().unsettled.remove(&self.1);
    }
}

impl Calls {
    pub fn new(namenodes: Namenodes) -> Self {
        let namenodes = Arc::new(namenodes);
        let (reads, writes) = (
            Batcher::new(namenodes.clone(), Request::Read),
            Batcher::new(namenodes.clone(), Request::Write),
        );
        Self { namenodes, reads, writes, client_id: rand::random(), sequences: Mutex::default() }
    }

    pub async fn read(&self, acting_for: Option<Identity>, query: Query) -> Result<Reply> {
        self.reads.call(Call { acting_for, body: query }).await
    }

    pub async fn write(
        &self,
        acting_for: Option<Identity>,
        operations: Vec<Operation>,
    ) -> Result<Outcome> {
        let id = {
            let mut sequences = self.sequences.lock();
            let sequence = sequences.next;
            sequences.next += 1;
            sequences.unsettled.insert(sequence);
            let settled_below = sequences.unsettled.first().copied().unwrap_or(sequence);
            RequestId { client: self.client_id, sequence, settled_below }
        };
        let _unsettled = Unsettled(&self.sequences, id.sequence);
        let (is_large, call) = (
            operations.len() > BATCHED_OPERATIONS_MAX,
            Call { acting_for, body: (id, operations) },
        );
        let reply = match is_large {
            true => batches::send(&self.namenodes, Request::Write(vec![call]), 1).await?.remove(0),
            false => self.writes.call(call).await,
        };
        if let Reply::Written(outcome) = reply? {
            Ok(outcome)
        } else {
            Err(Error::unexpected_reply())
        }
    }
}
