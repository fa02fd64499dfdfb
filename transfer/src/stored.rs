//! Rows that lie in the cluster, on their way to an export or a merge.

use futures::TryStreamExt;
use kerf_client::{Client, DataFile, JobListener, Lease};
use kerf_protocol::job::{JobId, RowFormat, Session, Summary, Work};
use kerf_protocol::{Error, Result};
use kerf_warehouse::{Compression, TableAt, columnar_names, quoted, string};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::Sender;

use crate::TextFormat;
use crate::batch::{Batch, Kind};
use crate::text::Records;

/// An import leaves this file in a directory, to say how its rows are written.
pub(crate) const DESCRIPTION_FILE: &str = "_columns";

#[derive(Clone)]
pub enum Stored {
    /// A file, a directory, or a glob of them. The format is what the flags say of it, if anything.
    Directory(String, Option<TextFormat>),
    /// Its columns are found by name.
    Table { name: String, partition: Vec<(String, String)> },
    /// In HiveQL. Its columns are taken by place.
    Query(String),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Description {
    pub version: u32,
    pub columns: Vec<(String, Kind)>,
    /// `None` for Parquet.
    pub format: Option<TextFormat>,
}

impl Description {
    pub const VERSION: u32 = 1;

    pub async fn find(client: &Client, directory: &str) -> Result<Option<Self>> {
        let uri = client.locate(directory, None)?.child(DESCRIPTION_FILE)?;
        let file = match uri.in_cluster() {
            Some(path) if client.find(path).await.ok().flatten().is_some() => {
                Some(client.open(path).await?.into())
            }
            Some(_) => None,
            None => client.all_objects(&uri).await?.pop(),
        };
        let Some(file) = file else { return Ok(None) };
        let found =
            serde_json::from_slice::<Self>(&client.read_exactly(&file, 0..file.bytes).await?)
                .ok()
                .filter(|found| found.version == Self::VERSION);
        found.map(Some).ok_or_else(|| {
            Error::invalid(format!(
                "`{uri}' is damaged or from a later kerf; delete it, and give the format in flags"
            ))
        })
    }
}

/// The data files that a pattern names, which stay readable as long as the lease.
pub(crate) async fn files(client: &Client, lease: &Lease, pattern: &str) -> Result<Vec<DataFile>> {
    let (pattern, mut files) = (client.locate(pattern, None)?, Vec::<DataFile>::new());
    match pattern.in_cluster() {
        Some(path) => {
            for found in client.glob(path).await? {
                files.extend(lease.pin(&found.path).await?.into_iter().map(Into::into));
            }
        }
        None => {
            files = Some(client.glob_objects(&pattern).await?)
                .filter(|found| !found.is_empty())
                .ok_or_else(|| Error::no_such_path(&pattern))?
        }
    }
    files.retain(|file| {
        file.uri == pattern
            || !file
                .uri
                .path
                .names()
                .skip(
                    pattern
                        .path
                        .depth()
                        .saturating_sub(usize::from(file.uri.path.depth() == pattern.path.depth())),
                )
                .any(|name| name.starts_with(['.', '_']))
    });
    Ok(files)
}

/// Reads stored rows into a channel.
pub(crate) struct Reader<'a> {
    pub client: &'a Client,
    pub session: &'a Session,
    /// Those to read, in the order of a batch.
    pub columns: &'a [(String, Kind)],
    pub batches: Sender<Batch>,
}

