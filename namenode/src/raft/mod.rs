//! openraft's view of the namenode: its log, its state machine and its network.

mod backup;
#[cfg(test)]
mod conformance;
mod log;
mod network;
mod state_machine;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::{Members, Outcome};
use kerf_protocol::{Error, ErrorKind, Result};
use openraft::{EmptyNode, SnapshotPolicy};

pub use self::backup::{Backup, backup};
pub use self::network::answer;
pub use self::state_machine::Shared;
use crate::namespace::Command;

/// One entry of the log: transactions that arrived together, each of which stands alone.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Batch(pub Vec<Command>);

impl std::fmt::Display for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} transactions", self.0.len())
    }
}

openraft::declare_raft_types!(
    /// Addresses are in the configuration, so that they can change while no namenode runs.
    pub Types: D = Batch, R = Vec<Result<Outcome>>, Node = EmptyNode,
);

pub type Raft = openraft::Raft<Types, state_machine::StateMachine>;
pub type Metrics = openraft::RaftMetrics<Types>;

const SNAPSHOT_FILE: &str = "snapshot";

pub async fn start(
    id: u64,
    members: Members,
    directory: &Path,
    snapshot_every_entries: u64,
    credentials: &Credentials,
    shared: Arc<Shared>,
) -> Result<Raft> {
    let founders: BTreeMap<_, _> = members.borrow().keys().map(|id| (*id, EmptyNode {})).collect();
    let config = openraft::Config {
        cluster_name: "kerf".to_owned(),
        // A follower waits out the leader's lease and then its own timeout: a second at most.
        heartbeat_interval: 120,
        election_timeout_min: 300,
        election_timeout_max: 500,
        // A namenode that comes back must not unseat a healthy leader.
        enable_pre_vote: Some(true),
        install_snapshot_timeout: 600_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(snapshot_every_entries),
        max_in_snapshot_log_to_keep: snapshot_every_entries / 10,
        ..Default::default()
    };
    let config = Arc::new(config.validate().map_err(Error::invalid)?);
    let network = network::Network { members, credentials: credentials.clone() };
    let log = log::Log::open(&directory.join("log.redb"))?;
    let machine = state_machine::StateMachine::open(directory.join(SNAPSHOT_FILE), shared)?;
    let raft = Raft::new(id, config, network, log, machine).await.map_err(stopped)?;
    if id == 0 && !raft.is_initialized().await.map_err(stopped)? {
        raft.initialize(founders).await.map_err(stopped)?;
    } else if founders.len() == 1 {
        // Alone, it has nobody to wait for.
        raft.trigger().elect(false).await.map_err(stopped)?;
    }
    Ok(raft)
}

pub fn stopped(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("Raft stopped: {cause}"))
}
