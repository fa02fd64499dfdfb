//! Merging by key: the old rows whose keys are not among the new, and the new rows.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use kerf_client::Client;
use kerf_protocol::import::{Existing, ImportedFile};
use kerf_protocol::job::Session;
use kerf_protocol::{Error, Result};
use kerf_scan::Type;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::destination::Writer;
use super::{Destination, commit};
use crate::batch::{Batch, Kind};
use crate::stored::{Description, Reader};
use crate::{Outcome, Stored, TextFormat};

/// The keys of the new rows.
pub(super) struct Keys {
    columns: Vec<(usize, Kind)>,
    seen: Mutex<HashSet<Vec<u8>>>,
}

impl Keys {
    pub fn new(names: &[String], columns: &[(String, Kind)]) -> Result<Arc<Self>> {
        let find = |name: &String| {
            let place = columns.iter().position(|(known, _)| known.eq_ignore_ascii_case(name));
            place.map(|place| (place, columns[place].1)).ok_or_else(|| {
                Error::invalid(format!("--merge-key names {name}, which is not among the columns"))
            })
        };
        Ok(Arc::new(Self {
            columns: names.iter().map(find).collect::<Result<_>>()?,
            seen: Mutex::default(),
        }))
    }

    fn of(&self, batch: &Batch, row: usize) -> Result<Vec<u8>> {
        let mut key = Vec::new();
        for &(column, kind) in &self.columns {
            let mut cell = batch.cell(row, column).ok_or_else(|| {
                Error::invalid("its merge key is NULL").about(batch.place_of(row))
            })?;
            // A table spells a time or a decimal with other zeros than MySQL does.
            while kind == Kind::Other
                && cell.contains(&b'.')
                && let [rest @ .., b'0' | b'.'] = cell
            {
                cell = rest;
            }
            key.extend(cell.len().to_le_bytes().iter().take(4).chain(cell));
        }
        Ok(key)
    }

    pub fn note(&self, batch: &Batch) -> Result<()> {
        let keys = (0..batch.rows()).map(|row| self.of(batch, row)).collect::<Result<Vec<_>>>()?;
        self.seen.lock().map_err(Error::invalid)?.extend(keys);
        Ok(())
    }

    fn others(&self, batch: &Batch, width: usize) -> Result<Batch> {
        let (seen, mut kept) = (self.seen.lock().map_err(Error::invalid)?, Batch::new(width));
        for row in 0..batch.rows() {
            if !seen.contains(&self.of(batch, row)?) {
                batch.row(row).for_each(|cell| kept.push(cell));
            }
        }
        Ok(kept)
    }

    /// Writes the stored rows that no new one replaces.
    pub async fn keep_others(
        &self,
        client: &Client,
        session: &Session,
        old: (Stored, Vec<(String, Kind)>),
        writer: &Writer,
    ) -> Result<Vec<ImportedFile>> {
        copy(client, session, old, writer, |batch| self.others(&batch, writer.columns.len())).await
    }
}

async fn copy(
    client: &Client,
    session: &Session,
    (stored, columns): (Stored, Vec<(String, Kind)>),
    writer: &Writer,
    pass: impl Fn(Batch) -> Result<Batch> + Send + Sync,
) -> Result<Vec<ImportedFile>> {
    let ((batches, mut read), client, session) =
        (mpsc::channel(2), client.clone(), session.clone());
    let reading = AbortOnDropHandle::new(tokio::spawn(async move {
        Reader { client: &client, session: &session, columns: &columns, batches }
            .read(&stored)
            .await
    }));
    let files =
        writer.write(stream::poll_fn(|context| read.poll_recv(context)).map(pass).boxed()).await?;
    reading.await?.map(|_| files)
}

/// Sqoop's `merge`, of two directories into a third.
pub struct Merge {
    pub new: String,
    pub old: String,
    pub target: String,
    pub keys: Vec<String>,
    /// For directories that no import of kerf's made.
    pub columns: Option<Vec<String>>,
    pub format: Option<TextFormat>,
    pub session: Session,
}

impl Merge {
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let unknown = || {
            Error::invalid(format!(
                "`{}' does not say what its columns are; name them all with --columns",
                self.new
            ))
        };
        let (columns, format) = match Description::find(client, &self.new).await? {
            Some(described) => (described.columns, described.format),
            None => (
                self.columns
                    .clone()
                    .ok_or_else(unknown)?
                    .into_iter()
                    .map(|name| (name, Kind::Text))
                    .collect(),
                Some(self.format.clone().unwrap_or_default()),
            ),
        };
        let unsupported = || {
            Error::invalid(
                "merge takes text; for Parquet, import with --incremental and --merge-key, or use SQL",
            )
        };
        let format = Some(format.ok_or_else(unsupported)?);
        let destination = Destination::Directory {
            path: self.target.clone(),
            existing: Existing::Refuse,
            format: format.clone(),
            codec: None,
        };
        let (keys, lease) = (Keys::new(&self.keys, &columns)?, client.open_lease().await?);
        let merging = async {
            let typed: Vec<_> =
                columns.iter().map(|(name, kind)| (name.clone(), *kind, Type::String)).collect();
            let (writer, mut request) =
                Writer::open(client, lease.id(), &destination, &typed, None, &self.session).await?;
            let old_format = Description::find(client, &self.old)
                .await?
                .map_or(format.clone(), |old| old.format);
            let (new, old) = (
                Stored::Directory(self.new.clone(), format),
                Stored::Directory(self.old.clone(), old_format),
            );
            request.files = copy(client, &self.session, (new, columns.clone()), &writer, |batch| {
                keys.note(&batch).map(|()| batch)
            })
            .await?;
            request.files.extend(
                keys.keep_others(client, &self.session, (old, columns.clone()), &writer).await?,
            );
            request.description =
                format!("merge {} onto {} into {}", self.new, self.old, self.target);
            commit(client, request)
                .await
                .map(|summary| Outcome { rows: summary.rows_written, ..Outcome::default() })
        };
        let outcome = merging.await;
        lease.release().await;
        outcome
    }
}
