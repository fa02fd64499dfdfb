//! Deletes the objects that are hidden for good: those that a job replaced, and those that a job
//! uploaded and never committed.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kerf_client::{HIDDEN_PREFIX, Hidden};
use kerf_protocol::namenode::{Operation, Record};
use kerf_protocol::{Result, now_ms};

use super::Coordinator;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// A coordinator that was frozen may go on uploading when it thaws.
const UPLOAD_MS_MAX: u64 = 24 * 60 * 60 * 1000;
/// A record is made a moment before its commit.
const CLOCK_SLACK_MS: u64 = 30_000;
/// So many sweeps pass between two of such uploads.
const UPLOAD_SWEEPS: u32 = 120;

impl Coordinator {
    pub(super) async fn sweep_forever(&self) -> Result<()> {
        for round in 0.. {
            self.sweep(round % UPLOAD_SWEEPS == 0).await;
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
        Ok(())
    }

    pub(super) async fn sweep_objects(&self) {
        self.sweep(false).await;
    }

    /// What fails stays on record for the next time.
    async fn sweep(&self, with_uploads: bool) {
        for record in
            self.engine.client.records(vec![HIDDEN_PREFIX.to_owned()]).await.unwrap_or_default()
        {
            if let Err(error) = self.delete_if_unused(&record, with_uploads).await {
                tracing::warn!("cannot delete hidden objects yet: {error}");
            }
        }
    }

    async fn delete_if_unused(&self, record: &Record, with_uploads: bool) -> Result<()> {
        let (client, hidden): (_, Hidden) =
            (&self.engine.client, Hidden::FORMAT.decode(&record.value)?);
        let is_used = self.active.lock().iter().any(|(id, job)| match hidden.are_replaced {
            true => {
                job.reads_objects.load(Relaxed)
                    && job.report.lock().started_ms <= hidden.since_ms + CLOCK_SLACK_MS
            }
            false => record.key.contains(&id.to_string()),
        });
        if is_used || !(hidden.are_replaced || with_uploads) {
            return Ok(());
        }
        // The uploads may have been committed since the record was read.
        let unchanged =
            Operation::ExpectRecord { key: record.key.clone(), version: Some(record.version) };
        self.transact(client, vec![unchanged.clone()]).await?;
        client.delete_objects(&hidden.uris).await?;
        if hidden.are_replaced || hidden.since_ms + UPLOAD_MS_MAX < now_ms() {
            self.transact(client, vec![unchanged, Operation::DeleteRecord(record.key.clone())])
                .await?;
        }
        Ok(())
    }
}
