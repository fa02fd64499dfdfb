//! Sends the calls that are made at the same time as one request. They then share a round trip,
//! a check of leadership, and one entry and sync in the Raft log. No call waits for company.

use std::sync::Arc;

use kerf_protocol::namenode::{BATCH_CALLS_MAX, Reply, Request};
use kerf_protocol::{Error, Result};
use tokio::sync::{mpsc, oneshot};

use crate::namenodes::Namenodes;

pub struct Batcher<T>(mpsc::UnboundedSender<(T, oneshot::Sender<Result<Reply>>)>);

impl<T: Send + 'static> Batcher<T> {
    /// Its task ends when this is dropped.
    pub fn new(namenodes: Arc<Namenodes>, request: fn(Vec<T>) -> Request) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<(T, oneshot::Sender<_>)>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BATCH_CALLS_MAX).await > 0 {
                let (calls, callers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                match send(&namenodes, request(calls), callers.len()).await {
                    Ok(replies) => callers
                        .into_iter()
                        .zip(replies)
                        .for_each(|(caller, reply)| drop(caller.send(reply))),
                    Err(error) => {
                        // Those that queued up meanwhile have waited long enough too.
                        let queued =
                            std::iter::from_fn(|| queue.try_recv().ok()).map(|(_, caller)| caller);
                        callers
                            .into_iter()
                            .chain(queued)
                            .for_each(|caller| drop(caller.send(Err(error.clone()))));
                    }
                }
                // Lets the callers that were just answered join the next batch.
                tokio::task::yield_now().await;
            }
        });
        Self(sender)
    }

    pub async fn call(&self, call: T) -> Result<Reply> {
        let (caller, reply) = oneshot::channel();
        self.0
            .send((call, caller))
            .map_err(|_| Error::unavailable("the client's runtime has ended"))?;
        reply.await.map_err(Error::unavailable)?
    }
}

pub async fn send(
    namenodes: &Namenodes,
    request: Request,
    calls: usize,
) -> Result<Vec<Result<Reply>>> {
    match namenodes.call(&request).await? {
        Reply::Batch(replies) if replies.len() == calls => Ok(replies),
        _ => Err(Error::unexpected_reply()),
    }
}
