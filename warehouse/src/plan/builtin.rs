//! `kerf job clean` and `kerf job count`, as the plans that SQL would make of them.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::error::Result as PlanResult;
use datafusion::functions_aggregate::expr_fn::count as count_of;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, col, lit};
use kerf_protocol::job::{Field, Key, Pattern};
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, Path, Result};
use kerf_scan::literals::Literals;
use kerf_scan::{Column, ColumnType, Layout, Source};

use super::{Naming, Output, Plan, make_directories};
use crate::catalog::Partition;
use crate::failure::explain;
use crate::functions::{FIND, JavaRegex, RLIKE, call, required_literals};
use crate::read::TextTable;
use crate::write::FileShape;

pub fn clean(
    inputs: &[Path],
    output: &Path,
    pattern: &Pattern,
    field: Option<Field>,
) -> Result<Plan> {
    let regex = match pattern {
        Pattern::Contains(text) => regex::escape(text),
        Pattern::Regex(regex) => regex.clone(),
    };
    JavaRegex::cached(&regex)?;
    // The line is kept as bytes, so that it is written exactly as it was read.
    let line = Column { name: "bytes".to_owned(), source: Source::Line, kind: ColumnType::Bytes };
    let subject = subject(field, ColumnType::String)?;
    let matches = call(RLIKE, vec![col(&subject.name), lit(regex)]);
    let query = || {
        lines(inputs, field, vec![line, subject], None)?
            .filter(matches)?
            .project([col("bytes")])?
            .build()
    };
    finish(query(), Some(output), &[ColumnType::Bytes])
}

pub fn count(inputs: &[Path], output: Option<&Path>, key: &Key, top: Option<u64>) -> Result<Plan> {
    let (field, kind, required) = match key {
        Key::Field(field) => (Some(*field), ColumnType::Bytes, None),
        Key::Regex(regex) => (None, ColumnType::String, required_literals(regex)),
    };
    let subject = subject(field, kind)?;
    let key = match key {
        Key::Field(_) => col(&subject.name),
        Key::Regex(regex) => {
            let group = JavaRegex::cached(regex)?.groups().min(1) as i64;
            call(FIND, vec![col(&subject.name), lit(regex), lit(group)])
        }
    };
    let query = || {
        lines(inputs, field, vec![subject], required)?
            .project([key.alias("key")])?
            // Lines without a key count as 0. A filter on the key would run the regex twice.
            .aggregate([col("key")], [count_of(col("key")).alias("count")])?
            .filter(col("count").gt(lit(0i64)))?
            .sort([col("count").sort(false, false), col("key").sort(true, true)])?
            .limit(0, top.map(|top| top.min(i64::MAX as u64) as usize))?
            .build()
    };
    finish(query(), output, &[kind, ColumnType::BigInt])
}

/// The field, or without one the line.
fn subject(field: Option<Field>, kind: ColumnType) -> Result<Column> {
    match field {
        None => Ok(Column { name: "line".to_owned(), source: Source::Line, kind }),
        Some(Field { number: 0, .. }) => Err(Error::invalid("fields count from 1")),
        Some(Field { delimiter: b'\n' | b'\r', .. }) => {
            Err(Error::invalid("a line end cannot be the delimiter"))
        }
        Some(Field { number, .. }) => Ok(Column {
            name: format!("field_{number}"),
            source: Source::Field(usize::from(number) - 1),
            kind,
        }),
    }
}

fn layout(delimiter: u8) -> Layout {
    Layout { delimiter, null_marker: None, header_lines: 0, skip_blank_lines: true }
}

fn lines(
    inputs: &[Path],
    field: Option<Field>,
    columns: Vec<Column>,
    required: Option<Literals>,
) -> PlanResult<LogicalPlanBuilder> {
    let table = TextTable {
        layout: layout(field.map_or(b'\t', |field| field.delimiter)),
        columns,
        partitioned_by: Vec::new(),
        partitions: inputs
            .iter()
            .map(|input| Partition { values: Vec::new(), location: input.clone() })
            .collect(),
        required,
    };
    LogicalPlanBuilder::scan("input", provider_as_source(Arc::new(table)), None)
}

fn finish(
    query: PlanResult<LogicalPlan>,
    output: Option<&Path>,
    kinds: &[ColumnType],
) -> Result<Plan> {
    let query = query.map_err(|error| explain(&error))?;
    let Some(directory) = output else { return Ok(Plan::returning(query)) };
    let names = query.schema().fields().iter().map(|field| field.name().clone());
    let shape = FileShape {
        layout: layout(b'\t'),
        columns: names.zip(kinds.iter().copied()).collect(),
        delimited: false,
    };
    let mut changes = Vec::from_iter(directory.parent().as_ref().map(make_directories));
    changes.push(Operation::MakeDirectory { path: directory.clone(), parents: false });
    let output =
        Output { directory: directory.clone(), shape: Arc::new(shape), naming: Naming::Hadoop };
    Ok(Plan { output: Some(output), changes, ..Plan::returning(query) })
}
