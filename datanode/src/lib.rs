//! The datanode: replicas on disks, the write pipeline, reports to the namenodes, and repair.

mod chores;
mod disk;
mod heartbeat;
mod scrubber;
mod store;
mod transfer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kerf_protocol::Result;
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::{Datanode, Members};
use kerf_protocol::stream::Incoming;

use self::chores::Chores;
use self::heartbeat::Reporter;
use self::store::Store;

pub struct Config {
    pub datanode: Datanode,
    pub namenodes: Members,
    pub rack: String,
    pub disks: Vec<PathBuf>,
    /// Of the replicas that it fetches, as stored.
    pub repair_bytes_per_second: u64,
    /// From the start of one pass over a disk to the start of the next.
    pub scrub_interval: Duration,
    pub credentials: Credentials,
}

/// Where a disk keeps its replicas, for readers in the same process.
pub fn replica_directory(disk: &Path) -> PathBuf {
    disk.join("replicas")
}

/// Serves the connections of the block service for as long as they come.
pub async fn run(config: Config, mut incoming: Incoming) -> Result<()> {
    let Config {
        datanode,
        namenodes,
        rack,
        disks,
        repair_bytes_per_second,
        scrub_interval,
        credentials,
    } = config;
    let store = Arc::new(tokio::task::spawn_blocking(move || Store::open(&disks)).await??);
    scrubber::watch(&store, scrub_interval)?;
    let chores = Arc::new(Chores::new(store.clone(), credentials.clone(), repair_bytes_per_second));
    let reporting = Arc::new(Reporter { datanode, rack, store: store.clone(), chores })
        .report_to(namenodes, credentials.clone());
    let server = Arc::new(transfer::Server { node: datanode.location.node, store, credentials });
    let serving = async {
        while let Some((caller, stream)) = incoming.recv().await {
            let server = server.clone();
            tokio::spawn(async move {
                if let Err(error) = server.serve(stream).await {
                    tracing::debug!("a transfer for {} ended early: {error}", caller.name);
                }
            });
        }
        Ok(())
    };
    tokio::try_join!(reporting, serving).map(drop)
}
