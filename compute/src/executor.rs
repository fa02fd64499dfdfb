//! Runs the tasks that a coordinator sends.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::protobuf::{
    FailedTask, ShuffleWritePartition, SuccessfulTask, TaskDefinition, TaskStatus,
};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine};
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use kerf_protocol::stream::{Incoming, Stream};
use kerf_protocol::{Error, ErrorKind, Result, now_ms, wire};
use kerf_warehouse::{Environment, explain};
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::engine::Engine;
use crate::link::{self, BEAT, News, Order};

/// Those of one job, on one link.
#[derive(Default)]
struct Tasks {
    running: TaskTracker,
    stop: CancellationToken,
}

pub async fn serve(engine: Arc<Engine>, mut incoming: Incoming) -> Result<()> {
    while let Some((_, stream)) = incoming.recv().await {
        let engine = engine.clone();
        tokio::spawn(async move {
            let mut jobs = HashMap::new();
            if let Err(error) = obey(&engine, stream, &mut jobs).await {
                tracing::info!("lost the coordinator: {error}");
            }
            for (job, tasks) in jobs {
                forget(engine.clone(), job, tasks).await;
            }
        });
    }
    Ok(())
}

async fn obey(
    engine: &Arc<Engine>,
    stream: Stream,
    jobs: &mut HashMap<String, Tasks>,
) -> Result<()> {
    let (from, mut to) = tokio::io::split(stream);
    let (news, mut outbox) = mpsc::unbounded_channel();
    let speak = async {
        wire::send(&mut to, &engine.slots).await?;
        loop {
            let next = tokio::time::timeout(BEAT, outbox.recv()).await;
            wire::send(&mut to, &next.ok().flatten().unwrap_or(News::Beat)).await?;
        }
    };
    let listen = async {
        let mut orders = pin!(link::messages(from));
        while let Some(order) = orders.try_next().await? {
            match order {
                Order::Run { task, user, lease } => {
                    let task = TaskDefinition::decode(&task[..]).map_err(Error::corrupt)?;
                    let partition =
                        task.global_output_partition_ids.first().map_or(0, |first| *first as usize);
                    let environment =
                        Environment::new(engine.client.acting_for(user), lease, partition);
                    let (engine, news) = (engine.clone(), news.clone());
                    let tasks = jobs.entry(task.job_id.clone()).or_default();
                    let ended = run(engine, task, environment, tasks.stop.clone());
                    tasks.running.spawn(async move { drop(news.send(ended.await)) });
                }
                Order::Forget(job) => {
                    if let Some(tasks) = jobs.remove(&job) {
                        tokio::spawn(forget(engine.clone(), job, tasks));
                    }
                }
                Order::Beat => {}
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = speak => ended,
        ended = listen => ended,
    }
}

async fn forget(engine: Arc<Engine>, job: String, tasks: Tasks) {
    tasks.stop.cancel();
    tasks.running.close();
    tasks.running.wait().await;
    // A job whose tasks wrote nothing has no directory.
    let _ = tokio::fs::remove_dir_all(engine.shuffle_directory.join(job)).await;
}

async fn run(
    engine: Arc<Engine>,
    task: TaskDefinition,
    environment: Arc<Environment>,
    stop: CancellationToken,
) -> News {
    let mut status = TaskStatus {
        task_id: task.task_id,
        job_id: task.job_id.clone(),
        stage_id: task.stage_id,
        stage_attempt_num: task.stage_attempt_num,
        launch_time: task.launch_time,
        start_exec_time: now_ms(),
        ..Default::default()
    };
    let written = engine.isolate(execute(engine.clone(), task, environment.clone()), stop).await;
    let (verdict, outcome) =
        match written.unwrap_or_else(|cause| Err(DataFusionError::External(cause.into()))) {
            Ok(partitions) => (
                Status::Successful(SuccessfulTask { partitions, ..Default::default() }),
                Ok(environment.tally.lock().clone()),
            ),
            Err(error) => {
                let (failure, error) = classify(error);
                (Status::Failed(failure), Err(error))
            }
        };
    (status.status, status.end_exec_time) = (Some(verdict), now_ms());
    News::Ended { status: status.encode_to_vec(), outcome }
}

async fn execute(
    engine: Arc<Engine>,
    task: TaskDefinition,
    environment: Arc<Environment>,
) -> PlanResult<Vec<ShuffleWritePartition>> {
    let context = engine.session_in(environment).task_ctx();
    let plan = PhysicalPlanNode::try_decode(&task.plan)?
        .try_into_physical_plan(&context, &*engine.codec)?;
    let stage = DefaultExecutionEngine::with_client_pool(engine.peers.clone())
        .create_query_stage_exec(
            task.job_id.into(),
            task.stage_id as usize,
            task.task_id as usize,
            task.global_output_partition_ids.iter().map(|partition| *partition as usize).collect(),
            plan,
            &engine.shuffle_directory.to_string_lossy(),
            context.session_config(),
        )?;
    stage.execute_query_stage(task.task_id as usize, context).await
}

/// Tells the scheduler whether to run the task again, or those that it read from.
fn classify(error: DataFusionError) -> (FailedTask, Error) {
    let explained = explain(&error);
    let failure = FailedTask::from(BallistaError::from(error));
    if let Some(FailedReason::FetchPartitionError(_)) = failure.failed_reason {
        let error =
            Error::unavailable(format!("a datanode failed during the job: {}", explained.message));
        return (failure, error);
    }
    if explained.is_transient() || explained.kind == ErrorKind::Io {
        return (
            FailedTask::from(BallistaError::IoError(std::io::Error::other(explained.clone()))),
            explained,
        );
    }
    (failure, explained)
}
