//! Writes each partition of a plan as the blocks of files. The files get their names only when
//! the coordinator commits, so an attempt that fails or loses leaves nothing.

mod files;
mod orc;
mod orc_columns;
mod parquet;
mod text;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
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
use futures::stream;
use kerf_protocol::import::ImportedFile;
use kerf_protocol::namenode::Content;
use kerf_protocol::{Error, Result, wire};
use serde::{Deserialize, Serialize};

pub use self::files::{FileShape, Packing};
use crate::environment::Environment;

/// A file's worth of blocks.
#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    /// Which of the statement's outputs it belongs to, and which of the plan's partitions wrote it.
    pub output: usize,
    pub partition: usize,
    /// Of the partition columns that the rows decide.
    pub values: Vec<String>,
    pub rows: u64,
    pub content: Content,
}

impl Written {
    pub fn imported(files: &[ImportedFile]) -> Vec<Self> {
        let written = |(partition, ImportedFile { values, rows, content })| Self {
            output: 0,
            partition,
            values,
            rows,
            content,
        };
        files.iter().cloned().enumerate().map(written).collect()
    }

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
            let written =
                shape.write(input, &environment, environment.first_partition + partition).await?;
            let cell = BinaryArray::from_iter_values(written.iter().map(wire::encode));
            Ok(RecordBatch::try_new(schema, vec![Arc::new(cell)])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(writing))))
    }
}
