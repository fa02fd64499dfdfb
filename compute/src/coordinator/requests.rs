//! Answers clients: submit, show and kill.

use std::sync::Arc;

use kerf_protocol::identity::Identity;
use kerf_protocol::job::{EVENT_INTERVAL, Event, JobId, Report, Request, State, Work};
use kerf_protocol::stream::{Incoming, Stream};
use kerf_protocol::wire::{self, USER_MESSAGE_BYTES_MAX, within};
use kerf_protocol::{Error, ErrorKind, Result};
use tokio::sync::watch;

use super::active::Active;
use super::{Coordinator, history, not_coordinating};
use crate::link::SILENCE_MAX;

const ACTIVE_JOBS_MAX: usize = 1000;

pub async fn serve(office: watch::Receiver<Option<Arc<Coordinator>>>, mut incoming: Incoming) {
    while let Some((caller, mut stream)) = incoming.recv().await {
        let coordinator = office.borrow().clone();
        tokio::spawn(async move {
            let answer = async {
                let request =
                    within(SILENCE_MAX, wire::receive(&mut stream, USER_MESSAGE_BYTES_MAX)).await?;
                let coordinator = coordinator.ok_or_else(not_coordinating)?;
                let answer = coordinator.resigned.run_until_cancelled(coordinator.answer(
                    caller,
                    request,
                    &mut stream,
                ));
                answer.await.ok_or_else(not_coordinating)?
            };
            let last = answer.await.unwrap_or_else(Event::Failed);
            // A client that misses this asks again.
            let _ = wire::send(&mut stream, &last).await;
        });
    }
}

impl Coordinator {
    /// Returns the last event.
    async fn answer(
        self: &Arc<Self>,
        caller: Identity,
        request: Request,
        stream: &mut Stream,
    ) -> Result<Event> {
        let (id, kill) = match request {
            Request::Submit(id, work) => return self.submit(caller, id, work, stream).await,
            Request::Show(id) => (id, false),
            Request::Kill(id) => (id, true),
        };
        let active = self.active.lock().get(&id).filter(|job| caller.owns(&job.user.name)).cloned();
        let report = match active {
            Some(job) if kill => {
                job.killed.send_replace(true);
                job.final_report().await
            }
            Some(job) => Some(job.report_as(State::Running)),
            None => history::find_report(&self.engine.client.acting_for(caller), id).await?,
        };
        let unknown = || {
            Error::new(
                ErrorKind::NotFound,
                format!("there is no {id}; `kerf job list` shows your jobs"),
            )
        };
        Ok(Event::Report(Box::new(report.ok_or_else(unknown)?)))
    }

    async fn submit(
        self: &Arc<Self>,
        caller: Identity,
        id: JobId,
        work: Work,
        stream: &mut Stream,
    ) -> Result<Event> {
        let foreign = || Error::denied(format!("{id} is another user's job"));
        let job = self.find_or_launch(&caller, id, work)?;
        if job.user.name != caller.name {
            return Err(foreign());
        }
        let followed = follow(&job, stream).await;
        let Report { state, owner, .. } =
            followed.inspect_err(|_| _ = job.client_left.send_replace(true))?;
        match state {
            _ if owner != caller.name => Err(foreign()),
            State::Succeeded(summary) => Ok(Event::Finished(summary)),
            State::Killed => Err(Error::new(ErrorKind::Cancelled, format!("{id} was killed"))),
            // The client is here again, and on this answer it submits anew.
            State::Failed(error) if error.kind == ErrorKind::Cancelled => Err(not_coordinating()),
            State::Failed(error) => Err(error),
            State::Running => Err(Error::unexpected_reply()),
        }
    }

    fn find_or_launch(
        self: &Arc<Self>,
        caller: &Identity,
        id: JobId,
        work: Work,
    ) -> Result<Arc<Active>> {
        let mut active = self.active.lock();
        if let Some(job) = active.get(&id) {
            return Ok(job.clone());
        }
        if active.len() >= ACTIVE_JOBS_MAX {
            return Err(Error::invalid(format!(
                "{ACTIVE_JOBS_MAX} jobs are running, which is the limit; try again later"
            )));
        }
        let job = Active::new(id, caller.clone(), work, self.engine.datanode.location.node);
        active.insert(id, job.clone());
        self.launch(job.clone(), None);
        Ok(job)
    }
}

/// Sends the job's events until it has ended.
async fn follow(job: &Active, stream: &mut Stream) -> Result<Report> {
    let mut mailbox = job.mailbox.lock().await;
    // Rows that an earlier connection lost would leave a gap in these.
    let has_gap = *job.client_left.borrow();
    loop {
        let event = tokio::select! {
            biased;
            Some(event) = mailbox.recv(), if !has_gap => event,
            report = job.final_report() => return report.ok_or_else(not_coordinating),
            () = tokio::time::sleep(EVENT_INTERVAL) => {
                let Report { scanned_bytes, input_bytes, .. } = job.report_as(State::Running);
                Event::Progress { scanned_bytes, input_bytes }
            }
        };
        wire::send(stream, &event).await?;
    }
}
