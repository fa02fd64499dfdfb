//! `kerf job clean` and `kerf job count`, as the plans that SQL would make of them.

use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as PlanResult;
use datafusion::functions_aggregate::expr_fn::count as count_of;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, col, lit};
use kerf_protocol::job::{Field, Key, Pattern};
use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, Path, Result};
use kerf_scan::java_regex::{JavaRegex, required_literals};
use kerf_scan::literals::Literals;
use kerf_scan::{Column, Source, Syntax, Type};

use super::Plan;
use super::commit::Change;
use super::writes::{Destination, Naming};
use crate::bind::{BoundQuery, Value, apply};
use crate::catalog::TableColumn;
use crate::failure::Explained;
use crate::read::{Part, StoredTable};
use crate::storage::Format;
use crate::write::{FileShape, Packing};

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
    let subject = subject(field, Type::String)?;
    let matches = if regex.is_empty() {
        lit(true)
    } else {
        call("rlike", &subject, [Value::text(&regex)], Type::Boolean)
    };
    let query = || {
        lines(inputs, delimited_by(field), vec![line(), subject], None)?
            .filter(matches)?
            .project([col("bytes")])?
            .build()
    };
    finish(query(), Some(output), &[Type::Binary], None)
}

pub fn count(inputs: &[Path], output: Option<&Path>, key: &Key, top: Option<u64>) -> Result<Plan> {
    let (field, kind, required) = match key {
        Key::Field(field) => (Some(*field), Type::Binary, None),
        Key::Regex(regex) => (None, Type::String, required_literals(regex)),
    };
    let subject = subject(field, kind.clone())?;
    let key = match key {
        Key::Field(_) => col(&subject.name),
        Key::Regex(regex) => call(
            "$find",
            &subject,
            [Value::text(regex), Value::int(JavaRegex::cached(regex)?.groups().min(1) as i32)],
            Type::String,
        ),
    };
    let query = || {
        lines(inputs, delimited_by(field), vec![subject], required)?
            .project([key.alias("key")])?
            // Lines without a key count as 0. A filter on the key would run the regex twice.
            .aggregate([col("key")], [count_of(col("key")).alias("count")])?
            .filter(col("count").gt(lit(0i64)))?
            .sort([col("count").sort(false, false), col("key").sort(true, true)])?
            .limit(0, top.map(|top| top.min(i64::MAX as u64) as usize))?
            .build()
    };
    finish(query(), output, &[kind, Type::BigInt], None)
}

/// As bytes, so that it is written exactly as it was read.
pub(super) fn line() -> Column {
    Column { name: "bytes".to_owned(), source: Source::Line, kind: Type::Binary }
}

pub(super) fn call<const N: usize>(
    name: &str,
    column: &Column,
    constants: [Value; N],
    returns: Type,
) -> Expr {
    apply(
        name,
        0,
        [Value::new(col(&column.name), column.kind.clone())].into_iter().chain(constants).collect(),
        returns,
        Tz::UTC,
    )
    .expr
}

/// The field, or without one the line.
fn subject(field: Option<Field>, kind: Type) -> Result<Column> {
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

fn delimited_by(field: Option<Field>) -> Syntax {
    Syntax::Plain {
        delimiter: field.map_or(b'\t', |field| field.delimiter),
        skip_blank_lines: true,
    }
}

pub(super) fn lines(
    inputs: &[Path],
    syntax: Syntax,
    columns: Vec<Column>,
    required: Option<Literals>,
) -> PlanResult<LogicalPlanBuilder> {
    let parts = inputs
        .iter()
        .map(|input| Part { values: Vec::new(), location: input.clone().into(), format: 0 })
        .collect();
    let table = StoredTable {
        definition: None,
        formats: vec![Format::Text(syntax.into())],
        columns,
        partitioned_by: Vec::new(),
        parts,
        required,
    };
    LogicalPlanBuilder::scan("input", provider_as_source(Arc::new(table)), None)
}

/// `output` must be new.
pub(super) fn finish(
    plan: PlanResult<LogicalPlan>,
    output: Option<&Path>,
    kinds: &[Type],
    packing: Packing,
) -> Result<Plan> {
    let plan = plan.explained()?;
    let headers: Vec<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
    let columns: Vec<_> = headers
        .iter()
        .zip(kinds)
        .map(|(name, kind)| TableColumn::new(name, kind.clone()))
        .collect();
    let query = BoundQuery { plan, columns: columns.clone(), headers };
    let Some(directory) = output else { return Ok(Plan::returning(query)) };
    let shape = FileShape {
        output: 0,
        format: Format::Text(delimited_by(None).into()),
        packing,
        given: Vec::new(),
        columns,
        partitioned_by: Vec::new(),
        zone: Tz::UTC,
    };
    let mut plan =
        Plan::changing(directory.parent().map(|parent| Change::MakeDirectory(parent.into())));
    plan.add([Operation::MakeDirectory { path: directory.clone(), parents: false }]);
    plan.store(query, shape, Destination::Directory(directory.clone().into()), Naming::Hadoop)
        .map(|()| plan)
}
