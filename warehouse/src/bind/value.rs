//! An expression with its Hive type, and the ways to make one of others.

use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, ScalarUDF, cast, lit};
use datafusion::physical_expr::create_physical_expr;
use kerf_protocol::{Error, Result};
use kerf_scan::Type;
use kerf_scan::java_regex::JavaRegex;

use super::{Binder, types};
use crate::failure::Explained;
use crate::functions::convert::{impossible, is_possible};
use crate::functions::{self, Bound, Function, TAKE_REGEX};

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub expr: Expr,
    pub kind: Type,
}

impl Value {
    pub fn new(expr: Expr, kind: Type) -> Self {
        Self { expr, kind }
    }

    pub fn text(text: &str) -> Self {
        Self::new(lit(text), Type::String)
    }

    pub fn int(number: i32) -> Self {
        Self::new(lit(number), Type::Int)
    }

    pub fn truth(expr: Expr) -> Self {
        Self::new(expr, Type::Boolean)
    }

    pub fn null(kind: &Type) -> Result<Self> {
        Ok(Self::new(lit(ScalarValue::try_from(kind.data_type()).explained()?), kind.clone()))
    }

    pub fn with_kind(self, kind: Type) -> Self {
        Self { kind, ..self }
    }

    /// NULL where the condition does not hold.
    pub fn only_if(self, condition: Expr) -> Self {
        Self {
            expr: Expr::Case(Case::new(None, vec![(condition.into(), self.expr.into())], None)),
            ..self
        }
    }

    /// What it comes to, if that is the same in every row.
    pub fn constant(&self) -> Option<ScalarValue> {
        if let Some(literal) = self.expr.as_literal() {
            return Some(literal.clone());
        } else if self.expr.any_column_refs() || self.expr.is_volatile() {
            return None;
        }
        let expr = create_physical_expr(
            &self.expr,
            &DFSchema::empty(),
            &Default::default(),
            &Default::default(),
        )
        .ok()?;
        let row = RecordBatch::try_new_with_options(
            Arc::new(Schema::empty()),
            Vec::new(),
            &RecordBatchOptions::new().with_row_count(Some(1)),
        );
        ScalarValue::try_from_array(&expr.evaluate(&row.ok()?).ok()?.into_array(1).ok()?, 0).ok()
    }

    pub fn constant_text(&self, what: &str) -> Result<String> {
        let text = self.constant().and_then(|constant| Some(constant.try_as_str()??.to_owned()));
        text.ok_or_else(|| Error::invalid(format!("{what} must be a constant string")))
    }

    pub fn constant_integer(&self, what: &str) -> Result<i64> {
        match self
            .constant()
            .filter(|_| self.kind.is_integer())
            .map(|constant| constant.cast_to(&Type::BigInt.data_type()))
        {
            Some(Ok(ScalarValue::Int64(Some(number)))) => Ok(number),
            _ => Err(Error::invalid(format!("{what} must be a constant integer"))),
        }
    }
}

/// Calls a function whose arguments have the types that it takes. A call on constants becomes one.
pub fn apply(name: &str, overload: usize, arguments: Vec<Value>, returns: Type, zone: Tz) -> Value {
    let (exprs, kinds): (Vec<_>, Vec<_>) =
        arguments.into_iter().map(|argument| (argument.expr, argument.kind)).unzip();
    let bound = Bound {
        name: name.to_owned(),
        overload,
        kinds,
        returns: returns.clone(),
        zone,
        state: Default::default(),
    };
    let constants: Option<Vec<_>> =
        exprs.iter().map(|expr| expr.as_literal()?.to_array().ok()).collect();
    // One that fails may stand in a branch that no row takes.
    let result = constants
        .filter(|_| !bound.is_volatile())
        .and_then(|constants| bound.run(constants, 1).ok());
    let folded = result.and_then(|result| ScalarValue::try_from_array(&result, 0).ok());
    Value::new(folded.map_or_else(|| ScalarUDF::from(bound).call(exprs), lit), returns)
}

