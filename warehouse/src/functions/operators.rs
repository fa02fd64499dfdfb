//! The operators on which Hive and DataFusion differ.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator::*;

use super::call;
use super::strings::{SUBSCRIPT, SUBSTRING};

#[derive(Debug)]
pub struct HiveOperators;

impl ExprPlanner for HiveOperators {
    /// Text that meets a number is read as a double; division is exact; dividing by 0 gives NULL.
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let RawBinaryExpr { op, left, right } = raw;
        let is_arithmetic = matches!(op, Plus | Minus | Multiply | Divide | Modulo);
        if op == StringConcat {
            return Ok(PlannerResult::Planned(call("concat", vec![left, right])));
        }
        // A side that has no type yet is an alias, which HAVING and ORDER BY resolve later.
        let types = [&left, &right].map(|side| side.get_type(schema).ok());
        let has = |test: fn(&DataType) -> bool| types.iter().flatten().any(test);
        let is_comparison = matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship);
        let as_doubles = op == Divide
            || has(DataType::is_string)
                && (is_arithmetic || is_comparison && has(DataType::is_numeric));
        let operand = |side| if as_doubles { call("double", vec![side]) } else { side };
        let (left, mut right) = (operand(left), operand(right));
        if matches!(op, Divide | Modulo) {
            right = nullif(right, lit(0i8));
        }
        Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }))
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        match raw.field_access {
            GetFieldAccess::ListIndex { key } => {
                Ok(PlannerResult::Planned(call(SUBSCRIPT, vec![raw.expr, *key])))
            }
            _ => not_impl_err!("maps and structs"),
        }
    }

    fn plan_substring(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(PlannerResult::Planned(call(SUBSTRING, arguments)))
    }
}
