//! Who coordinates. A record in the namenode names the coordinator, and its version is the
//! epoch. Every transaction of a job checks that version, so a coordinator that was replaced
//! while it was frozen or cut off can commit nothing.

mod active;
mod execution;
mod history;
mod lifecycle;
mod objects;
mod requests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kerf_client::Client;
use kerf_protocol::job::{COORDINATOR_FORMAT, COORDINATOR_KEY, JobId};
use kerf_protocol::namenode::{Datanode, Operation};
use kerf_protocol::stream::Incoming;
use kerf_protocol::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::active::Active;
use crate::engine::Engine;
use crate::spread::{Executors, Scheduler};

const WATCH_INTERVAL: Duration = Duration::from_millis(300);
/// While nobody coordinates, clients are waiting.
const VACANCY_INTERVAL: Duration = Duration::from_millis(20);

/// One term of office.
struct Coordinator {
    engine: Arc<Engine>,
    scheduler: Arc<Scheduler>,
    executors: Executors,
    epoch: u64,
    active: Mutex<HashMap<JobId, Arc<Active>>>,
    /// Ends the term, and drops its jobs where they stand for the next coordinator to find.
    resigned: CancellationToken,
}

pub async fn serve(engine: Arc<Engine>, incoming: Incoming) -> Result<()> {
    let scheduler = Arc::new(Scheduler::new(&engine).await?);
    let office = watch::Sender::new(None);
    tokio::spawn(requests::serve(office.subscribe(), incoming));
    loop {
        let epoch = match claim(&engine).await {
            Ok(Some(epoch)) => epoch,
            outcome => {
                tokio::time::sleep(if outcome.is_ok() { WATCH_INTERVAL } else { VACANCY_INTERVAL })
                    .await;
                continue;
            }
        };
        tracing::info!("coordinating jobs in epoch {epoch}");
        let coordinator = Arc::new(Coordinator {
            engine: engine.clone(),
            scheduler: scheduler.clone(),
            executors: Executors::new(scheduler.clone(), engine.client.credentials().clone()),
            epoch,
            active: Mutex::default(),
            resigned: CancellationToken::new(),
        });
        let term = async {
            coordinator.resume_jobs().await?;
            office.send_replace(Some(coordinator.clone()));
            tokio::try_join!(
                coordinator.hold_office(),
                history::trim_forever(&engine.client),
                coordinator.sweep_forever()
            )
            .map(drop)
        };
        if let Some(Err(error)) = coordinator.resigned.run_until_cancelled(term).await {
            tracing::warn!("coordinating no more: {error}");
        }
        office.send_replace(None);
        coordinator.resigned.cancel();
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

/// Takes the office unless a live node has it, and returns the new epoch.
async fn claim(engine: &Engine) -> Result<Option<u64>> {
    let Engine { client, datanode: own, .. } = engine;
    let (holder, cluster) = tokio::try_join!(client.coordinator(), client.cluster())?;
    let is_gone = |holder: &Datanode| {
        holder.location.node == own.location.node
            || cluster.settled && !cluster.live.contains(holder)
    };
    if holder.is_some_and(|(holder, _)| !is_gone(&holder)) {
        return Ok(None);
    }
    if !cluster.live.contains(own) {
        return Err(Error::unavailable("the namenode has not heard from this node"));
    }
    let key = || COORDINATOR_KEY.to_owned();
    let swap = vec![
        Operation::ExpectRecord { key: key(), version: holder.map(|(_, epoch)| epoch) },
        Operation::PutRecord {
            key: key(),
            value: COORDINATOR_FORMAT.encode(own).into(),
            private: false,
        },
    ];
    Ok(Some(client.transact(swap).await?.version))
}

impl Coordinator {
    async fn hold_office(&self) -> Result<()> {
        loop {
            let ((), cluster) =
                tokio::try_join!(self.confirm_office(), self.engine.client.cluster())?;
            if cluster.live.len() > 1 {
                self.executors.link(&cluster.live);
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    async fn confirm_office(&self) -> Result<()> {
        match self.engine.client.coordinator().await? {
            Some((_, epoch)) if epoch == self.epoch => Ok(()),
            _ => Err(not_coordinating()),
        }
    }

    /// Runs the operations only if this term still lasts.
    async fn transact(&self, client: &Client, mut operations: Vec<Operation>) -> Result<()> {
        operations.insert(
            0,
            Operation::ExpectRecord { key: COORDINATOR_KEY.to_owned(), version: Some(self.epoch) },
        );
        let Err(error) = client.transact(operations).await else { return Ok(()) };
        // Whether an unanswered transaction ran is unknown. A new epoch settles that for good.
        if error.is_transient()
            || error.kind == ErrorKind::Conflict && self.confirm_office().await.is_err()
        {
            self.resigned.cancel();
            return Err(not_coordinating());
        }
        Err(error)
    }
}

fn not_coordinating() -> Error {
    Error::new(ErrorKind::NotLeader, "this datanode does not coordinate")
}