impl Binder<'_> {
    pub(super) fn kernel(&self, name: &str, arguments: Vec<Value>, returns: Type) -> Value {
        apply(name, 0, arguments, returns, self.zone)
    }

    /// A copy for a second use, which counts towards the size of the query.
    pub(super) fn again(&self, value: &Value) -> Result<Value> {
        let mut nodes = 0;
        let _ = value.expr.apply(|_| {
            nodes += 1;
            Ok(TreeNodeRecursion::Continue)
        });
        self.spend(nodes).map(|()| value.clone())
    }

    pub(super) fn cast(&self, value: Value, to: &Type) -> Result<Value> {
        let width = |kind: &Type| kind.data_type().primitive_width();
        Ok(match &value.kind {
            from if from == to || from.is_text() && *to == Type::String => {
                value.with_kind(to.clone())
            }
            from if !is_possible(from, to) => return Err(impossible(from, to)),
            // DataFusion sees through its own cast, and moves it to the constant that a column meets.
            from if from.is_integer()
                && to.is_integer()
                && width(from) < width(to)
                && value.expr.as_literal().is_none() =>
            {
                Value::new(cast(value.expr, to.data_type()), to.clone())
            }
            _ => self.kernel("$cast", vec![value], to.clone()),
        })
    }

    /// One that the user wrote. Only then does Hive spell a boolean in capitals.
    pub(super) fn stated_cast(&self, value: Value, to: &Type) -> Result<Value> {
        let shouts = value.kind == Type::Boolean && to.is_text();
        self.cast(if shouts { self.function("upper", vec![value])? } else { value }, to)
    }

    pub(super) fn cast_all(
        &self,
        values: impl IntoIterator<Item = Value>,
        to: &Type,
    ) -> Result<Vec<Value>> {
        values.into_iter().map(|value| self.cast(value, to)).collect()
    }

    /// All in the one type that can stand for each.
    pub(super) fn unify(&self, values: Vec<Value>) -> Result<(Vec<Value>, Type)> {
        let kind = types::common_of(&values)?;
        Ok((self.cast_all(values, &kind)?, kind))
    }

    pub(super) fn condition(&self, value: Value) -> Result<Expr> {
        match value.kind {
            Type::Boolean | Type::Void => Ok(self.cast(value, &Type::Boolean)?.expr),
            other => {
                Err(Error::invalid(format!("a condition must be a boolean, and this is a {other}")))
            }
        }
    }

    /// Calls the form of a function that suits the arguments best.
    pub(super) fn function(&self, name: &str, arguments: Vec<Value>) -> Result<Value> {
        let takes = |function: &Function, fits: fn(&Type, &Type) -> bool| {
            (function.parameters.len() - function.optional..=function.parameters.len())
                .contains(&arguments.len())
                && arguments
                    .iter()
                    .zip(&function.parameters)
                    .all(|(argument, parameter)| fits(&argument.kind, parameter))
        };
        let overloads = functions::overloads(name);
        let tests: [fn(&Type, &Type) -> bool; 2] = [types::suits, types::converts];
        let Some(overload) = tests
            .into_iter()
            .find_map(|fits| overloads.iter().position(|function| takes(function, fits)))
        else {
            let list = |kinds: Vec<&Type>| {
                format!("({})", Vec::from_iter(kinds.iter().map(ToString::to_string)).join(", "))
            };
            let forms: Vec<_> = overloads
                .iter()
                .map(|function| list(function.parameters.iter().collect()))
                .collect();
            let given = list(arguments.iter().map(|argument| &argument.kind).collect());
            return Err(Error::invalid(format!(
                "{} cannot take {given}; it takes {}",
                name.trim_start_matches('$'),
                forms.join(" or ")
            )));
        };
        let Function { names, parameters, returns, .. } = overloads[overload];
        let arguments = arguments
            .into_iter()
            .zip(parameters)
            .map(|(argument, kind)| self.cast(argument, kind))
            .collect::<Result<Vec<_>>>()?;
        if TAKE_REGEX.contains(&names[0])
            && let Ok(pattern) = arguments[1].constant_text("")
        {
            JavaRegex::cached(&pattern)?;
        }
        // Under its first name, which is the one that the planner looks for.
        let overload = functions::overloads(names[0])
            .iter()
            .position(|function| std::ptr::eq(*function, overloads[overload]));
        Ok(apply(
            names[0],
            overload.unwrap_or_default(),
            arguments,
            returns.clone().unwrap_or(Type::Void),
            self.zone,
        ))
    }
}