impl Reader<'_> {
    /// Returns what the user should know.
    pub async fn read(self, stored: &Stored) -> Result<Vec<String>> {
        match stored {
            Stored::Query(query) => self.query(query.clone()).await,
            Stored::Table { name, partition } => {
                self.query(self.select(
                    &Vec::from_iter(self.columns.iter().map(|(name, _)| name.clone())),
                    &TableAt::named(self.client, name, partition).await?.from,
                ))
                .await
            }
            Stored::Directory(pattern, format) => {
                let lease = self.client.open_lease().await?;
                let outcome = self.directory(&lease, pattern, format.as_ref()).await;
                lease.release().await;
                outcome
            }
        }
    }

    fn select(&self, names: &[String], from: &str) -> String {
        format!(
            "SELECT {} FROM {from}",
            Vec::from_iter(names.iter().map(|name| quoted(name))).join(", ")
        )
    }

    async fn directory(
        &self,
        lease: &Lease,
        pattern: &str,
        given: Option<&TextFormat>,
    ) -> Result<Vec<String>> {
        let (tables, files) = (
            TableAt::all_in(self.client, &self.client.locate(pattern, None)?).await?,
            files(self.client, lease, pattern).await?,
        );
        let described = Description::find(self.client, pattern).await?;
        let fits = |table: &&TableAt| {
            [0, table.partition_columns.len()]
                .contains(&self.columns.len().wrapping_sub(table.columns.len()))
        };
        // A table with other columns is only another view of the same lines.
        if let Some(table) = tables
            .iter()
            .find(fits)
            .or(tables.first().filter(|_| given.is_none()))
            .filter(|_| described.is_none())
        {
            let names = [
                &table.columns[..],
                if table.columns.len() == self.columns.len() {
                    &[]
                } else {
                    &table.partition_columns
                },
            ]
            .concat();
            let Some((field, null)) = table.plain.clone().filter(|_| names == table.columns) else {
                return self.query(self.select(&names, &table.from)).await;
            };
            let null_text = given.and_then(|given| given.null_text.clone()).or(Some(null.clone()));
            return self
                .text(
                    &files,
                    &TextFormat {
                        field,
                        null_text,
                        null_other: Some(null),
                        ..TextFormat::default()
                    },
                )
                .await;
        }
        let first = files.iter().find(|file| file.bytes > 0);
        match if let Some(first) = first { columnar_names(self.client, first).await? } else { None }
        {
            Some((container, names)) => self.columnar(pattern, container, &names).await,
            None => {
                self.text(
                    &files,
                    &given
                        .cloned()
                        .or(described.and_then(|described| described.format))
                        .unwrap_or_default(),
                )
                .await
            }
        }
    }

    /// Through a table that lasts as long as the query.
    async fn columnar(
        &self,
        directory: &str,
        container: &str,
        names: &[String],
    ) -> Result<Vec<String>> {
        let has_all = self.columns.iter().all(|(name, _)| names.contains(&name.to_lowercase()));
        let names = if has_all {
            self.columns.iter().map(|(name, _)| name.clone()).collect()
        } else {
            names.to_vec()
        };
        let kinds = self
            .columns
            .iter()
            .map(|(_, kind)| if *kind == Kind::Bytes { "BINARY" } else { "STRING" })
            .chain(std::iter::repeat("STRING"));
        let declared = Vec::from_iter(
            names.iter().zip(kinds).map(|(name, kind)| format!("{} {kind}", quoted(name))),
        )
        .join(", ");
        self.run(format!(
            "CREATE TEMPORARY EXTERNAL TABLE files ({declared}) STORED AS {container} LOCATION {}",
            string(directory)
        ))
        .await?;
        let outcome = self.query(self.select(&names, "files")).await;
        self.run("END SESSION".to_owned()).await.and(outcome)
    }

    async fn text(&self, files: &[DataFile], format: &TextFormat) -> Result<Vec<String>> {
        let mut guesses = 0;
        for file in files {
            let (mut records, mut batch) =
                (Records::new(format, self.columns), Batch::new(self.columns.len()));
            batch.file = Some(file.uri.to_string().into());
            let read = async {
                let compression = Compression::of_file(file.uri.path.name())?;
                let mut pieces = compression
                    .into_iter()
                    .fold(self.client.read_data(file, 0..u64::MAX), |packed, codec| {
                        codec.unpack(packed)
                    });
                loop {
                    let piece = pieces.try_next().await?;
                    records.feed(piece.as_deref(), &mut batch)?;
                    if batch.is_full() || piece.is_none() {
                        self.batches.send(batch.take()).await.map_err(Error::unavailable)?;
                    }
                    if piece.is_none() {
                        return Ok(());
                    }
                }
            };
            read.await
                .map_err(|error: Error| Error::new(error.kind, format!("{}, {error}", file.uri)))?;
            guesses += records.guesses;
        }
        let notice = format!(
            r"the word null became NULL in {guesses} text cell(s), as in Sqoop; --input-null-string '\\N' keeps it"
        );
        Ok(Vec::from_iter((guesses > 0).then_some(notice)))
    }

    async fn query(&self, query: String) -> Result<Vec<String>> {
        let summary = self.run(query).await?;
        summary
            .faults
            .first()
            .map_or(Ok(summary.notices.clone()), |fault| Err(Error::invalid(fault)))
    }

    async fn run(&self, statement: String) -> Result<Summary> {
        let work = Work::Sql {
            statement,
            session: Session { rows: RowFormat::Escaped, ..self.session.clone() }.into(),
        };
        let mut listener =
            Unescaper { width: self.columns.len(), given: None, batches: &self.batches };
        let summary = self.client.run_job(JobId::draw(), &work, &mut listener).await?;
        listener.check_width().map(|()| summary)
    }
}

struct Unescaper<'a> {
    width: usize,
    given: Option<usize>,
    batches: &'a Sender<Batch>,
}

impl Unescaper<'_> {
    fn check_width(&self) -> Result<()> {
        match self.given.filter(|given| *given != self.width) {
            Some(given) => Err(Error::invalid(format!(
                "found {given} field(s) for {} column(s); check --columns",
                self.width
            ))),
            None => Ok(()),
        }
    }
}

impl JobListener for Unescaper<'_> {
    fn progress(&mut self, _: u64, _: u64) {}

    fn columns(&mut self, names: Vec<String>) {
        self.given = Some(names.len());
    }

    fn rows(&mut self, text: &[u8]) -> Result<()> {
        self.check_width()?;
        let (mut batch, mut start) = (Batch::new(self.width), 0);
        for end in memchr::memchr2_iter(b'\t', b'\n', text) {
            let mut cell = &text[std::mem::replace(&mut start, end + 1)..end];
            if cell == br"\N" {
                batch.push(None);
                continue;
            }
            while let Some(at) = memchr::memchr(b'\\', cell).filter(|at| at + 1 < cell.len()) {
                batch.bytes.extend_from_slice(&cell[..at]);
                batch.bytes.push(
                    b"nrt"
                        .iter()
                        .position(|letter| *letter == cell[at + 1])
                        .map_or(b'\\', |place| b"\n\r\t"[place]),
                );
                cell = &cell[at + 2..];
            }
            batch.push(Some(cell));
        }
        tokio::task::block_in_place(|| self.batches.blocking_send(batch))
            .map_err(Error::unavailable)
    }
}
