//! What all of a node's jobs and tasks share: threads, memory and settings.

use std::path::PathBuf;
use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use kerf_client::Client;
use kerf_protocol::namenode::Datanode;
use kerf_protocol::{Error, Result, stored};
use kerf_warehouse::{Codec, Environment, explain};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::shuffle::Peers;
use crate::{Config, STACK_BYTES};

const MEMORY_FOR_A_MERGED_RUN: usize = 8 << 20;

pub struct Engine {
    pub datanode: Datanode,
    pub client: Client,
    pub slots: usize,
    pub shuffle_directory: PathBuf,
    pub codec: Arc<Codec<BallistaPhysicalExtensionCodec>>,
    pub peers: Arc<Peers>,
    pub session: SessionState,
    /// Plans jobs that run across the executors.
    pub spreading_session: SessionState,
    /// Apart from the threads that serve storage and heartbeats, which a busy query must not delay.
    threads: Handle,
}

impl Engine {
    pub fn new(config: Config) -> Result<Self> {
        let Config { datanode, client, scratch, slots, memory_bytes } = config;
        if scratch.exists() {
            std::fs::remove_dir_all(&scratch)
                .map_err(|error| Error::from(error).about(scratch.display()))?;
        }
        let (shuffle_directory, spills) = (scratch.join("shuffle"), scratch.join("spills"));
        stored::create_directory(&shuffle_directory)?;
        stored::create_directory(&spills)?;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)))
            // Unbounded, one merge takes all the memory that is free, and starves a join's other side.
            .with_max_spill_merge_fan_in(memory_bytes / MEMORY_FOR_A_MERGED_RUN)
            .with_temp_file_path(spills)
            .with_max_temp_directory_size(u64::MAX);
        let runtime = runtime.build_arc().map_err(|error| explain(&error))?;

        let settings = SessionConfig::new_with_ballista()
            // The other way to fetch reports a peer that dies halfway as a fault of the query.
            .with_ballista_shuffle_reader_remote_prefer_flight(true)
            // Compressing a shuffle took half the time of a large join.
            .set_str("ballista.shuffle.compression.codec", "none")
            // The warehouse plans these itself.
            .set_usize("ballista.optimizer.broadcast_join_threshold_bytes", 0)
            .set_u64("ballista.client.io_retries_times", 1)
            .set_u64("ballista.client.io_retry_wait_time_ms", 100)
            .set_usize(
                "ballista.shuffle.sort_based.memory_limit_per_task_bytes",
                memory_bytes / slots / 4,
            );

        let threads = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(slots)
            .thread_name("compute")
            .thread_stack_size(STACK_BYTES)
            // One poll of a scan takes milliseconds, so the usual dozens between checks are too many.
            .event_interval(2)
            .global_queue_interval(2)
            .enable_all()
            .build()?;
        Ok(Self {
            datanode,
            peers: Arc::new(Peers::new(client.credentials())),
            client,
            slots,
            shuffle_directory,
            codec: Arc::new(Codec(BallistaPhysicalExtensionCodec::default())),
            session: kerf_warehouse::session(settings.clone(), runtime.clone(), false),
            spreading_session: kerf_warehouse::session(settings, runtime, true),
            // It lasts as long as the process, and a runtime cannot be dropped from within another.
            threads: Box::leak(Box::new(threads)).handle().clone(),
        })
    }

    pub fn session_in(&self, environment: Arc<Environment>) -> SessionState {
        let mut session = self.session.clone();
        session.config_mut().set_extension(environment);
        session
    }

    /// Runs work on the compute threads. Dropping the future stops it, and a panic becomes an error.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        Ok(AbortOnDropHandle::new(self.threads.spawn(work)).await?)
    }

    /// Runs work on a thread and a runtime of its own, and returns when nothing of it runs any
    /// more. Ballista's writers spawn tasks that only the end of their runtime stops.
    pub async fn isolate<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        stop: CancellationToken,
    ) -> Result<T> {
        let running = self.threads.spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .event_interval(2)
                .enable_all()
                .build()?;
            runtime
                .block_on(stop.run_until_cancelled(work))
                .ok_or_else(|| Error::unavailable("the task was stopped"))
        });
        running.await?
    }
}
