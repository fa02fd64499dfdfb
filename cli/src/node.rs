//! Wires up a namenode, or a datanode with its executor.

use std::path::PathBuf;

use kerf_client::Client;
use kerf_protocol::datanode::Location;
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::Datanode;
use kerf_protocol::stream::{Listener, Service};
use kerf_protocol::{Error, NodeId, Result};

use crate::cluster::Configuration;

const JOB_MEMORY_MIN: u64 = 64 << 20;

pub async fn run_namenode(
    id: usize,
    directory: PathBuf,
    cluster: Configuration,
    credentials: Credentials,
) -> Result<()> {
    let Configuration { namenodes, datanodes, snapshot_every_entries, .. } = cluster;
    let datanodes = datanodes.len();
    kerf_namenode::run(kerf_namenode::Config {
        id,
        namenodes,
        datanodes,
        directory,
        snapshot_every_entries,
        credentials,
    })
    .await
}

pub async fn run_datanode(
    id: usize,
    directory: PathBuf,
    cluster: Configuration,
    credentials: Credentials,
) -> Result<()> {
    let memory =
        parse_size::parse_size(&cluster.job_memory).ok().filter(|bytes| *bytes >= JOB_MEMORY_MIN);
    let memory =
        memory.ok_or_else(|| Error::invalid("job_memory must be a size of at least 64MiB"))?;
    let location = Location { node: NodeId(id as u32), address: cluster.datanodes[id] };
    // Its low half tells whoever started this process when the namenode has heard from it.
    let incarnation = rand::random::<u64>() << 32 | u64::from(std::process::id());
    let datanode = Datanode { location, incarnation };
    let mut listener = Listener::bind(location.address).await?;

    let client = Client::new(&cluster.namenodes, credentials.clone())?;
    let compute = kerf_compute::Config {
        datanode,
        client: client.on_datanode(location.node, kerf_datanode::replica_directory(&directory)),
        scratch: directory.join("scratch"),
        slots: std::thread::available_parallelism()?.get(),
        memory_bytes: memory as usize,
    };
    let compute = kerf_compute::start(compute, &mut listener)?;
    let storage = kerf_datanode::Config {
        datanode,
        namenodes: cluster.namenodes,
        directory,
        credentials: credentials.clone(),
    };
    let storage = kerf_datanode::run(storage, listener.route(Service::Blocks));
    tokio::spawn(listener.serve(credentials));
    tokio::try_join!(storage, compute).map(drop)
}
