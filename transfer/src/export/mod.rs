//! Fills a MySQL table, with all of the rows or none.

mod columns;
mod loading;
mod target;

use kerf_client::Client;
use kerf_protocol::job::Session;
use kerf_protocol::{Error, Result};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::target::Target;
use crate::stored::Reader;
use crate::{Outcome, Progress, Server, Stored};

const BATCHES_AHEAD: usize = 4;

pub struct Export {
    pub server: Server,
    pub table: String,
    /// In the order of the fields. Without it, all of the table's.
    pub columns: Option<Vec<String>>,
    pub update: Option<Update>,
    pub source: Stored,
    pub session: Session,
}

#[derive(Clone)]
pub struct Update {
    /// The columns by which a row finds those that it changes.
    pub keys: Vec<String>,
    /// Whether a row that finds none is added.
    pub inserts: bool,
}

impl Export {
    pub async fn run(self, client: &Client, progress: Progress) -> Result<Outcome> {
        let mut target = Target::open(
            self.server.connect().await?,
            &self.table,
            self.columns.as_deref(),
            self.update,
        )
        .await?;
        let (client, columns, form) = (client.clone(), target.field_kinds(), target.form());
        // Three tasks, so that the server never waits: reading, encoding and loading.
        let ((batches, mut read), (loads, mut encoded)) =
            (mpsc::channel(BATCHES_AHEAD), mpsc::channel(BATCHES_AHEAD));
        let reading = AbortOnDropHandle::new(tokio::spawn(async move {
            Reader { client: &client, session: &self.session, columns: &columns, batches }
                .read(&self.source)
                .await
        }));
        let encoding = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(batch) = read.recv().await
                && loads.send(form.encode(batch)).await.is_ok()
            {}
        }));
        let mut outcome = Outcome::default();
        let sending = async {
            while let Some(load) = encoded.recv().await {
                let rows = target.load(load?).await?;
                outcome.rows += rows;
                progress(rows);
            }
            encoding.await?;
            outcome.notices = reading.await??;
            target.apply(outcome.rows, &mut outcome.notices).await
        };
        sending.await.map_err(|error: Error| {
            Error::new(error.kind, format!("{error}; nothing was exported"))
        })?;
        target.commit().await.map(|()| outcome)
    }
}
