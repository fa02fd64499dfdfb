//! Answers calls: writes go through Raft, and reads wait until leadership is confirmed.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kerf_protocol::health::Health;
use kerf_protocol::identity::{Credentials, Identity, Role};
use kerf_protocol::namenode::{
    BATCH_CALLS_MAX, Block, Call, Cluster, File, Input, Members, Outcome, Query, Reply, Request,
};
use kerf_protocol::{Error, ErrorKind, LeaseId, Path, Result, now_ms, rpc, stored};
use openraft::{EmptyNode, ReadPolicy};
use parking_lot::Mutex;

use crate::namespace::{Caller, Command};
use crate::raft::{self, Batch, Raft, Shared};
use crate::replicas::{Repair, SILENCE_MAX};

const CATCH_UP_PATIENCE: Duration = Duration::from_secs(25);

pub struct Config {
    pub id: u64,
    /// Namenode 0 founds the cluster with those that this holds at its first start.
    pub members: Members,
    /// How many datanodes the cluster has, dead or alive. With one, a single replica is enough.
    pub datanodes: tokio::sync::watch::Receiver<usize>,
    pub directory: PathBuf,
    pub snapshot_every_entries: u64,
    /// How long a datanode may be silent before its replicas are made again.
    pub repair_delay: Duration,
    pub trash_time: Duration,
    pub credentials: Credentials,
}

/// Serves until Raft stops, which a failed disk causes.
pub async fn run(config: Config) -> Result<()> {
    let Config {
        id,
        members,
        datanodes,
        directory,
        snapshot_every_entries,
        repair_delay,
        trash_time,
        credentials,
    } = config;
    let address = members
        .borrow()
        .get(&id)
        .copied()
        .ok_or_else(|| Error::invalid("no address for this namenode"))?;
    let server = rpc::Server::bind(address, &credentials)?;
    stored::create_directory(&directory)?;
    let shared = Arc::<Shared>::default();
    let raft = raft::start(
        id,
        members.clone(),
        &directory,
        snapshot_every_entries,
        &credentials,
        shared.clone(),
    )
    .await?;
    let started = Instant::now();
    let repair = Mutex::new(Repair::new(repair_delay, started));
    let namenode = Arc::new(Namenode {
        id,
        datanodes,
        raft,
        shared,
        started,
        repair,
        lease_ages: Mutex::default(),
    });
    let answering = namenode.clone();
    tokio::spawn(server.serve(move |peer, request| {
        let (answer, members) = (answering.clone().answer(peer, request), members.clone());
        async move {
            match answer.await {
                Err(error) if error.kind == ErrorKind::NotLeader => {
                    Ok(Reply::Elsewhere(members.borrow().values().copied().collect()))
                }
                answer => answer,
            }
        }
    }));
    namenode.keep_up(credentials.identity().clone(), trash_time).await
}

pub struct Namenode {
    id: u64,
    datanodes: tokio::sync::watch::Receiver<usize>,
    started: Instant,
    pub raft: Raft,
    pub shared: Arc<Shared>,
    /// Locked after those in `shared`.
    pub repair: Mutex<Repair>,
    /// Time as the leader since each lease was renewed. Counted, not read from a clock, so that a
    /// namenode that wakes from a freeze expires nothing.
    pub lease_ages: Mutex<HashMap<LeaseId, Duration>>,
}

fn callers<T>(peer: &Identity, calls: Vec<Call<T>>) -> Result<Vec<(Caller, T)>> {
    if calls.len() > BATCH_CALLS_MAX {
        return Err(Error::invalid(format!("a batch may have {BATCH_CALLS_MAX} calls")));
    }
    let via_node = peer.is_node();
    let caller = |Call { acting_for, body }| match acting_for {
        Some(_) if !via_node => Err(Error::denied("only nodes act for others")),
        user => Ok((Caller { user: user.unwrap_or_else(|| peer.clone()), via_node }, body)),
    };
    calls.into_iter().map(caller).collect()
}

impl Namenode {
    async fn answer(self: Arc<Self>, peer: Identity, request: Request) -> Result<Reply> {
        match request {
            Request::Read(calls) => {
                self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(not_leader)?;
                let mut replies = Vec::new();
                for (caller, query) in callers(&peer, calls)? {
                    replies.push(match query {
                        Query::Backup if caller.user.role != Role::User => {
                            raft::backup(&self.shared).await.map(Reply::Backup)
                        }
                        query => self.read(&caller, query),
                    });
                }
                Ok(Reply::Batch(replies))
            }
            Request::Write(calls) => {
                let command = |(caller, (id, operations))| Command {
                    caller,
                    id: Some(id),
                    now_ms: now_ms(),
                    operations,
                };
                let outcomes =
                    self.propose(callers(&peer, calls)?.into_iter().map(command).collect()).await?;
                Ok(Reply::Batch(
                    outcomes.into_iter().map(|outcome| outcome.map(Reply::Written)).collect(),
                ))
            }
            Request::Heartbeat(beat) if peer.is_node() => {
                let applied = self.shared.applied.read();
                Ok(Reply::Orders(self.shared.datanodes.lock().hear(
                    beat,
                    &applied.namespace,
                    Instant::now(),
                )?))
            }
            Request::Raft(message) if peer.is_node() => {
                Ok(Reply::Raft(raft::answer(&self.raft, &message).await?))
            }
            Request::SetNamenodes(voters) if peer.role != Role::User => {
                self.set_namenodes(voters).await.map(|()| Reply::Done)
            }
            _ => {
                Err(Error::denied("Permission denied: only nodes and administrators may send that"))
            }
        }
    }

