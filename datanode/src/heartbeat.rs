//! Keeps one namenode informed, and carries out its orders.

use std::sync::Arc;
use std::time::Duration;

use kerf_protocol::namenode::{Datanode, Heartbeat, Orders, Reply, Request};
use kerf_protocol::rpc::Peer;
use kerf_protocol::{BlockId, Error, Result};
use tokio::sync::broadcast::error::TryRecvError;
use tokio::task::spawn_blocking;

use crate::store::Store;

const INTERVAL: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(20);

/// Runs for ever. After any doubt about what the namenode knows, it is told everything.
pub async fn report(namenode: Peer, datanode: Datanode, store: Arc<Store>) {
    let mut news = store.news();
    let (mut full, mut stored, mut retry) = (true, Vec::new(), FIRST_RETRY);
    loop {
        loop {
            match news.try_recv() {
                Ok(block) => stored.push(block),
                Err(TryRecvError::Lagged(_)) => full = true,
                Err(_) => break,
            }
        }
        let fresh = Some(std::mem::take(&mut stored)).filter(|_| !full);
        match beat(&namenode, datanode, &store, fresh).await {
            Ok(Orders { report_fully, delete }) => {
                (full, retry) = (report_fully, FIRST_RETRY);
                remove(&store, delete);
            }
            Err(error) => {
                if (INTERVAL / 2..INTERVAL).contains(&retry) {
                    tracing::warn!("namenode {}: {error}", namenode.address());
                }
                tokio::time::sleep(retry).await;
                (full, retry) = (true, INTERVAL.min(retry * 2));
            }
        }
        // A new replica is reported at once, so that readers find it when its file appears.
        if !full && let Ok(woken) = tokio::time::timeout(INTERVAL, news.recv()).await {
            full = woken.map(|block| stored.push(block)).is_err();
        }
    }
}

/// Reports the `fresh` replicas, or without that all of them.
async fn beat(
    namenode: &Peer,
    datanode: Datanode,
    store: &Arc<Store>,
    fresh: Option<Vec<BlockId>>,
) -> Result<Orders> {
    let store = store.clone();
    let heartbeat = spawn_blocking(move || -> Result<_> {
        let (full, free_bytes) = (fresh.is_none(), store.free_bytes()?);
        Ok(Heartbeat {
            datanode,
            free_bytes,
            full,
            stored: fresh.map_or_else(|| store.list(), Ok)?,
        })
    });
    match namenode.call(&Request::Heartbeat(heartbeat.await??)).await? {
        Reply::Orders(orders) => Ok(orders),
        _ => Err(Error::unexpected_reply()),
    }
}

/// In the background: deleting many gigabytes must not hold up the next heartbeat.
fn remove(store: &Arc<Store>, blocks: Vec<BlockId>) {
    if blocks.is_empty() {
        return;
    }
    let store = store.clone();
    spawn_blocking(move || {
        for block in blocks {
            if let Err(error) = store.delete(block) {
                tracing::warn!("cannot delete the replica of block {block}: {error}");
            }
        }
    });
}
