//! Sends our own nodes and functions to the executors, inside DataFusion's encoding of a plan.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion_proto::physical_plan::{
    AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalPlanNode;
use kerf_protocol::wire;
use serde::{Deserialize, Serialize};

use crate::broadcast::BroadcastExec;
use crate::environment::Environment;
use crate::failure::carry;
use crate::functions::Bound;
use crate::program::{ProgramExec, Stage};
use crate::read::{Scan, Split};
use crate::write::{FileShape, WriteExec};

#[derive(Serialize, Deserialize)]
enum Node {
    Scan(Arc<Scan>, Vec<Vec<Split>>),
    Write(Arc<FileShape>),
    Program(Arc<Stage>),
    /// A join without its sides.
    Broadcast(Vec<u8>),
    Other(Vec<u8>),
}

/// Leaves the nodes that are not ours to the codec that it holds.
#[derive(Debug)]
pub struct Codec<C>(pub C);

impl<C: PhysicalExtensionCodec> PhysicalExtensionCodec for Codec<C> {
    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = if let Some((scan, partitions)) = Scan::of(&plan) {
            Node::Scan(scan, partitions)
        } else if let Some(writer) = plan.downcast_ref::<WriteExec>() {
            Node::Write(writer.shape.clone())
        } else if let Some(program) = plan.downcast_ref::<ProgramExec>() {
            Node::Program(program.stage.clone())
        } else if let Some(BroadcastExec(join)) = plan.downcast_ref() {
            let empty = join
                .children()
                .into_iter()
                .map(|side| Arc::new(EmptyExec::new(side.schema())) as _)
                .collect();
            let mut bytes = Vec::new();
            PhysicalPlanNode::try_from_physical_plan(
                replace_children_if_necessary(join.clone(), empty)?,
                self,
            )?
            .try_encode(&mut bytes)?;
            Node::Broadcast(bytes)
        } else {
            let mut bytes = Vec::new();
            self.0.try_encode(plan, &mut bytes, converter)?;
            Node::Other(bytes)
        };
        out.extend(wire::encode(&node));
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match wire::decode(bytes).map_err(carry)? {
            Node::Scan(scan, partitions) => {
                Ok(scan.plan(partitions, Environment::of(context.session_config())?))
            }
            Node::Write(shape) => Ok(Arc::new(WriteExec::new(inputs[0].clone(), shape))),
            Node::Program(stage) => Ok(Arc::new(ProgramExec::new(inputs[0].clone(), stage))),
            Node::Broadcast(bytes) => {
                let join =
                    PhysicalPlanNode::try_decode(&bytes)?.try_into_physical_plan(context, self)?;
                Ok(Arc::new(BroadcastExec(replace_children_if_necessary(join, inputs.to_vec())?)))
            }
            Node::Other(bytes) => self.0.try_decode(&bytes, inputs, context, converter),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        out.extend(function.inner().downcast_ref::<Bound>().map(wire::encode).unwrap_or_default());
        Ok(())
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(Arc::new(wire::decode::<Bound>(bytes).map_err(carry)?.into()))
    }
}
