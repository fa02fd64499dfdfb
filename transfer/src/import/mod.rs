//! Copies a MySQL table or query into the cluster: each row once, or nothing.

mod columns;
mod destination;
mod incremental;
mod merge;
mod source;

use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use kerf_client::{Client, JobListener};
use kerf_protocol::import::{self, ImportedFile, SavedJobChange};
use kerf_protocol::job::{JobId, Session, Summary, Work};
use kerf_protocol::{Error, LeaseId, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};
use tokio_util::task::AbortOnDropHandle;

use self::columns::Column;
use self::destination::Writer;
pub use self::destination::{Destination, HiveTable};
pub use self::incremental::{Incremental, Mark};
use self::merge::Keys;
pub use self::merge::Merge;
use self::source::Tests;
pub use self::source::{Relation, Source};
use crate::batch::{Batch, Kind};
use crate::server::failure;
use crate::{Outcome, Progress};

pub struct Import {
    pub source: Source,
    pub destination: Destination,
    pub incremental: Option<Incremental>,
    /// With any, the destination's other rows are written again, and all of it is replaced.
    pub merge_keys: Vec<String>,
    /// What takes the place of LF, CR and `\001` in text.
    pub delimiter_replacement: Option<String>,
    pub session: Session,
}

/// What the readers of one import share.
struct Shared {
    source: Source,
    columns: Vec<Column>,
    delimiter_replacement: Option<String>,
    writer: Writer,
    keys: Option<Arc<Keys>>,
    progress: Progress,
}

impl Import {
    /// `saved_job` gives the change to commit with the rows, from where the next import is to go on.
    pub async fn run(
        self,
        client: &Client,
        progress: Progress,
        saved_job: impl FnOnce(Option<&Mark>) -> Option<SavedJobChange>,
    ) -> Result<Outcome> {
        let (lease, mut outcome) = (client.open_lease().await?, Outcome::default());
        let importing = async {
            let mut request =
                self.write(client, lease.id(), progress, &mut outcome).await.map_err(|error| {
                    Error::new(error.kind, format!("{error}; nothing was imported"))
                })?;
            request.saved_job = saved_job(outcome.mark.as_ref());
            commit(client, request).await
        };
        let summary = importing.await;
        lease.release().await;
        outcome.notices.extend(summary?.notices);
        Ok(outcome)
    }

    /// Makes the table alone.
    pub async fn create_table(
        source: &Source,
        table: &HiveTable,
        client: &Client,
        session: Session,
    ) -> Result<()> {
        let statement =
            table.definition(&source.describe(&mut source.server.connect().await?, None).await?)?;
        client
            .run_job(JobId::draw(), &Work::Sql { statement, session: session.into() }, &mut Silence)
            .await
            .map(drop)
    }

    /// Changes a saved job, and nothing else.
    pub async fn save_job(client: &Client, change: SavedJobChange, session: Session) -> Result<()> {
        let description = format!(
            "{} the job {}",
            if change.value.is_some() { "save" } else { "delete" },
            change.name
        );
        let request = import::Import {
            description,
            session,
            target: None,
            saved_job: Some(change),
            lease: LeaseId::default(),
            files: Vec::new(),
            shape: Default::default(),
        };
        commit(client, request).await.map(drop)
    }

