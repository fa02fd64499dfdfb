//! A user's program as a step of a plan, for TRANSFORM and for streaming jobs.

mod process;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, SortExpr, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_expr::expressions::Column as ColumnAt;
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr,
    PhysicalSortExpr,
};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use kerf_protocol::job::Shipped;
use kerf_scan::{Column, Syntax};
use serde::{Deserialize, Serialize};

use crate::catalog::TableColumn;
use crate::environment::Environment;

#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    /// For `sh -c`.
    pub command: String,
    pub files: Shipped,
    pub environment: Vec<(String, String)>,
    /// The first columns of the input, and how the program reads them.
    pub arguments: Vec<TableColumn>,
    pub input: Syntax,
    pub results: Vec<Column>,
    pub output: Syntax,
}

/// A program, and which of its input's columns arrange its rows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stage {
    program: Program,
    names: Vec<String>,
    spread: Vec<usize>,
    /// Each with whether it descends, and whether NULL comes first.
    order: Vec<(usize, bool, bool)>,
}

/// The keys are columns of `input`. Rows that are ordered and not spread go to one process.
pub fn plan(
    input: LogicalPlan,
    program: Program,
    spread: &[Expr],
    order: &[SortExpr],
    names: &[String],
) -> Result<LogicalPlan> {
    let place = |key: &Expr| {
        input.schema().index_of_column(
            key.try_as_col().ok_or_else(|| internal_datafusion_err!("a key is no column"))?,
        )
    };
    let stage = Stage {
        program,
        names: names.to_vec(),
        spread: spread.iter().map(place).collect::<Result<_>>()?,
        order: order
            .iter()
            .map(|key| Ok((place(&key.expr)?, !key.asc, key.nulls_first)))
            .collect::<Result<_>>()?,
    };
    let schema = Arc::new(DFSchema::try_from(stage.schema())?);
    Ok(LogicalPlan::Extension(Extension {
        node: Arc::new(ProgramNode { input, stage: Arc::new(stage), schema }),
    }))
}

impl Stage {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(Vec::from_iter(
            self.names
                .iter()
                .zip(&self.program.results)
                .map(|(name, column)| column.kind.field(name)),
        )))
    }
}

#[derive(Debug)]
pub struct ProgramNode {
    input: LogicalPlan,
    stage: Arc<Stage>,
    schema: DFSchemaRef,
}

impl PartialEq for ProgramNode {
    fn eq(&self, other: &Self) -> bool {
        self.input == other.input && Arc::ptr_eq(&self.stage, &other.stage)
    }
}

impl Eq for ProgramNode {}

impl PartialOrd for ProgramNode {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (self == other).then_some(std::cmp::Ordering::Equal)
    }
}

impl std::hash::Hash for ProgramNode {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.input.hash(state);
    }
}

impl UserDefinedLogicalNodeCore for ProgramNode {
    fn name(&self) -> &str {
        "Program"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Program: {}", self.stage.program.command)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.remove(0), stage: self.stage.clone(), schema: self.schema.clone() })
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }
}

pub struct ProgramPlanner;

#[async_trait]
impl ExtensionPlanner for ProgramPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Ok(node
            .as_any()
            .downcast_ref::<ProgramNode>()
            .map(|node| Arc::new(ProgramExec::new(inputs[0].clone(), node.stage.clone())) as _))
    }
}

#[derive(Debug)]
pub struct ProgramExec {
    input: Arc<dyn ExecutionPlan>,
    pub stage: Arc<Stage>,
    properties: Arc<PlanProperties>,
}

impl ProgramExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, stage: Arc<Stage>) -> Self {
        let partitioning =
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(stage.schema()),
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { input, stage, properties: Arc::new(properties) }
    }

    fn column(&self, place: usize) -> Arc<dyn PhysicalExpr> {
        Arc::new(ColumnAt::new(self.input.schema().field(place).name(), place))
    }
}

impl DisplayAs for ProgramExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ProgramExec {
    fn name(&self) -> &str {
        "ProgramExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![match (&self.stage.spread[..], &self.stage.order[..]) {
            ([], []) => Distribution::UnspecifiedDistribution,
            ([], _) => Distribution::SinglePartition,
            (keys, _) => {
                Distribution::KeyPartitioned(keys.iter().map(|key| self.column(*key)).collect())
            }
        }]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let keys = self.stage.order.iter().map(|&(key, descending, nulls_first)| {
            PhysicalSortExpr::new(self.column(key), SortOptions { descending, nulls_first })
        });
        vec![LexOrdering::new(keys).map(Into::into)]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children[0].clone(), self.stage.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let environment = Environment::of(context.session_config())?;
        let mut results = RecordBatchReceiverStream::builder(self.schema(), 2);
        let input = self.input.execute(partition, context)?;
        results.spawn(process::run(
            self.stage.clone(),
            input,
            environment,
            partition,
            results.tx(),
        ));
        Ok(results.build())
    }
}
