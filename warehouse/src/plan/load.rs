//! LOAD DATA.

use kerf_client::{DataFile, Uri};
use kerf_protocol::{Error, Result};

use super::commit::{Change, Source};
use super::partitions::partition_values;
use super::writes::open_partition;
use super::{Plan, Planner};
use crate::catalog::TableName;
use crate::hiveql::PartitionSpec;
use crate::storage::Container;

impl Planner<'_> {
    pub(super) async fn load(
        &self,
        source: &str,
        is_local: bool,
        overwrite: bool,
        name: &TableName,
        spec: &PartitionSpec,
    ) -> Result<Plan> {
        let (name, table) = self.catalog.table(name)?;
        let mut plan = Plan::changing([self.catalog.expect(&name.key())]);
        let partition = open_partition(
            &self.catalog,
            &mut plan.changes,
            &name,
            &table,
            partition_values(&name, &table, spec)?,
            overwrite,
        )?;
        let files: Vec<_> = match &self.session.upload {
            Some(upload) if is_local => upload
                .files
                .iter()
                .map(|(name, content)| {
                    (
                        name.clone(),
                        DataFile::unfiled(content),
                        Source::Blocks(upload.lease, content.clone()),
                    )
                })
                .collect(),
            _ if is_local => {
                return Err(Error::invalid(
                    "LOAD DATA LOCAL needs a client that uploads the files, such as `kerf sql`",
                ));
            }
            _ => self
                .stored_files(&self.client.locate(source, None)?)
                .await?
                .into_iter()
                .map(|file| (file.uri.path.name().to_owned(), file.clone(), Source::Moved(file)))
                .collect(),
        };
        if files.is_empty() {
            return Err(Error::invalid(format!("No files matching path {source}")));
        }
        let container = partition.storage.as_ref().unwrap_or(&table.storage).container;
        for (file_name, file, source) in files {
            if matches!(source, Source::Moved(_)) && file.uri.is_within(&partition.location) {
                return Err(Error::invalid(format!(
                    "`{}' lies in {name} already; leave out the LOAD",
                    file.uri
                )));
            }
            self.check_format(&file, container)
                .await
                .map_err(|error| error.about(format!("`{file_name}'")))?;
            plan.changes.push(Change::Add {
                directory: partition.location.clone(),
                name: file_name,
                source,
            });
        }
        Ok(plan)
    }

    /// The files that a pattern matches, or that lie in the directories that it matches.
    async fn stored_files(&self, pattern: &Uri) -> Result<Vec<DataFile>> {
        let is_data = |uri: &Uri| uri == pattern || !uri.path.name().starts_with(['.', '_']);
        let nested = |uri: &dyn std::fmt::Display| {
            Error::invalid(format!(
                "`{uri}' lies in a directory within the source; load each directory by itself"
            ))
        };
        if pattern.bucket.is_some() {
            let mut files = self.client.glob_objects(pattern).await?;
            files.retain(|file| is_data(&file.uri));
            return files
                .iter()
                .find(|file| file.uri.path.depth() > pattern.path.depth() + 1)
                .map(|file| nested(&file.uri))
                .map_or(Ok(files), Err);
        }
        let mut files = Vec::new();
        for found in self
            .client
            .glob(&pattern.path)
            .await?
            .into_iter()
            .filter(|found| is_data(&found.path.clone().into()))
        {
            let entries =
                if found.is_directory { self.client.list(&found.path).await? } else { vec![found] };
            for entry in entries.into_iter().filter(|entry| is_data(&entry.path.clone().into())) {
                if entry.is_directory {
                    return Err(nested(&entry.path));
                }
                files.push(self.client.open(&entry.path).await?.into());
            }
        }
        Ok(files)
    }

    /// A file of the wrong format would fail every later query.
    async fn check_format(&self, file: &DataFile, container: Container) -> Result<()> {
        let start = self.client.read_exactly(file, 0..file.bytes.min(5)).await?;
        match container {
            Container::Parquet if !start.is_empty() && !start.starts_with(b"PAR1") => Err("PARQUET"),
            Container::Orc if !start.is_empty() && !start.starts_with(b"ORC") => Err("ORC"),
            Container::Text if start.starts_with(b"PAR1\x15") || start.starts_with(b"ORC\n\x06") => Err("TEXTFILE"),
            _ => Ok(()),
        }
        .map_err(|format| Error::invalid(format!("the table is stored as {format}, and this file is not; load it into a table of its own format, and INSERT from there")))
    }
}
