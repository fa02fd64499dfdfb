//! Writes each partition of a plan as the blocks of one text file. The files get their names
//! only when the coordinator commits, so an attempt that fails or loses leaves nothing.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use futures::{StreamExt, stream};
use kerf_client::WriteOptions;
use kerf_protocol::namenode::Content;
use kerf_protocol::{Error, Result, wire};
use kerf_scan::{ColumnType, Layout};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::failure::{carry, explain};
use crate::functions::convert;
use crate::text::{spell_rows, speller};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileShape {
    pub layout: Layout,
    pub columns: Vec<(String, ColumnType)>,
    /// Whether the lines will be cut into cells again, so that no value may hold the delimiter.
    pub delimited: bool,
}

/// What one partition wrote.
#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    pub partition: usize,
    pub rows: u64,
    pub content: Content,
}

impl Written {
    /// Reads a batch of the result of a plan that writes.
    pub fn read(batch: &RecordBatch) -> Result<Vec<Self>> {
        let cells = batch.columns().first().and_then(|column| column.as_binary_opt::<i32>());
        cells.ok_or_else(Error::unexpected_reply)?.iter().flatten().map(wire::decode).collect()
    }
}

#[derive(Debug)]
pub struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    pub shape: Arc<FileShape>,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, shape: Arc<FileShape>) -> Self {
        let schema = Schema::new(vec![Field::new("written", DataType::Binary, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema)),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { input, shape, properties: Arc::new(properties) }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "WriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children[0].clone(), self.shape.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        let environment = Environment::of(context.session_config())?;
        let (shape, schema) = (self.shape.clone(), self.schema());
        let input = self.input.execute(partition, context)?;
        let writing = async move {
            let written = shape.write(input, &environment, partition).await?;
            let cell = BinaryArray::from_iter_values([wire::encode(&written)]);
            Ok(RecordBatch::try_new(schema, vec![Arc::new(cell)])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(writing))))
    }
}

impl FileShape {
    async fn write(
        &self,
        input: SendableRecordBatchStream,
        environment: &Environment,
        partition: usize,
    ) -> PlanResult<Written> {
        let rows = AtomicU64::new(0);
        // Kept whole, because the scheduler tells a failed fetch from other failures by its type.
        let mut input_failure = None;
        let text = input.map(|batch| {
            let batch = batch.map_err(|error| explain(input_failure.insert(error)))?;
            let is_first =
                rows.fetch_add(batch.num_rows() as u64, Relaxed) == 0 && batch.num_rows() > 0;
            self.spell(&batch, is_first, environment)
        });
        let content =
            environment.client.write_blocks(environment.lease, text, WriteOptions::default()).await;
        let content = content.map_err(|error| input_failure.unwrap_or_else(|| carry(error)))?;
        Ok(Written {
            partition: environment.first_partition + partition,
            rows: rows.into_inner(),
            content,
        })
    }

    fn spell(
        &self,
        batch: &RecordBatch,
        with_header: bool,
        environment: &Environment,
    ) -> Result<Bytes> {
        let Layout { delimiter, null_marker, header_lines, .. } = &self.layout;
        let mut out = Vec::with_capacity(batch.get_array_memory_size().min(16 << 20));
        // Readers skip these lines, so they must not be data.
        for _ in (0..*header_lines).filter(|_| with_header) {
            let names: Vec<&[u8]> = self.columns.iter().map(|(name, _)| name.as_bytes()).collect();
            out.extend(names.join(delimiter));
            out.push(b'\n');
        }
        let fitted = self.columns.iter().zip(batch.columns());
        let fitted =
            fitted.map(|((name, kind), values)| Ok((name, fit(values, name, *kind, environment)?)));
        let fitted = RecordBatch::try_from_iter(fitted.collect::<Result<Vec<_>>>()?)
            .map_err(Error::invalid)?;

        let null_marker = null_marker.as_deref().map(str::as_bytes);
        let forbidden = if self.delimited { *delimiter } else { b'\n' };
        spell_rows(
            &fitted,
            *delimiter,
            null_marker.unwrap_or_default(),
            &mut out,
            |column, value| {
                let fault = match memchr::memchr3(b'\n', b'\r', forbidden, value)
                    .map(|at| value[at])
                {
                    Some(b'\n' | b'\r') => {
                        "holds a line end, which would split its row; remove it in the query"
                    }
                    Some(_) => {
                        "holds the delimiter, which would shift its row; choose another with FIELDS TERMINATED BY"
                    }
                    None if Some(value) == null_marker => {
                        "would read back as NULL; choose another marker with NULL DEFINED AS"
                    }
                    None => return Ok(()),
                };
                let start = String::from_utf8_lossy(&value[..value.len().min(60)]);
                Err(Error::invalid(format!(
                    "the value {start:?} of column {} {fault}",
                    self.columns[column].0
                )))
            },
        )?;
        Ok(out.into())
    }
}

/// Converts values to their column's type as Hive does, and counts those that lose by it.
fn fit(
    values: &ArrayRef,
    name: &str,
    kind: ColumnType,
    environment: &Environment,
) -> Result<ArrayRef> {
    let fitted = convert(values, kind)?;
    if values.data_type() == fitted.data_type() || kind == ColumnType::String {
        return Ok(fitted);
    }
    let (before, after) =
        (convert(values, ColumnType::Double)?, convert(&fitted, ColumnType::Double)?);
    let (before, after) =
        (before.as_primitive::<Float64Type>(), after.as_primitive::<Float64Type>());
    let present = values.logical_nulls();
    let is_integer = fitted.data_type().is_integer();
    let mut misfits = (0..values.len()).filter(|&row| {
        present.as_ref().is_none_or(|present| present.is_valid(row))
            && (fitted.is_null(row) || is_integer && before.value(row) != after.value(row))
    });
    if let Some(row) = misfits.next() {
        let mut value = Vec::new();
        speller(values)?(row, &mut value);
        value.truncate(60);
        let mut tally = environment.tally.lock();
        tally.misfits += 1 + misfits.count() as u64;
        tally
            .misfit_example
            .get_or_insert(format!("{:?} for {name}", String::from_utf8_lossy(&value)));
    }
    Ok(fitted)
}
