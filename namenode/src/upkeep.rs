//! What the leader does unasked: it repairs, expires leases, and empties the trash.

use std::time::{Duration, Instant};

use kerf_protocol::identity::Identity;
use kerf_protocol::namenode::{LEASE_TIMEOUT, Operation, WRITER_TIMEOUT};
use kerf_protocol::{Result, now_ms};

use crate::namespace::{Caller, Command};
use crate::raft;
use crate::server::Namenode;

pub const TICK: Duration = Duration::from_millis(500);
pub const SWEEP_BLOCKS_PER_TICK: usize = 200_000;
/// Calls wait while the sweep holds the state, so it lets go after this many blocks.
const SWEEP_BLOCKS_PER_LOCK: usize = 5_000;

impl Namenode {
    /// Returns only when Raft has stopped.
    pub(crate) async fn keep_up(&self, own: Identity, trash_time: Duration) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            self.raft.is_initialized().await.map_err(raft::stopped)?;
            if !self.raft.is_leader() {
                self.lease_ages.lock().clear();
                continue;
            }
            let mut chores = self.age_leases();
            chores.extend(
                self.shared
                    .applied
                    .read()
                    .namespace
                    .trash_chores(now_ms(), trash_time.as_millis() as u64),
            );
            let caller = Caller { user: own.clone(), via_node: true };
            let command = |chore| Command {
                caller: caller.clone(),
                id: None,
                now_ms: now_ms(),
                operations: vec![chore],
            };
            if !chores.is_empty() {
                // If this fails, leadership has moved, and the new leader does it.
                let _ = tokio::time::timeout(
                    TICK,
                    self.propose(chores.into_iter().map(command).collect()),
                )
                .await;
            }
            self.repair().await;
        }
    }

    /// Dispatches first, so that a block that was filed a moment ago has a tick to be reported.
    async fn repair(&self) {
        for step in 0..=SWEEP_BLOCKS_PER_TICK / SWEEP_BLOCKS_PER_LOCK {
            {
                let applied = self.shared.applied.read();
                let (mut datanodes, mut repair) =
                    (self.shared.datanodes.lock(), self.repair.lock());
                if step == 0 {
                    repair.dispatch(&mut datanodes, &applied.namespace, Instant::now());
                } else if repair.sweep(
                    &datanodes,
                    &applied.namespace,
                    SWEEP_BLOCKS_PER_LOCK,
                    Instant::now(),
                ) {
                    return;
                }
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Adds a tick to every lease's age, and returns the releases that are due.
    fn age_leases(&self) -> Vec<Operation> {
        let applied = self.shared.applied.read();
        let (namespace, mut ages) = (&applied.namespace, self.lease_ages.lock());
        *ages = namespace
            .lease_ids()
            .map(|lease| (lease, ages.get(&lease).copied().unwrap_or_default() + TICK))
            .collect();
        let expired = ages.iter().filter(|(lease, age)| {
            **age > if namespace.is_writer(**lease) { WRITER_TIMEOUT } else { LEASE_TIMEOUT }
        });
        expired.map(|(lease, _)| Operation::ReleaseLease(*lease)).collect()
    }
}
