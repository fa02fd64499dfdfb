//! What a running plan needs of the node that it runs on, and what it leaves there.

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::prelude::SessionConfig;
use kerf_client::Client;
use kerf_protocol::LeaseId;
use kerf_scan::{BadCell, BadCells};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Reaches scans and writers as an extension of the session's configuration.
pub struct Environment {
    pub client: Client,
    /// The job's, under which its blocks are written.
    pub lease: LeaseId,
    /// A task's plan is cut down to one partition; this is its number in the whole plan.
    pub first_partition: usize,
    pub tally: Mutex<Tally>,
}

impl Environment {
    pub fn new(client: Client, lease: LeaseId, first_partition: usize) -> Arc<Self> {
        Arc::new(Self { client, lease, first_partition, tally: Mutex::default() })
    }

    pub(crate) fn of(config: &SessionConfig) -> Result<Arc<Self>> {
        config
            .get_extension()
            .ok_or_else(|| internal_datafusion_err!("the plan has no environment"))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub scanned_bytes: u64,
    /// The part of `scanned_bytes` that came from another node.
    pub remote_bytes: u64,
    pub(crate) bad_cells: BadCells,
    /// Values that changed on their way into a column of another type.
    pub(crate) misfits: u64,
    pub(crate) misfit_example: Option<String>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.scanned_bytes += other.scanned_bytes;
        self.remote_bytes += other.remote_bytes;
        self.bad_cells.add(other.bad_cells);
        self.misfits += other.misfits;
        self.misfit_example = self.misfit_example.take().or(other.misfit_example);
    }

    pub fn notices(&self) -> Vec<String> {
        let unread = self.bad_cells.first.as_ref().map(|BadCell { file, offset, column, text }| {
            let fault = match text {
                Some(text) => format!("has {text:?} for {column}"),
                None => format!("ends before {column}"),
            };
            format!(
                "{} cell(s) were missing or did not fit their type, and were read as NULL or in part; \
                 the first: the line at byte {offset} of {file} {fault}",
                self.bad_cells.count
            )
        });
        let unwritten = self.misfit_example.as_ref().map(|example| {
            format!(
                "{} value(s) changed to fit their column's type; for one, {example}",
                self.misfits
            )
        });
        unread.into_iter().chain(unwritten).collect()
    }
}
