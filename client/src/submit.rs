//! Talks to the coordinator, and follows a job to the next one when it dies.

use std::time::{Duration, Instant};

use kerf_protocol::job::{
    COORDINATOR_FORMAT, COORDINATOR_KEY, EVENT_INTERVAL, Event, JobId, REPORT_FORMAT,
    REPORT_PREFIX, Report, Request, Summary, Work,
};
use kerf_protocol::namenode::Datanode;
use kerf_protocol::stream::{self, Service, Stream};
use kerf_protocol::wire::{self, NODE_MESSAGE_BYTES_MAX, within};
use kerf_protocol::{Error, ErrorKind, Result};

use crate::Client;
use crate::namenodes::{PATIENCE, RETRY_PAUSE};

const SILENCE_MAX: Duration = EVENT_INTERVAL.saturating_mul(25);

/// Takes what a job sends while it runs. An error from it abandons the job.
pub trait JobListener {
    /// Called a few times a second.
    fn progress(&mut self, scanned_bytes: u64, input_bytes: u64);
    /// May be called again if the job restarts, but never after [`JobListener::rows`].
    fn columns(&mut self, names: Vec<String>);
    /// Whole rows, in the session's format.
    fn rows(&mut self, text: &[u8]) -> Result<()>;
}

impl Client {
    /// Runs a job to its end. If this is dropped, a query is cancelled and a job that writes goes on.
    pub async fn run_job(
        &self,
        mut id: JobId,
        work: &Work,
        listener: &mut impl JobListener,
    ) -> Result<Summary> {
        let (mut rows_received, mut last_contact) = (0, Instant::now());
        let partly_delivered = || {
            Error::unavailable(
                "the coordinator failed with the result partly delivered; run the query again",
            )
        };
        loop {
            let mut stream = self.request(&Request::Submit(id, work.clone()), last_contact).await?;
            let lost = loop {
                match next_event(&mut stream).await {
                    Ok(Event::Progress { scanned_bytes, input_bytes }) => {
                        listener.progress(scanned_bytes, input_bytes);
                    }
                    Ok(Event::Columns(names)) => listener.columns(names),
                    Ok(Event::Rows { text, count }) => {
                        rows_received += count;
                        listener.rows(&text)?;
                    }
                    Ok(Event::Finished(summary)) if summary.rows_returned == rows_received => {
                        return Ok(summary);
                    }
                    // The query succeeded, but its rows died with the coordinator.
                    Ok(Event::Finished(_)) => {
                        id = JobId::draw();
                        break partly_delivered();
                    }
                    Ok(Event::Report(_)) => return Err(Error::unexpected_reply()),
                    Ok(Event::Failed(error)) if error.kind != ErrorKind::NotLeader => {
                        return Err(error);
                    }
                    Ok(Event::Failed(error)) | Err(error) => break error,
                }
                last_contact = Instant::now();
            };
            if rows_received > 0 {
                return Err(partly_delivered());
            }
            pause_or_give_up(last_contact, lost).await?;
        }
    }

    /// With live figures if the job runs.
    pub async fn show_job(&self, id: JobId) -> Result<Report> {
        self.request_report(Request::Show(id)).await
    }

    /// Returns once the job has ended, which it may have done by itself.
    pub async fn kill_job(&self, id: JobId) -> Result<Report> {
        self.request_report(Request::Kill(id)).await
    }

    /// The user's jobs (for an administrator, everyone's), oldest first.
    pub async fn list_jobs(&self) -> Result<Vec<Report>> {
        let records = self.records(vec![REPORT_PREFIX.to_owned()]).await?;
        records.iter().map(|record| REPORT_FORMAT.decode(&record.value)).collect()
    }

    /// Who holds the coordinator's lease, dead or alive, and its epoch.
    pub async fn coordinator(&self) -> Result<Option<(Datanode, u64)>> {
        let Some(record) = self.record(COORDINATOR_KEY).await? else { return Ok(None) };
        Ok(Some((COORDINATOR_FORMAT.decode(&record.value)?, record.version)))
    }

    async fn request_report(&self, request: Request) -> Result<Report> {
        let started = Instant::now();
        loop {
            match next_event(&mut self.request(&request, started).await?).await {
                Ok(Event::Report(report)) => return Ok(*report),
                Ok(Event::Failed(error)) if error.kind != ErrorKind::NotLeader => {
                    return Err(error);
                }
                Ok(Event::Failed(lost)) | Err(lost) => pause_or_give_up(started, lost).await?,
                Ok(_) => return Err(Error::unexpected_reply()),
            }
        }
    }

    async fn request(&self, request: &Request, waiting_since: Instant) -> Result<Stream> {
        loop {
            let coordinator = self.coordinator().await?;
            let sent = async {
                let (holder, _) =
                    coordinator.ok_or_else(|| Error::unavailable("none has started"))?;
                let address = holder.location.address;
                let mut stream = stream::connect(address, Service::Jobs, &self.credentials).await?;
                wire::send(&mut stream, request).await.map(|()| stream)
            };
            match sent.await {
                Ok(stream) => return Ok(stream),
                Err(error) => pause_or_give_up(waiting_since, error).await?,
            }
        }
    }
}

async fn next_event(stream: &mut Stream) -> Result<Event> {
    within(SILENCE_MAX, wire::receive(stream, NODE_MESSAGE_BYTES_MAX)).await
}

async fn pause_or_give_up(waiting_since: Instant, cause: Error) -> Result<()> {
    if waiting_since.elapsed() > PATIENCE {
        return Err(Error::unavailable(format!(
            "no datanode coordinates jobs ({cause}); start one, and see `kerf job list` for a job that had begun"
        )));
    }
    tokio::time::sleep(RETRY_PAUSE).await;
    Ok(())
}
