//! Answers calls: writes go through Raft, and reads wait until leadership is confirmed.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kerf_protocol::identity::{Credentials, Identity};
use kerf_protocol::namenode::{
    Block, Cluster, File, Input, LEASE_TIMEOUT, LocatedBlock, Operation, Outcome, Query, Reply,
    Request, RequestId,
};
use kerf_protocol::{Error, ErrorKind, LeaseId, Path, Result, now_ms, rpc, stored};
use openraft::ReadPolicy;
use parking_lot::Mutex;

use crate::datanodes::SILENCE_MAX;
use crate::namespace::{Caller, Command};
use crate::raft::{self, Raft, Shared};

pub struct Config {
    /// This namenode's place in `namenodes`.
    pub id: usize,
    pub namenodes: Vec<SocketAddr>,
    /// How many datanodes the cluster has, dead or alive. With one, a single replica is enough.
    pub datanodes: usize,
    pub directory: PathBuf,
    pub snapshot_every_entries: u64,
    pub credentials: Credentials,
}

/// Serves until Raft stops, which a failed disk causes.
pub async fn run(config: Config) -> Result<()> {
    let Config { id, namenodes, datanodes, directory, snapshot_every_entries, credentials } =
        config;
    let address =
        namenodes.get(id).ok_or_else(|| Error::invalid("no address for this namenode"))?;
    let server = rpc::Server::bind(*address, &credentials)?;
    stored::create_directory(&directory)?;
    let shared = Arc::<Shared>::default();
    let raft = raft::start(
        id,
        &namenodes,
        &directory,
        snapshot_every_entries,
        &credentials,
        shared.clone(),
    );
    let namenode = Arc::new(Namenode {
        id,
        datanodes,
        raft: raft.await?,
        shared,
        started: Instant::now(),
        lease_ages: Mutex::default(),
    });
    let answering = namenode.clone();
    tokio::spawn(server.serve(move |peer, request| answering.clone().answer(peer, request)));
    let own_identity = Caller { user: credentials.identity().clone(), via_node: true };
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        namenode.raft.is_initialized().await.map_err(raft::stopped)?;
        let expired = namenode.age_leases();
        if !expired.is_empty() {
            // If this fails, leadership has moved, and the new leader counts anew.
            let _ = namenode.write(own_identity.clone(), None, expired).await;
        }
    }
}

struct Namenode {
    id: usize,
    datanodes: usize,
    raft: Raft,
    shared: Arc<Shared>,
    started: Instant,
    /// Seconds as the leader since each lease was renewed. Counted, not read from a clock, so
    /// that a namenode that wakes from a freeze expires nothing.
    lease_ages: Mutex<HashMap<LeaseId, u64>>,
}

impl Namenode {
    async fn answer(self: Arc<Self>, peer: Identity, request: Request) -> Result<Reply> {
        let via_node = peer.is_node();
        let caller = |acting_for: Option<Identity>| match acting_for {
            Some(_) if !via_node => Err(Error::denied("only nodes act for others")),
            user => Ok(Caller { user: user.unwrap_or(peer), via_node }),
        };
        match request {
            Request::Read { acting_for, query } => {
                let caller = caller(acting_for)?;
                self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(not_leader)?;
                self.read(&caller, query)
            }
            Request::Write { acting_for, id, operations } => {
                Ok(Reply::Written(self.write(caller(acting_for)?, Some(id), operations).await?))
            }
            Request::Heartbeat(beat) if via_node => {
                let applied = self.shared.applied.read();
                let mut datanodes = self.shared.datanodes.lock();
                Ok(Reply::Orders(datanodes.hear(beat, &applied.namespace, Instant::now())?))
            }
            Request::Raft(message) if via_node => {
                Ok(Reply::Raft(raft::answer(&self.raft, &message).await?))
            }
            Request::Heartbeat(_) | Request::Raft(_) => {
                Err(Error::denied("only nodes may send that"))
            }
        }
    }

    async fn write(
        &self,
        caller: Caller,
        id: Option<RequestId>,
        operations: Vec<Operation>,
    ) -> Result<Outcome> {
        let command = Command { caller, id, now_ms: now_ms(), operations };
        self.raft.client_write(command).await.map_err(not_leader)?.data
    }

    fn read(&self, caller: &Caller, query: Query) -> Result<Reply> {
        let applied = self.shared.applied.read();
        let (namespace, user, now) = (&applied.namespace, &caller.user, Instant::now());
        let datanodes = || self.shared.datanodes.lock();
        let locate = |path: &Path, blocks: &[Block]| {
            let datanodes = datanodes();
            let located =
                |&block: &Block| LocatedBlock { block, holders: datanodes.locate(block.id, now) };
            File { path: path.clone(), blocks: blocks.iter().map(located).collect() }
        };
        Ok(match query {
            Query::Status(path) => Reply::Status(namespace.status(user, path)?),
            Query::List { directory, after } => {
                Reply::Listing(namespace.list(user, &directory, after.as_deref())?)
            }
            Query::Open(path) => Reply::File(locate(&path, namespace.blocks(user, &path)?)),
            Query::Pinned(lease) => {
                let inputs = namespace.lease(user, lease)?.pins.iter().map(|pin| Input {
                    path: pin.path.clone(),
                    files: pin.files.as_ref().map(|files| {
                        files.iter().map(|(path, blocks)| locate(path, blocks)).collect()
                    }),
                });
                Reply::Inputs(inputs.collect())
            }
            Query::Records(prefixes) => {
                let records = prefixes.iter().flat_map(|prefix| namespace.records(caller, prefix));
                Reply::Records(records.cloned().collect())
            }
            Query::Locate(block) if namespace.is_freed(block) => {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    "the file was deleted while it was read",
                ));
            }
            Query::Locate(block) => Reply::Locations(datanodes().locate(block, now)),
            Query::Place { replication, near, avoid } => {
                let wanted = self.datanodes.min(replication.into());
                Reply::Locations(datanodes().place(wanted, near, &avoid, now)?)
            }
            Query::Renew(lease) => {
                namespace.lease(user, lease)?;
                self.lease_ages.lock().remove(&lease);
                Reply::Done
            }
            Query::Cluster => {
                let live = datanodes().live(now);
                let settled = live.len() >= self.datanodes || now > self.started + SILENCE_MAX;
                Reply::Cluster(Cluster { leader: self.id, live, settled })
            }
        })
    }

    /// Adds a second to every lease's age, and returns the releases that are due.
    fn age_leases(&self) -> Vec<Operation> {
        let applied = self.shared.applied.read();
        let mut ages = self.lease_ages.lock();
        let leading = self.raft.is_leader();
        let leases = applied.namespace.lease_ids().filter(|_| leading);
        *ages = leases.map(|lease| (lease, ages.get(&lease).unwrap_or(&0) + 1)).collect();
        let expired = ages.iter().filter(|(_, age)| **age > LEASE_TIMEOUT.as_secs());
        expired.map(|(lease, _)| Operation::ReleaseLease(*lease)).collect()
    }
}

fn not_leader(_: impl std::error::Error) -> Error {
    Error::new(ErrorKind::NotLeader, "no namenode leads: a majority of them must be running")
}
