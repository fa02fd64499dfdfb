//! Where an import's rows go, and the writing of its files.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use kerf_client::{Client, WriteOptions};
use kerf_protocol::import::{self, Existing, ImportedFile, Target};
use kerf_protocol::job::Session;
use kerf_protocol::{Error, LeaseId, Result};
use kerf_scan::Type;
use kerf_warehouse::{Compression, Environment, Sink, quoted, string};

use super::columns::Column;
use crate::batch::{Batch, Kind};
use crate::stored::{DESCRIPTION_FILE, Description};
use crate::{Stored, TextFormat};

#[derive(Clone)]
pub enum Destination {
    /// Without a format, as Parquet.
    Directory {
        path: String,
        existing: Existing,
        format: Option<TextFormat>,
        codec: Option<Compression>,
    },
    Table(Box<HiveTable>),
}

#[derive(Clone, Default)]
pub struct HiveTable {
    pub name: String,
    pub partition: Vec<(String, String)>,
    pub overwrite: bool,
    /// A directory whose old files are to go, if it is the table's own.
    pub replaced_directory: Option<String>,
    pub may_exist: bool,
    pub may_be_missing: bool,

    // The rest is for a table that is made.
    pub partition_keys: Vec<String>,
    pub location: Option<String>,
    /// Columns with the types that the user chose.
    pub types: Vec<(String, String)>,
    /// What follows the columns, in the place of delimited text.
    pub storage: Option<String>,
    pub delimiter: Option<u8>,
    pub null_marker: Option<String>,
}

impl HiveTable {
    /// Its text has escapes, so that it holds any value.
    pub(super) fn definition(&self, columns: &[Column]) -> Result<String> {
        if let Some((stray, _)) = self
            .types
            .iter()
            .find(|(name, _)| columns.iter().all(|column| !column.name.eq_ignore_ascii_case(name)))
        {
            return Err(Error::invalid(format!(
                "--map-column-hive names {stray}, which is not imported"
            )));
        }
        let declare = |column: &Column| {
            let chosen = self.types.iter().find(|(name, _)| column.name.eq_ignore_ascii_case(name));
            format!(
                "{} {}",
                quoted(&column.name),
                chosen.map_or(column.kind.to_string(), |(_, kind)| kind.clone())
            )
        };
        let stored = columns.iter().filter(|column| {
            !self.partition_keys.iter().any(|key| key.eq_ignore_ascii_case(&column.name))
        });
        let keys =
            Vec::from_iter(self.partition_keys.iter().map(|key| format!("{} string", quoted(key))))
                .join(", ");
        let text = format!(
            r"ROW FORMAT SERDE 'LazySimpleSerDe' WITH SERDEPROPERTIES ('field.delim'={}, 'escape.delim'='\\', 'serialization.escape.crlf'='true'{})",
            string(&char::from(self.delimiter.unwrap_or(1)).to_string()),
            self.null_marker
                .as_ref()
                .map(|marker| format!(", 'serialization.null.format'={}", string(marker)))
                .unwrap_or_default()
        );
        let storage = self.storage.clone().unwrap_or(text);
        let (storage, properties) = storage
            .split_at(storage.to_ascii_lowercase().find("tblproperties").unwrap_or(storage.len()));
        Ok(format!(
            "CREATE {}TABLE {}{} ({}) {} {storage} {} {properties}",
            if self.location.is_some() { "EXTERNAL " } else { "" },
            if self.may_exist { "IF NOT EXISTS " } else { "" },
            quoted(&self.name),
            Vec::from_iter(stored.map(declare)).join(", "),
            if keys.is_empty() { keys } else { format!("PARTITIONED BY ({keys})") },
            self.location
                .as_ref()
                .map(|location| format!("LOCATION {}", string(location)))
                .unwrap_or_default(),
        ))
    }
}

/// Turns batches into files.
pub(super) struct Writer {
    client: Client,
    lease: LeaseId,
    pub columns: Vec<(String, Kind)>,
    form: Form,
}

enum Form {
    Text(TextFormat, Option<Compression>),
    Warehouse(Sink),
}

