//! The datanode: replicas on a disk, the write pipeline, and reports to the namenodes.

mod heartbeat;
mod store;
mod transfer;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kerf_protocol::Result;
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::Datanode;
use kerf_protocol::rpc::Peer;
use kerf_protocol::stream::Incoming;

use self::store::Store;

pub struct Config {
    pub datanode: Datanode,
    pub namenodes: Vec<SocketAddr>,
    pub directory: PathBuf,
    pub credentials: Credentials,
}

/// Where the datanode in `directory` keeps its replicas, for readers in the same process.
pub fn replica_directory(directory: &Path) -> PathBuf {
    directory.join("replicas")
}

/// Serves the connections of the block service for as long as they come.
pub async fn run(config: Config, mut incoming: Incoming) -> Result<()> {
    let Config { datanode, namenodes, directory, credentials } = config;
    let store = Arc::new(Store::open(&directory)?);
    for address in namenodes {
        tokio::spawn(heartbeat::report(Peer::new(address, &credentials)?, datanode, store.clone()));
    }
    let server = Arc::new(transfer::Server { node: datanode.location.node, store, credentials });
    while let Some((caller, stream)) = incoming.recv().await {
        let server = server.clone();
        tokio::spawn(async move {
            if let Err(error) = server.serve(stream).await {
                tracing::debug!("a transfer for {} ended early: {error}", caller.name);
            }
        });
    }
    Ok(())
}
