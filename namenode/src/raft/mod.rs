//! openraft's view of the namenode: its log, its state machine and its network.

#[cfg(test)]
mod conformance;
mod log;
mod network;
mod state_machine;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::Outcome;
use kerf_protocol::{Error, ErrorKind, Result};
use openraft::{EmptyNode, SnapshotPolicy};

pub use self::network::answer;
pub use self::state_machine::Shared;
use crate::namespace::Command;

openraft::declare_raft_types!(
    /// A namenode's id is its place in the configuration, which also gives its address.
    pub Types: D = Command, R = Result<Outcome>, Node = EmptyNode,
);

pub type Raft = openraft::Raft<Types, state_machine::StateMachine>;

pub async fn start(
    id: usize,
    members: &[SocketAddr],
    directory: &Path,
    snapshot_every_entries: u64,
    credentials: &Credentials,
    shared: Arc<Shared>,
) -> Result<Raft> {
    let alone = members.len() == 1;
    let config = openraft::Config {
        cluster_name: "kerf".to_owned(),
        heartbeat_interval: if alone { 10 } else { 150 },
        election_timeout_min: if alone { 30 } else { 600 },
        election_timeout_max: if alone { 60 } else { 1000 },
        // A namenode that comes back must not unseat a healthy leader.
        enable_pre_vote: Some(true),
        install_snapshot_timeout: 600_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(snapshot_every_entries),
        max_in_snapshot_log_to_keep: snapshot_every_entries / 10,
        ..Default::default()
    };
    let config = Arc::new(config.validate().map_err(Error::invalid)?);
    let network = network::Network::new(members, credentials)?;
    let log = log::Log::open(&directory.join("log.redb"))?;
    let machine = state_machine::StateMachine::open(directory.join("snapshot"), shared)?;
    let raft = Raft::new(id as u64, config, network, log, machine).await.map_err(stopped)?;
    if id == 0 && !raft.is_initialized().await.map_err(stopped)? {
        let voters: BTreeMap<_, _> =
            (0..members.len() as u64).map(|id| (id, EmptyNode {})).collect();
        raft.initialize(voters).await.map_err(stopped)?;
    }
    Ok(raft)
}

pub fn stopped(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("Raft stopped: {cause}"))
}
