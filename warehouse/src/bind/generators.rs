//! Calls that make rows or several columns: `explode` and its kin, and TRANSFORM.

use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use kerf_protocol::{Error, Result};
use kerf_scan::{Column, Delimited, Layout, Source, Syntax, Type};

use super::calls::misuse;
use super::{Binder, Output, Relation, Value};
use crate::catalog::TableColumn;
use crate::failure::Explained;
use crate::hiveql::Transform;
use crate::program::{self, Program};
use crate::storage::{Format, Storage};

pub(super) const NAMES: [&str; 6] =
    ["explode", "inline", "json_tuple", "parse_url_tuple", "posexplode", "stack"];

impl Binder<'_> {
    /// Makes the rows in `plan`, and returns the new columns. With `outer`, a row that makes none stays.
    pub(super) fn generate(
        &self,
        plan: &mut LogicalPlan,
        name: &str,
        arguments: Vec<Value>,
        outer: bool,
    ) -> Result<Vec<Output>> {
        let numbered = |values: Vec<Value>| {
            values
                .into_iter()
                .enumerate()
                .map(|(place, value)| Output::new(&format!("c{place}"), value))
                .collect()
        };
        let (item, collection) = match (name, &arguments[..]) {
            ("json_tuple", [json, keys @ ..]) if !keys.is_empty() => {
                return keys
                    .iter()
                    .map(|key| self.function("$json_member", vec![self.again(json)?, key.clone()]))
                    .collect::<Result<_>>()
                    .map(numbered);
            }
            ("parse_url_tuple", [url, parts @ ..]) if !parts.is_empty() => {
                let part = |part: &Value| {
                    let names = part.constant_text("a URL's part")?;
                    self.function(
                        "parse_url",
                        [self.again(url)?]
                            .into_iter()
                            .chain(names.splitn(2, ':').map(Value::text))
                            .collect(),
                    )
                };
                return parts.iter().map(part).collect::<Result<_>>().map(numbered);
            }
            ("stack", [rows, cells @ ..]) if !cells.is_empty() => {
                let rows = rows.constant_integer("the number of rows")?.clamp(1, 10_000) as usize;
                let (width, null) = (cells.len().div_ceil(rows), Value::null(&Type::Void)?);
                let row = |row| {
                    self.structure(
                        (0..width)
                            .map(|place| {
                                (
                                    format!("col{place}"),
                                    cells.get(row * width + place).unwrap_or(&null).clone(),
                                )
                            })
                            .collect(),
                    )
                };
                return self.generate(
                    plan,
                    "inline",
                    vec![self.array((0..rows).map(row).collect())?],
                    outer,
                );
            }
            ("explode" | "posexplode" | "inline", [collection])
                if let Some(item) = collection.kind.item() =>
            {
                (item, collection.clone())
            }
            _ if NAMES.contains(&name) => return Err(misuse(name, &arguments)),
            _ => {
                return Err(Error::invalid(format!(
                    "{name} makes no rows; those that do are {}",
                    NAMES.join(", ")
                )));
            }
        };
        let mut lists = vec![self.extend(plan, collection.expr)?];
        let element = Value::new(Expr::Column(lists[0].clone()), item.clone());
        let mut columns = match &item {
            Type::Struct(fields)
                if name == "inline" || matches!(collection.kind, Type::Map(..)) =>
            {
                fields
                    .iter()
                    .map(|(field, _)| Ok(Output::new(field, self.field(element.clone(), field)?)))
                    .collect::<Result<_>>()?
            }
            _ if name == "inline" => return Err(misuse(name, &arguments)),
            _ => vec![Output::new(if name == "explode" { "col" } else { "val" }, element.clone())],
        };
        if name == "posexplode" {
            lists.push(
                self.extend(
                    plan,
                    self.kernel(
                        "$places",
                        vec![element.with_kind(collection.kind)],
                        Type::array(Type::Int),
                    )
                    .expr,
                )?,
            );
            columns.insert(
                0,
                Output::new("pos", Value::new(Expr::Column(lists[1].clone()), Type::Int)),
            );
        }
        let options = UnnestOptions::new().with_null_handling(if outer {
            NullHandling::PreserveAndExpandEmpty
        } else {
            NullHandling::Drop
        });
        *plan = LogicalPlanBuilder::from(std::mem::take(plan))
            .unnest_columns_with_options(lists, options)
            .and_then(LogicalPlanBuilder::build)
            .explained()?;
        Ok(columns)
    }

    /// Passes the relation's columns through the user's program.
    pub(super) fn transform(&self, input: Relation, transform: &Transform) -> Result<Relation> {
        let has_names = !transform.columns.is_empty();
        let usual = ["key", "value"].map(|name| (name.to_owned(), Type::String));
        let named = if has_names { &transform.columns[..] } else { &usual };
        let given: Vec<_> = input
            .columns
            .iter()
            .map(|column| TableColumn::new(&column.name, column.value.kind.clone()))
            .collect();
        let returned: Vec<_> =
            named.iter().map(|(name, kind)| TableColumn::new(name, kind.clone())).collect();
        let syntax = |storage: &Option<Storage>, columns: &[TableColumn], rest_field| match storage
            .as_ref()
            .map(|storage| storage.format(columns, &Default::default()))
            .transpose()?
        {
            Some(Format::Text(Layout { syntax, .. })) => Ok(syntax),
            Some(_) => Err(Error::invalid("a program reads and writes text")),
            None => Ok(Syntax::Delimited(Delimited {
                field: vec![b'\t'],
                rest_field,
                ..Delimited::default()
            })),
        };
        let outputs: Vec<_> = named
            .iter()
            .enumerate()
            .map(|(place, (name, kind))| Column {
                name: name.clone(),
                source: Source::Field(place),
                kind: kind.clone(),
            })
            .collect();
        let program = Program {
            command: transform.command.clone(),
            files: self.session.files.clone(),
            environment: Vec::new(),
            input: syntax(&transform.input, &given, None)?,
            output: syntax(&transform.output, &returned, (!has_names).then_some(1))?,
            arguments: given,
            results: outputs,
        };
        let names: Vec<_> = named.iter().map(|(name, _)| self.fresh_name(name)).collect();
        let columns = named
            .iter()
            .zip(&names)
            .map(|((name, kind), column)| {
                Output::new(name, Value::new(ident(column), kind.clone()))
            })
            .collect();
        Ok(Relation::new(
            program::plan(input.plan, program, &input.spread, &input.order, &names).explained()?,
            columns,
        ))
    }
}
