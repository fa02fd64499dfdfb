//! Keeps each namenode informed, and takes its orders.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kerf_protocol::health::{Heartbeat, Orders, Replica};
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::{Datanode, Members, Reply, Request};
use kerf_protocol::rpc::Peer;
use kerf_protocol::{BlockId, Error, Result};
use tokio::sync::broadcast::error::TryRecvError;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use crate::chores::Chores;
use crate::store::{News, Store};

const INTERVAL: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(20);

pub struct Reporter {
    pub datanode: Datanode,
    pub rack: String,
    pub store: Arc<Store>,
    pub chores: Arc<Chores>,
}

impl Reporter {
    /// Follows the list of namenodes as it changes.
    pub async fn report_to(
        self: Arc<Self>,
        mut members: Members,
        credentials: Credentials,
    ) -> Result<()> {
        let mut reporting = HashMap::new();
        loop {
            let addresses = Vec::from_iter(members.borrow_and_update().values().copied());
            reporting.retain(|address, _| addresses.contains(address));
            for address in addresses
                .into_iter()
                .filter(|address| !reporting.contains_key(address))
                .collect::<Vec<_>>()
            {
                let report = self.clone().report(Peer::new(address, &credentials)?);
                reporting.insert(address, AbortOnDropHandle::new(tokio::spawn(report)));
            }
            members.changed().await.map_err(Error::unavailable)?;
        }
    }

    /// After any doubt about what the namenode knows, it is told everything.
    async fn report(self: Arc<Self>, namenode: Peer) {
        let (mut news, mut retry) = (self.store.news(), FIRST_RETRY);
        // `None` stands for all replicas.
        let mut changes: Option<Vec<(BlockId, Replica)>> = None;
        loop {
            loop {
                match news.try_recv() {
                    Err(TryRecvError::Empty | TryRecvError::Closed) => break,
                    next => note(&mut changes, next.ok()),
                }
            }
            // A namenode that is down or new costs no listing: an empty report finds out first.
            let is_down = changes.is_none()
                && retry > FIRST_RETRY
                && self.beat(&namenode, Some(Vec::new())).await.is_err();
            let answer = if is_down {
                Err(Error::unavailable("it does not answer"))
            } else {
                self.beat(&namenode, changes.take()).await
            };
            match answer {
                Ok(report_fully) => {
                    (changes, retry) = ((!report_fully).then(Vec::new), FIRST_RETRY)
                }
                Err(error) => {
                    if (INTERVAL / 2..INTERVAL).contains(&retry) {
                        tracing::warn!("namenode {}: {error}", namenode.address());
                    }
                    tokio::time::sleep(retry).await;
                    retry = INTERVAL.min(retry * 2);
                }
            }
            // A new replica is reported at once, so that readers find it when its file appears.
            if changes.is_some()
                && let Ok(woken) = tokio::time::timeout(INTERVAL, news.recv()).await
            {
                note(&mut changes, woken.ok());
            }
        }
    }

    /// Returns whether the namenode wants a full report.
    async fn beat(
        self: &Arc<Self>,
        namenode: &Peer,
        changes: Option<Vec<(BlockId, Replica)>>,
    ) -> Result<bool> {
        let reporter = self.clone();
        let heartbeat = spawn_blocking(move || {
            let Self { datanode, rack, store, .. } = &*reporter;
            Heartbeat {
                datanode: *datanode,
                site: store.site(rack),
                full: changes.is_none(),
                replicas: changes.unwrap_or_else(|| store.list()),
            }
        });
        let Reply::Orders(Orders { report_fully, delete, chores }) =
            namenode.call(&Request::Heartbeat(heartbeat.await?)).await?
        else {
            return Err(Error::unexpected_reply());
        };
        self.chores.delete(delete);
        chores.into_iter().for_each(|(block, chore)| self.chores.accept(block, chore));
        Ok(report_fully)
    }
}

/// `news` is `None` if some was missed.
fn note(changes: &mut Option<Vec<(BlockId, Replica)>>, news: Option<News>) {
    match (changes.as_mut(), news) {
        (Some(changes), Some(News::Replica(block, replica))) => changes.push((block, replica)),
        _ => *changes = None,
    }
}
