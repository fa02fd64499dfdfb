//! Writes an import's rows with the warehouse's own writers, in the importing process.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kerf_client::Client;
use kerf_protocol::import::{Import, ImportedFile};
use kerf_protocol::job::{JobId, Work};
use kerf_protocol::{Error, LeaseId, Result, wire};
use kerf_scan::Type;

use crate::catalog::TableColumn;
use crate::compression::Compression;
use crate::environment::Environment;
use crate::plan::Plan;
use crate::storage::Format;
use crate::write::FileShape;

/// Takes columns of strings, or of bytes, and converts them exactly or not at all.
pub struct Sink {
    shape: FileShape,
    /// For each of the shape's columns, its place among those that are given.
    places: Vec<Option<usize>>,
}

impl Sink {
    /// Refuses what the commit would refuse. For a table, it returns the sink, which matches
    /// `given` to its columns by name or else by place, and notes the table's form in `import`.
    pub async fn prepare(
        client: &Client,
        import: &mut Import,
        given: &[(String, Type)],
    ) -> Result<Option<Self>> {
        let (plan, _) =
            Plan::new(&Work::Import(import.clone().into()), JobId::draw(), client, None, None)
                .await?;
        let Some(shape) = plan.shape() else { return Ok(None) };
        import.shape = wire::encode(shape).into();
        let columns: Vec<_> = shape.columns.iter().chain(&shape.partitioned_by).collect();
        let mut places: Vec<_> = columns
            .iter()
            .map(|column| given.iter().position(|(name, _)| name.to_lowercase() == column.name))
            .collect();
        let fixed = match &import.target {
            Some(kerf_protocol::import::Target::Table { partition, .. }) => &partition[..],
            _ => &[],
        };
        let is_placed = |(place, (name, _)): &(usize, &(String, Type))| {
            places.contains(&Some(*place))
                || fixed.iter().any(|(column, _)| column.eq_ignore_ascii_case(name))
        };
        if let Some((_, (stray, _))) = given.iter().enumerate().find(|column| !is_placed(column)) {
            // A name that stands in another place would show that the places mean nothing.
            if given.len() != columns.len()
                || places
                    .iter()
                    .enumerate()
                    .any(|(own, place)| place.is_some_and(|place| place != own))
            {
                return Err(Error::invalid(format!(
                    "the table has no column {stray}; add it, or choose the columns with --columns or --query"
                )));
            }
            places = (0..given.len()).map(Some).collect();
        }
        if let Some((column, _)) = shape
            .partitioned_by
            .iter()
            .zip(&places[shape.columns.len()..])
            .find(|(_, place)| place.is_none())
        {
            return Err(Error::invalid(format!(
                "the table is partitioned by {}; give --hive-partition-key and --hive-partition-value",
                column.name
            )));
        }
        Ok(Some(Self::new(shape.clone(), places, given)))
    }

    pub fn parquet(given: &[(String, Type)], codec: Option<Compression>) -> Self {
        let columns =
            given.iter().map(|(name, kind)| TableColumn::new(name, kind.clone())).collect();
        let shape = FileShape {
            output: 0,
            format: Format::Parquet,
            packing: codec.or(Some(Compression::Snappy)),
            given: Vec::new(),
            columns,
            partitioned_by: Vec::new(),
            zone: chrono_tz::UTC,
        };
        Self::new(shape, (0..given.len()).map(Some).collect(), given)
    }

    fn new(mut shape: FileShape, places: Vec<Option<usize>>, given: &[(String, Type)]) -> Self {
        shape.given = places
            .iter()
            .map(|place| {
                if place.is_some_and(|place| given[place].1 == Type::Binary) {
                    Type::Binary
                } else {
                    Type::String
                }
            })
            .collect();
        Self { shape, places }
    }

    /// For each of the given columns, the name of the one that it goes to; `None` if some get none.
    pub fn names_of(&self, given: usize) -> Option<Vec<String>> {
        let names = self.shape.columns.iter().chain(&self.shape.partitioned_by).zip(&self.places);
        let name = |wanted| {
            names
                .clone()
                .find(|(_, place)| **place == Some(wanted))
                .map(|(column, _)| column.name.clone())
        };
        (0..given)
            .map(name)
            .collect::<Option<_>>()
            .filter(|_| self.places.len() == given && self.shape.partitioned_by.is_empty())
    }

    pub async fn write(
        &self,
        client: &Client,
        lease: LeaseId,
        batches: BoxStream<'_, Result<Vec<ArrayRef>>>,
    ) -> Result<Vec<ImportedFile>> {
        let (environment, mut latest) =
            (Environment::for_import(client.clone(), lease), Vec::new());
        let fitted = batches.and_then(|given| {
            latest = given;
            std::future::ready(self.shape.fitted(&self.arranged(&latest), &environment))
        });
        match self.shape.write_fitted(fitted.boxed(), &environment, 0).await {
            Ok(files) => Ok(files
                .into_iter()
                .map(|file| ImportedFile {
                    values: file.values,
                    rows: file.rows,
                    content: file.content,
                })
                .collect()),
            Err(error) => Err(self.blame(&latest, &environment).unwrap_or(error)),
        }
    }

    fn arranged(&self, given: &[ArrayRef]) -> Vec<ArrayRef> {
        self.places
            .iter()
            .map(|place| {
                place.map_or_else(
                    || new_null_array(&Type::String.data_type(), given[0].len()),
                    |place| given[place].clone(),
                )
            })
            .collect()
    }

    /// The error of the first row that fails by itself.
    fn blame(&self, batch: &[ArrayRef], environment: &Arc<Environment>) -> Option<Error> {
        (0..batch.first()?.len()).find_map(|row| {
            let row = Vec::from_iter(batch.iter().map(|column| column.slice(row, 1)));
            let error = self
                .shape
                .fitted(&self.arranged(&row), environment)
                .and_then(|fitted| self.shape.try_encoding(&fitted))
                .err()?;
            let first = row[0]
                .as_string_opt::<i32>()
                .map_or(Bytes::new(), |first| Bytes::copy_from_slice(first.value(0).as_bytes()));
            Some(error.about(about_row(&first)))
        })
    }
}

/// Rows of a query have no numbers, and the first column is mostly the key.
pub fn about_row(first_cell: &[u8]) -> String {
    format!(
        "the row that starts with {:?}",
        String::from_utf8_lossy(&first_cell[..first_cell.len().min(40)])
    )
}
