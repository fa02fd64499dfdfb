//! Finds the leader among the namenodes, and follows it when it changes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::{Reply, Request};
use kerf_protocol::rpc::Peer;
use kerf_protocol::{Error, Result};
use parking_lot::Mutex;

/// How long a call waits for a cluster to recover.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// How long it waits for one that has never answered.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(3);
/// The last known leader gets this head start before the others are asked too.
const LEADER_HEAD_START: Duration = Duration::from_millis(250);
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Namenodes {
    credentials: Credentials,
    peers: Mutex<Vec<Arc<Peer>>>,
    leader: Mutex<Option<SocketAddr>>,
    ever_answered: AtomicBool,
}

impl Namenodes {
    pub fn new(addresses: &[SocketAddr], credentials: &Credentials) -> Result<Self> {
        if addresses.is_empty() {
            return Err(Error::invalid("the list of namenodes is empty"));
        }
        let (peers, leader, ever_answered) = Default::default();
        let namenodes = Self { credentials: credentials.clone(), peers, leader, ever_answered };
        namenodes.learn(addresses).map(|()| namenodes)
    }

    /// Keeps those that it knows. One that was removed only fails to answer.
    pub fn learn(&self, addresses: &[SocketAddr]) -> Result<()> {
        let mut peers = self.peers.lock();
        let unknown =
            addresses.iter().filter(|address| peers.iter().all(|peer| peer.address() != **address));
        let new = unknown
            .map(|address| Peer::new(*address, &self.credentials).map(Arc::new))
            .collect::<Result<Vec<_>>>()?;
        peers.extend(new);
        Ok(())
    }

    /// Every namenode is asked again and again, each at its own pace, so a dead one delays
    /// nothing. That is safe because only a leader answers, and a write runs once.
    pub async fn call(&self, request: &Request) -> Result<Reply> {
        let (started, leader) = (Instant::now(), *self.leader.lock());
        let ask = |peer: Arc<Peer>, pause: Duration| async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            (peer.call(request).await, peer)
        };
        let (mut asking, mut asked) = (FuturesUnordered::new(), 0);
        let mut cause = "no namenode answers; check that they run";
        loop {
            // This call, or another, may have learnt of more.
            for peer in &self.peers.lock()[asked..] {
                let is_follower = leader.is_some_and(|leader| leader != peer.address());
                asking.push(ask(
                    peer.clone(),
                    if is_follower { LEADER_HEAD_START } else { Duration::ZERO },
                ));
                asked += 1;
            }
            let Ok(Some((answer, peer))) = tokio::time::timeout(PATIENCE, asking.next()).await
            else {
                break;
            };
            match answer {
                Err(error) if error.is_transient() => {}
                Ok(Reply::Elsewhere(addresses)) => {
                    self.ever_answered.store(true, Relaxed);
                    self.learn(&addresses)?;
                    cause = "no namenode leads: a majority of them must be running";
                }
                answer => {
                    self.ever_answered.store(true, Relaxed);
                    *self.leader.lock() = Some(peer.address());
                    return answer;
                }
            }
            let known = self.ever_answered.load(Relaxed);
            if started.elapsed() > if known { PATIENCE } else { FIRST_CONTACT_PATIENCE } {
                break;
            }
            asking.push(ask(peer, RETRY_PAUSE));
        }
        let addresses: Vec<_> =
            self.peers.lock().iter().map(|peer| peer.address().to_string()).collect();
        Err(Error::unavailable(format!(
            "cannot reach the cluster at {}: {cause}",
            addresses.join(", ")
        )))
    }
}