    pub async fn propose(&self, commands: Vec<Command>) -> Result<Vec<Result<Outcome>>> {
        Ok(self.raft.client_write(Batch(commands)).await.map_err(not_leader)?.data)
    }

    async fn set_namenodes(&self, voters: BTreeSet<u64>) -> Result<()> {
        if voters.is_empty() {
            return Err(Error::invalid("a cluster needs a namenode"));
        }
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(not_leader)?;
        let (present, needed) =
            (self.shared.applied.read().voters(), self.shared.applied.read().index());
        for &new in voters.difference(&present) {
            self.raft.add_learner(new, EmptyNode {}, false).await.map_err(not_leader)?;
            let has_caught_up = |metrics: &raft::Metrics| {
                let matched =
                    metrics.replication.as_ref().and_then(|progress| *progress.get(&new)?);
                matched.is_some_and(|matched| matched.index >= needed)
            };
            let caught_up =
                self.raft.wait(Some(CATCH_UP_PATIENCE)).metrics(has_caught_up, "catching up").await;
            caught_up.map_err(|_| {
                Error::invalid(format!(
                    "namenode {new} has not caught up; check that it runs, and try again"
                ))
            })?;
        }
        self.raft.change_membership(voters, false).await.map(drop).map_err(not_leader)
    }

    fn read(&self, caller: &Caller, query: Query) -> Result<Reply> {
        let applied = self.shared.applied.read();
        let (namespace, user, now) = (&applied.namespace, &caller.user, Instant::now());
        let datanodes = || self.shared.datanodes.lock();
        let locate = |path: &Path, blocks: &[Block]| {
            let datanodes = datanodes();
            File {
                path: path.clone(),
                blocks: blocks.iter().map(|block| datanodes.locate(*block, now)).collect(),
            }
        };
        Ok(match query {
            Query::Status(path) => Reply::Status(namespace.status(user, path)?),
            Query::List { directory, after } => {
                Reply::Listing(namespace.list(user, &directory, after.as_deref())?)
            }
            Query::Usage(path) => Reply::Usage(namespace.usage(user, &path)?),
            Query::Open(path) => {
                Reply::File(locate(&path, &namespace.content(user, &path)?.blocks))
            }
            Query::Pinned(lease) => {
                let inputs = namespace.lease(user, lease)?.pins.iter().map(|pin| Input {
                    path: pin.path.clone(),
                    files: pin.files.as_ref().map(|files| {
                        files.iter().map(|(path, blocks)| locate(path, blocks)).collect()
                    }),
                });
                Reply::Inputs(inputs.collect())
            }
            Query::Records(prefixes) => Reply::Records(
                prefixes
                    .iter()
                    .flat_map(|prefix| namespace.records(caller, prefix))
                    .cloned()
                    .collect(),
            ),
            Query::Locate(block) if namespace.is_freed(block) => {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    "the file was deleted while it was read",
                ));
            }
            Query::Locate(id) => {
                Reply::Locations(datanodes().locate(Block { id, bytes: 0 }, now).holders)
            }
            Query::Place { replication, near, avoid } => {
                let wanted = self.datanodes.borrow().min(replication.into());
                Reply::Locations(datanodes().place(namespace, wanted, near, &avoid, now)?)
            }
            Query::Renew(lease) => {
                namespace.lease(user, lease)?;
                self.lease_ages.lock().remove(&lease);
                Reply::Done
            }
            Query::Cluster => {
                let live = datanodes().live(now);
                let settled =
                    live.len() >= *self.datanodes.borrow() || now > self.started + SILENCE_MAX;
                Reply::Cluster(Cluster { leader: self.id, live, settled })
            }
            Query::Health => {
                let datanodes = datanodes().health(namespace, now);
                let (repair, namenodes) =
                    (self.repair.lock(), applied.voters().into_iter().collect());
                Reply::Health(Health {
                    leader: self.id,
                    namenodes,
                    datanodes,
                    census: repair.census,
                    chores: repair.chores(),
                })
            }
            Query::Backup => {
                return Err(Error::denied(
                    "Permission denied: only administrators may make a backup",
                ));
            }
        })
    }
}

fn not_leader(_: impl std::error::Error) -> Error {
    Error::new(ErrorKind::NotLeader, "this namenode does not lead")
}
