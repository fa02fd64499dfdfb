//! Runs jobs. Every datanode is an executor, and one of them is also the coordinator: it plans
//! each job, runs it in its own process or across the executors, and commits it.

mod coordinator;
mod engine;
mod executor;
mod link;
mod shuffle;
mod spread;

use std::path::PathBuf;
use std::sync::Arc;

use kerf_client::Client;
use kerf_protocol::Result;
use kerf_protocol::namenode::Datanode;
use kerf_protocol::stream::{Listener, Service};

use self::engine::Engine;

/// Planners recurse as deep as a query nests. A thread that runs [`start`] needs this much too.
pub const STACK_BYTES: usize = 256 << 20;

pub struct Config {
    pub datanode: Datanode,
    /// A node's client, on this datanode.
    pub client: Client,
    /// For shuffle files and spills. It is emptied at the start.
    pub scratch: PathBuf,
    /// Tasks at a time.
    pub slots: usize,
    /// What all of this node's sorts, joins and aggregates may hold before they spill.
    pub memory_bytes: usize,
}

/// Adds the compute services to a datanode's listener. The future serves them for ever.
pub fn start(
    config: Config,
    listener: &mut Listener,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let engine = Arc::new(Engine::new(config)?);
    let tasks = executor::serve(engine.clone(), listener.route(Service::Tasks));
    let shuffle = shuffle::serve(engine.clone(), listener.route(Service::Shuffle));
    let jobs = coordinator::serve(engine, listener.route(Service::Jobs));
    Ok(async { tokio::try_join!(tasks, shuffle, jobs).map(drop) })
}
