//! The records of jobs: a report for each, and for one that runs, all that a rerun needs.

use std::sync::Arc;
use std::time::Duration;

use kerf_client::Client;
use kerf_protocol::identity::Identity;
use kerf_protocol::job::{JobId, REPORT_FORMAT, Report, State, Work};
use kerf_protocol::namenode::{Operation, Record};
use kerf_protocol::stored::Format;
use kerf_protocol::{LeaseId, Result};
use kerf_warehouse::Inputs;
use serde::{Deserialize, Serialize};

const RUNNING_PREFIX: &str = "running/";
const RUNNING_FORMAT: Format = Format { name: "running job", magic: *b"krun", version: 1 };
const REPORTS_KEPT: usize = 1000;
const TRIM_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Running {
    pub id: JobId,
    pub user: Identity,
    pub work: Work,
    /// Pins the job's files.
    pub lease: LeaseId,
    /// The catalog's records, as of the same moment.
    pub catalog: Vec<Record>,
    /// Its inputs in object stores.
    pub objects: Inputs,
}

impl Running {
    pub fn put(&self) -> Operation {
        let value = RUNNING_FORMAT.encode(self).into();
        Operation::PutRecord { key: format!("{RUNNING_PREFIX}{}", self.id), value, private: true }
    }

    /// Also frees the pins, and the blocks that no file took.
    pub fn delete(&self) -> [Operation; 2] {
        [
            Operation::DeleteRecord(format!("{RUNNING_PREFIX}{}", self.id)),
            Operation::ReleaseLease(self.lease),
        ]
    }

    /// Always the same blocks, with their holders as they are now.
    pub async fn inputs(&self, client: &Client) -> Result<Arc<Inputs>> {
        let pinned = client.pinned(self.lease).await?.into_iter();
        let in_cluster = pinned.map(|input| {
            (
                input.path.into(),
                input.files.map(|files| files.into_iter().map(Into::into).collect()),
            )
        });
        Ok(Arc::new(in_cluster.chain(self.objects.clone()).collect()))
    }

    pub async fn all(client: &Client) -> Result<Vec<Self>> {
        let records = client.records(vec![RUNNING_PREFIX.to_owned()]).await?;
        records.iter().map(|record| RUNNING_FORMAT.decode(&record.value)).collect()
    }
}

pub fn put_report(report: &Report) -> Operation {
    Operation::PutRecord {
        key: report.id.report_key(),
        value: REPORT_FORMAT.encode(report).into(),
        private: true,
    }
}

pub async fn find_report(client: &Client, id: JobId) -> Result<Option<Report>> {
    client
        .record(&id.report_key())
        .await?
        .map(|record| REPORT_FORMAT.decode(&record.value))
        .transpose()
}

pub async fn trim_forever(client: &Client) -> Result<()> {
    loop {
        // A client that lost its coordinator asks for its job again, and must find it done.
        let settled_ms =
            kerf_protocol::now_ms().saturating_sub(10 * TRIM_INTERVAL.as_millis() as u64);
        let is_settled = |report: &Report| {
            !matches!(report.state, State::Running)
                && report.started_ms + report.elapsed_ms < settled_ms
        };
        let old = client.list_jobs().await?.into_iter().rev().skip(REPORTS_KEPT).filter(is_settled);
        let deletions: Vec<_> =
            old.map(|report| Operation::DeleteRecord(report.id.report_key())).collect();
        if !deletions.is_empty() {
            client.transact(deletions).await?;
        }
        tokio::time::sleep(TRIM_INTERVAL).await;
    }
}