impl Writer {
    /// Also returns the request that will commit the files, whose target has been checked.
    pub async fn open(
        client: &Client,
        lease: LeaseId,
        destination: &Destination,
        columns: &[(String, Kind, Type)],
        definition: Option<String>,
        session: &Session,
    ) -> Result<(Self, import::Import)> {
        let (kinds, types): (Vec<_>, Vec<_>) = columns
            .iter()
            .map(|(name, kind, held)| ((name.clone(), *kind), (name.clone(), held.clone())))
            .unzip();
        let target = match destination {
            Destination::Table(table) => Target::Table {
                name: table.name.clone(),
                partition: table.partition.clone(),
                overwrite: table.overwrite,
                replaced_directory: table.replaced_directory.clone(),
                definition,
            },
            Destination::Directory { path, existing, format, codec } => {
                let description = Description {
                    version: Description::VERSION,
                    columns: kinds.clone(),
                    format: format.clone(),
                };
                let old = if *existing == Existing::Append {
                    Description::find(client, path).await?
                } else {
                    None
                };
                if old.as_ref().is_some_and(|old| {
                    old.format != description.format || old.columns.len() > kinds.len()
                }) {
                    return Err(Error::invalid(format!(
                        "`{path}' holds rows of another format or with more columns; import with the same flags, or elsewhere"
                    )));
                }
                let mut companions = Vec::new();
                if *existing != Existing::Append
                    || old.is_none() && !has_files(client, path).await?
                {
                    let text = stream::iter([serde_json::to_vec(&description)
                        .map(Bytes::from)
                        .map_err(Error::invalid)]);
                    let content = client.write_blocks(lease, text, WriteOptions::default()).await?;
                    companions = vec![
                        (
                            "_SUCCESS".to_owned(),
                            kerf_protocol::namenode::Content { blocks: Vec::new(), ..content },
                        ),
                        (DESCRIPTION_FILE.to_owned(), content),
                    ];
                }
                let extension = if format.is_none() {
                    Some("parquet")
                } else {
                    codec.map(Compression::extension)
                };
                Target::Directory {
                    path: path.clone(),
                    existing: *existing,
                    extension: extension.map(|end| format!(".{end}")).unwrap_or_default(),
                    companions,
                }
            }
        };
        let mut request = import::Import {
            description: String::new(),
            session: session.clone(),
            target: Some(target),
            saved_job: None,
            lease,
            files: Vec::new(),
            shape: Bytes::new(),
        };
        let form = match (Sink::prepare(client, &mut request, &types).await?, destination) {
            (Some(sink), _) => Form::Warehouse(sink),
            (None, Destination::Directory { format: Some(format), codec, .. }) => {
                Form::Text(format.clone(), *codec)
            }
            (None, Destination::Directory { codec, .. }) => {
                Form::Warehouse(Sink::parquet(&types, *codec))
            }
            (None, Destination::Table(_)) => return Err(Error::unexpected_reply()),
        };
        Ok((Self { client: client.clone(), lease, columns: kinds, form }, request))
    }

    /// The rows that the destination has, and the names there of the imported columns. `None` if it has none yet.
    pub async fn old_rows(
        &self,
        destination: &Destination,
    ) -> Result<Option<(Stored, Vec<(String, Kind)>)>> {
        match (destination, &self.form) {
            (Destination::Table(table), Form::Warehouse(sink)) => {
                let names = sink.names_of(self.columns.len()).ok_or_else(|| {
                    Error::invalid(
                        "--merge-key needs all of the table's columns, and one partition",
                    )
                })?;
                let exists =
                    match kerf_warehouse::TableAt::named(&self.client, &table.name, &[]).await {
                        Err(error) if error.kind == kerf_protocol::ErrorKind::NotFound => false,
                        found => found.map(|_| true)?,
                    };
                let columns =
                    names.into_iter().zip(self.columns.iter().map(|(_, kind)| *kind)).collect();
                Ok(exists.then(|| {
                    (
                        Stored::Table {
                            name: table.name.clone(),
                            partition: table.partition.clone(),
                        },
                        columns,
                    )
                }))
            }
            (Destination::Directory { path, format, .. }, _)
                if has_files(&self.client, path).await? =>
            {
                let format = Description::find(&self.client, path)
                    .await?
                    .map_or(format.clone(), |old| old.format);
                Ok(Some((Stored::Directory(path.clone(), format), self.columns.clone())))
            }
            _ => Ok(None),
        }
    }

    pub async fn write(&self, batches: BoxStream<'_, Result<Batch>>) -> Result<Vec<ImportedFile>> {
        let (format, codec) = match &self.form {
            Form::Text(format, codec) => (format, codec),
            Form::Warehouse(sink) => {
                let kinds: Vec<_> = self.columns.iter().map(|(_, kind)| *kind).collect();
                return sink
                    .write(
                        &self.client,
                        self.lease,
                        batches.map(|batch| batch?.columns(&kinds)).boxed(),
                    )
                    .await;
            }
        };
        let mut rows = 0;
        let pieces = batches.map_ok(|batch| {
            rows += batch.rows() as u64;
            let text = format.write(&batch, &self.columns)?;
            Ok(Bytes::from(if let Some(codec) = codec { codec.pack(&text)? } else { text }))
        });
        let options = Environment::for_import(self.client.clone(), self.lease).write_options();
        let content = self
            .client
            .write_blocks(self.lease, pieces.map(Result::flatten).boxed(), options)
            .await?;
        Ok(vec![ImportedFile { values: Vec::new(), rows, content }])
    }
}

async fn has_files(client: &Client, directory: &str) -> Result<bool> {
    let uri = client.locate(directory, None)?;
    Ok(match uri.in_cluster() {
        Some(path) => client.find(path).await?.is_some() && !client.list(path).await?.is_empty(),
        None => !client.objects(&[uri]).await?.concat().is_empty(),
    })
}