    async fn write(
        self,
        client: &Client,
        lease: LeaseId,
        progress: Progress,
        outcome: &mut Outcome,
    ) -> Result<import::Import> {
        let Self { source, destination, incremental, merge_keys, delimiter_replacement, session } =
            self;
        let mut first = source.server.connect().await?;
        let columns = source.describe(&mut first, None).await?;
        let (definition, into) = match &destination {
            Destination::Table(table) => {
                (table.may_be_missing.then(|| table.definition(&columns)).transpose()?, &table.name)
            }
            Destination::Directory { path, .. } => (None, path),
        };
        let typed: Vec<_> = columns
            .iter()
            .map(|column| (column.name.clone(), column.cell_kind(), column.kind.clone()))
            .collect();
        let (writer, mut request) =
            Writer::open(client, lease, &destination, &typed, definition, &session).await?;
        let what =
            if let Relation::Table { name, .. } = &source.relation { name } else { "a query" };
        request.description = format!("import {what} from {} into {into}", source.server);
        let keys = (!merge_keys.is_empty())
            .then(|| Keys::new(&merge_keys, &writer.columns))
            .transpose()?;
        let old_rows = if keys.is_some() { writer.old_rows(&destination).await? } else { None };

        let now: Option<Value> = first.exec_first("SELECT NOW()", ()).await.map_err(failure)?;
        let (mut readers, mut tests) =
            (source.readers(first, &mut outcome.notices).await?, Tests::default());
        if let Some(incremental) = incremental {
            let mark;
            (tests, mark) = incremental
                .advance(
                    &source,
                    &mut readers.connections[0],
                    now.unwrap_or(Value::NULL),
                    &mut outcome.notices,
                )
                .await?;
            outcome.mark = Some(mark);
        }
        let shares = source.shares(&mut readers, &tests).await?;
        let shared =
            Arc::new(Shared { source, columns, delimiter_replacement, writer, keys, progress });
        let tasks = readers.connections.into_iter().zip(shares).map(async |(connection, tests)| {
            AbortOnDropHandle::new(tokio::spawn(shared.clone().read(connection, tests))).await?
        });
        request.files = try_join_all(tasks).await?.concat();
        outcome.rows = request.files.iter().map(|file| file.rows).sum();
        if let Some((keys, old)) = shared.keys.as_ref().zip(old_rows) {
            request.files.extend(keys.keep_others(client, &session, old, &shared.writer).await?);
        }
        // Scripts read `part-*` of a new directory, which must match something.
        let appends = matches!(
            destination,
            Destination::Directory { existing: import::Existing::Append, .. }
        );
        let keeps_one = usize::from(!appends && request.files.iter().all(|file| file.rows == 0));
        let mut places = 0..;
        request.files.retain(|file| places.next() < Some(keeps_one) || file.rows > 0);
        Ok(request)
    }
}

impl Shared {
    async fn read(
        self: Arc<Self>,
        mut connection: Conn,
        tests: Tests,
    ) -> Result<Vec<ImportedFile>> {
        let rows = connection
            .exec_iter(self.source.select(None, &tests), tests.values)
            .await
            .map_err(failure)?;
        let (shared, zero_dates) = (&*self, self.source.server.zero_dates);
        if rows.columns_ref().len() != self.columns.len() {
            return Err(Error::invalid("the table was altered as the import began"));
        }
        let batches = stream::try_unfold(
            (rows, Batch::new(self.columns.len())),
            |(mut rows, mut batch)| async move {
                while !batch.is_full()
                    && let Some(row) = rows.next().await.map_err(failure)?
                {
                    for (place, column) in shared.columns.iter().enumerate() {
                        match (
                            row.as_ref(place).unwrap_or(&Value::NULL),
                            &shared.delimiter_replacement,
                        ) {
                            (Value::Bytes(text), Some(replacement))
                                if column.cell_kind() == Kind::Text =>
                            {
                                batch.push(Some(
                                    &Vec::from_iter(text.split(|byte| b"\n\r\x01".contains(byte)))
                                        .join(replacement.as_bytes()),
                                ));
                            }
                            (value, _) => column.spell(value, zero_dates, &mut batch),
                        }
                    }
                }
                (shared.progress)(batch.rows() as u64);
                shared.keys.as_ref().map(|keys| keys.note(&batch)).transpose()?;
                Ok((batch.rows() > 0).then(|| (batch.take(), (rows, batch))))
            },
        );
        let files = self.writer.write(batches.boxed()).await?;
        connection.disconnect().await.map_err(failure).map(|()| files)
    }
}

struct Silence;

impl JobListener for Silence {
    fn progress(&mut self, _: u64, _: u64) {}

    fn columns(&mut self, _: Vec<String>) {}

    fn rows(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }
}

async fn commit(client: &Client, request: import::Import) -> Result<Summary> {
    client.run_job(JobId::draw(), &Work::Import(request.into()), &mut Silence).await
}
