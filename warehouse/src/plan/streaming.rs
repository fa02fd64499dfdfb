//! A job of Hadoop Streaming: a program over the lines, a sort by key, and another program.

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, SortExpr, col};
use kerf_protocol::Result;
use kerf_protocol::job::Streaming;
use kerf_scan::{Syntax, Type};

use super::Plan;
use super::builtin::{call, finish, line, lines};
use crate::bind::Value;
use crate::catalog::TableColumn;
use crate::compression::Compression;
use crate::program::{self, Program};
use crate::read::FILE_NAME;

const LINES: Syntax = Syntax::Plain { delimiter: b'\t', skip_blank_lines: false };

pub fn plan(job: &Streaming) -> Result<Plan> {
    let through = |input: LogicalPlan, command: &String, spread: &[_], order: &[_]| {
        let program = Program {
            command: command.clone(),
            files: job.files.clone(),
            environment: job.environment.clone(),
            arguments: vec![TableColumn::new("line", Type::Binary)],
            input: LINES,
            results: vec![line()],
            output: LINES,
        };
        program::plan(input, program, spread, order, &[line().name])
    };
    let by_fields = |name: &str, separator: u8, fields: u16| {
        call(name, &line(), [separator.into(), fields.into()].map(Value::int), Type::Binary)
    };
    let query = || {
        let mut plan = lines(&job.inputs, LINES, vec![line()], None)?
            .project([col("bytes"), col(FILE_NAME)])?
            .build()?;
        if let Some(mapper) = &job.mapper {
            plan = through(plan, mapper, &[], &[])?;
        }
        let [pair, key, part] =
            [("$pair", job.key_fields), ("$key", job.key_fields), ("$key", job.partition_fields)]
                .map(|(name, fields)| by_fields(name, job.separator, fields));
        let pairs = LogicalPlanBuilder::from(plan).project([
            pair.alias("bytes"),
            key.alias("key"),
            part.alias("part"),
        ])?;
        let order = [SortExpr::new(col("key"), true, true)];
        match (job.reducers, &job.reducer) {
            (0, _) => pairs.project([col("bytes")])?.build(),
            (_, None) => pairs.sort(order)?.project([col("bytes")])?.build(),
            (reducers, Some(reducer)) => {
                let reduced = through(
                    pairs.build()?,
                    reducer,
                    &Vec::from_iter((reducers > 1).then(|| col("part"))),
                    &order,
                )?;
                LogicalPlanBuilder::from(reduced)
                    .project([by_fields("$pair", b'\t', 1).alias("bytes")])?
                    .build()
            }
        }
    };
    finish(
        query(),
        Some(&job.output),
        &[Type::Binary],
        job.codec.as_deref().map(Compression::of_codec).transpose()?,
    )
}
