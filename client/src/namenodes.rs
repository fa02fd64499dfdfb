//! Finds the leader, and repeats a call until one answers it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kerf_protocol::identity::{Credentials, Identity};
use kerf_protocol::namenode::{Operation, Outcome, Query, Reply, Request, RequestId};
use kerf_protocol::rpc::Peer;
use kerf_protocol::{Error, ErrorKind, Result};
use parking_lot::Mutex;

/// How long a call waits for a cluster to recover.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// How long it waits for one that has never answered.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(3);
/// The last known leader gets this head start before the others are asked too.
const LEADER_HEAD_START: Duration = Duration::from_millis(250);
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Namenodes {
    peers: Vec<Peer>,
    leader: Mutex<Option<usize>>,
    ever_answered: AtomicBool,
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

impl Namenodes {
    pub fn new(addresses: &[SocketAddr], credentials: &Credentials) -> Result<Self> {
        if addresses.is_empty() {
            return Err(Error::invalid("the list of namenodes is empty"));
        }
        let peers = addresses.iter().map(|address| Peer::new(*address, credentials));
        Ok(Self {
            peers: peers.collect::<Result<_>>()?,
            leader: Mutex::default(),
            ever_answered: AtomicBool::new(false),
            client_id: rand::random(),
            sequences: Mutex::default(),
        })
    }

    pub async fn read(&self, acting_for: Option<Identity>, query: Query) -> Result<Reply> {
        self.call(&Request::Read { acting_for, query }).await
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
        match self.call(&Request::Write { acting_for, id, operations }).await? {
            Reply::Written(outcome) => Ok(outcome),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Every namenode is asked again and again, each at its own pace, so a dead one delays
    /// nothing. That is safe because only a leader answers, and a write runs once.
    async fn call(&self, request: &Request) -> Result<Reply> {
        let (started, leader) = (Instant::now(), *self.leader.lock());
        let ask = |index: usize, pause: Duration| async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            (index, self.peers[index].call(request).await)
        };
        let head_start = |index| match leader {
            Some(leader) if leader != index => LEADER_HEAD_START,
            _ => Duration::ZERO,
        };
        let mut asking: FuturesUnordered<_> =
            (0..self.peers.len()).map(|index| ask(index, head_start(index))).collect();
        let mut refusal = None;
        while let Ok(Some((index, answer))) = tokio::time::timeout(PATIENCE, asking.next()).await {
            match answer {
                Err(error) if error.is_transient() => {
                    if error.kind == ErrorKind::NotLeader {
                        self.ever_answered.store(true, Relaxed);
                        refusal = Some(error);
                    }
                }
                answer => {
                    self.ever_answered.store(true, Relaxed);
                    *self.leader.lock() = Some(index);
                    return answer;
                }
            }
            let known = self.ever_answered.load(Relaxed);
            if started.elapsed() > if known { PATIENCE } else { FIRST_CONTACT_PATIENCE } {
                break;
            }
            asking.push(ask(index, RETRY_PAUSE));
        }
        let addresses: Vec<_> = self.peers.iter().map(|peer| peer.address().to_string()).collect();
        let cause =
            refusal.map_or("no namenode answers; check that they run".into(), |e| e.message);
        Err(Error::unavailable(format!(
            "cannot reach the cluster at {}: {cause}",
            addresses.join(", ")
        )))
    }
}
