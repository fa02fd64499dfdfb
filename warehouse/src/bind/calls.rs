//! Calls whose types depend on their arguments. The others are in the tables of `functions`.

use std::collections::BTreeSet;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, Operator, lit};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::expressions::Scope;
use super::{Binder, Value, aggregates, generators, operators, windows};
use crate::functions::{self, dates};
use crate::hiveql::syntax::{Call, ExprKind};

const NAMES: [&str; 48] = [
    "abs",
    "array",
    "array_contains",
    "assert_true",
    "bround",
    "ceil",
    "ceiling",
    "coalesce",
    "concat",
    "concat_ws",
    "current_database",
    "current_date",
    "current_timestamp",
    "elt",
    "field",
    "floor",
    "greatest",
    "grouping",
    "hash",
    "if",
    "isnotnull",
    "isnull",
    "java_method",
    "least",
    "like",
    "map",
    "map_keys",
    "map_values",
    "mod",
    "named_struct",
    "negative",
    "nullif",
    "nvl",
    "nvl2",
    "pmod",
    "positive",
    "printf",
    "reflect",
    "round",
    "size",
    "sort_array",
    "str_to_map",
    "struct",
    "trunc",
    "current_user",
    "logged_in_user",
    "version",
    "format_string",
];
/// `int(x)` is `CAST(x AS INT)`.
const CASTS: [Type; 11] = [
    Type::Boolean,
    Type::TinyInt,
    Type::SmallInt,
    Type::Int,
    Type::BigInt,
    Type::Float,
    Type::Double,
    Type::String,
    Type::Binary,
    Type::Date,
    Type::Timestamp,
];

pub fn function_names() -> BTreeSet<&'static str> {
    functions::names()
        .into_iter()
        .chain(NAMES)
        .chain(aggregates::NAMES)
        .chain(windows::NAMES)
        .chain(generators::NAMES)
        .collect()
}

pub(super) fn misuse(name: &str, arguments: &[Value]) -> Error {
    let kinds: Vec<_> = arguments.iter().map(|argument| argument.kind.to_string()).collect();
    Error::invalid(format!("{name} cannot take ({})", kinds.join(", ")))
}

impl Binder<'_> {
    pub(super) fn call(&self, call: &Call, scope: &Scope) -> Result<Value> {
        let name = call.name.as_str();
        if let Some(window) = &call.over {
            return self.window(call, window, scope);
        } else if aggregates::NAMES.contains(&name) {
            return self.grouped_aggregate(call, scope);
        } else if call.distinct {
            return Err(Error::invalid(format!("{name} is no aggregate, so it takes no DISTINCT")));
        }
        let arguments = self.arguments(call, scope)?;
        match (name, scope.collected) {
            ("grouping", Some(collected)) => self.grouping(&arguments, collected),
            _ => self.scalar(name, arguments),
        }
    }

    /// With the columns in the place of a `*`.
    pub(super) fn arguments(&self, call: &Call, scope: &Scope) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for argument in &call.arguments {
            match &argument.kind {
                ExprKind::Star(_) if call.name == "count" && !call.distinct => {
                    values.push(Value::int(1))
                }
                ExprKind::Star(table) => values.extend(
                    self.star(table.as_deref(), scope.columns)?
                        .into_iter()
                        .map(|column| column.value),
                ),
                _ => values.push(self.expression(argument, scope)?),
            }
        }
        Ok(values)
    }

    pub(super) fn scalar(&self, name: &str, mut arguments: Vec<Value>) -> Result<Value> {
        let count = arguments.len();
        let starts_with_number = arguments.first().is_some_and(|first| first.kind.is_number());
        let mut next = || arguments.remove(0);
        Ok(match (name, count) {
            (_, 2) if let Some(operator) = operators::comparison(name) => {
                Value::truth(self.compare(next(), operator, next())?)
            }
            ("and", 2) => Value::truth(self.condition(next())?.and(self.condition(next())?)),
            ("or", 2) => Value::truth(self.condition(next())?.or(self.condition(next())?)),
            ("not", 1) => Value::truth(!self.condition(next())?),
            ("isnull", 1) => Value::truth(next().expr.is_null()),
            ("isnotnull", 1) => Value::truth(next().expr.is_not_null()),
            ("between", 3) => {
                let (subject, low, high) = (next(), next(), next());
                let is_inside = self
                    .compare(self.again(&subject)?, Operator::GtEq, low)?
                    .and(self.compare(subject, Operator::LtEq, high)?);
                Value::truth(is_inside)
            }
            ("in", 2..) => {
                let (subject, list) = self.comparable(next(), arguments)?;
                Value::truth(
                    subject.expr.in_list(list.into_iter().map(|item| item.expr).collect(), false),
                )
            }
            ("like", 2) => Value::truth(
                self.cast(next(), &Type::String)?.expr.like(self.cast(next(), &Type::String)?.expr),
            ),

            ("if" | "when", 3) | ("when", _) => self.choice(arguments)?,
            ("case", 4..) => {
                let subject = next();
                for test in arguments[..count - 2].iter_mut().step_by(2) {
                    *test = Value::truth(self.compare(
                        self.again(&subject)?,
                        Operator::Eq,
                        test.clone(),
                    )?);
                }
                self.choice(arguments)?
            }
            ("nvl2", 3) => {
                self.choice(vec![Value::truth(next().expr.is_not_null()), next(), next()])?
            }
            ("nullif", 2) => {
                let value = next();
                let is_same = self.compare(self.again(&value)?, Operator::Eq, next())?;
                value.only_if(is_same.is_not_true())
            }
            ("nvl", 2) | ("coalesce", 1..) => self
                .unify(arguments)
                .map(|(values, kind)| self.kernel("$coalesce", values, kind))?,
            ("greatest" | "least", 2..) => {
                let kind = arguments.iter().try_fold(Type::Void, |so_far, value| {
                    super::types::comparable(&so_far, &value.kind)
                })?;
                self.kernel(&format!("${name}"), self.cast_all(arguments, &kind)?, kind)
            }
            ("assert_true", 1) => {
                self.kernel("$assert", vec![Value::truth(self.condition(next())?)], Type::Void)
            }

            ("+" | "-" | "*" | "/" | "%", 2) => self.arithmetic(name, next(), next())?,
            ("mod", 2) => self.arithmetic("%", next(), next())?,
            ("pmod", 2) => {
                let (value, divisor) = (next(), next());
                let rest = self.arithmetic("%", value, self.again(&divisor)?)?;
                let kind = rest.kind.clone();
                let raised = if kind.is_integer() { self.cast(rest, &Type::BigInt)? } else { rest };
                let positive = self.arithmetic(
                    "%",
                    self.arithmetic("+", raised, self.again(&divisor)?)?,
                    divisor,
                )?;
                self.cast(positive, &kind)?
            }
            ("&" | "|" | "^", 2) => self.bitwise(name, next(), next())?,
            ("~", 1) => self.bitwise("^", next(), Value::new(lit(-1i8), Type::TinyInt))?,
            ("-" | "negative", 1) => self.negative(next())?,
            ("+" | "positive", 1) => self.numeric(next(), name)?,
            ("abs", 1) => match self.numeric(next(), name)? {
                value if value.kind.is_floating() => self.function("$abs", vec![value])?,
                value => {
                    let value = if matches!(value.kind, Type::TinyInt | Type::SmallInt) {
                        self.cast(value, &Type::Int)?
                    } else {
                        value
                    };
                    self.scalar("greatest", vec![self.negative(self.again(&value)?)?, value])?
                }
            },
            ("round" | "bround", 1 | 2) | ("floor" | "ceil", 1) => {
                self.rounded(name, next(), arguments.pop())?
            }
            ("ceiling", 1) => self.rounded("ceil", next(), None)?,
            ("trunc", 1 | 2) if starts_with_number => {
                self.rounded(name, next(), arguments.pop())?
            }
            ("trunc", _) => self.function("$trunc", arguments)?,

            ("concat" | "||", 1..) => {
                self.kernel("$concat", self.cast_all(arguments, &Type::String)?, Type::String)
            }
            ("concat_ws", 2..) => {
                let text = |(place, value): (usize, Value)| match value.kind {
                    Type::Array(_) if place > 0 => self.cast(value, &Type::array(Type::String)),
                    _ => self.cast(value, &Type::String),
                };
                self.kernel(
                    "$concat_ws",
                    arguments.into_iter().enumerate().map(text).collect::<Result<_>>()?,
                    Type::String,
                )
            }
            ("printf" | "format_string", 1..) => self.kernel("$printf", arguments, Type::String),
            ("hash", _) => self.kernel("$hash", arguments, Type::Int),
            ("elt", 2..) => {
                let place = self.arithmetic("-", next(), Value::int(1))?;
                self.scalar(
                    "[]",
                    vec![self.scalar("array", self.cast_all(arguments, &Type::String)?)?, place],
                )?
            }
            ("field", 2..) => {
                let subject = next();
                let places = arguments
                    .into_iter()
                    .zip(1..)
                    .flat_map(|(candidate, place)| [candidate, Value::int(place)]);
                self.scalar(
                    "case",
                    [subject].into_iter().chain(places).chain([Value::int(0)]).collect(),
                )?
            }
            ("reflect" | "java_method", 2..) => {
                match [next().constant_text("the class")?, next().constant_text("the method")?]
                    .join(".")
                    .as_str()
                {
                    "java.net.URLDecoder.decode" => self.function("url_decode", arguments)?,
                    "java.net.URLEncoder.encode" => self.function("url_encode", arguments)?,
                    "java.util.UUID.randomUUID" => self.function("uuid", arguments)?,
                    other => {
                        return Err(Error::invalid(format!(
                            "kerf runs no Java, and has nothing in the place of {other}; see SHOW FUNCTIONS"
                        )));
                    }
                }
            }

            ("interval", 2) => {
                let is_months = arguments[1].constant_text("the unit")?.starts_with("year")
                    || arguments[1] == Value::text("month");
                let amount = self.function("$interval", arguments)?;
                if amount.constant().is_some_and(|constant| constant.is_null()) {
                    return Err(Error::invalid(
                        "write an interval as '2' DAY, '1-6' YEAR TO MONTH or '1 02:03:04' DAY TO SECOND",
                    ));
                }
                if is_months {
                    self.cast(amount, &Type::Int)?.with_kind(Type::Months)
                } else {
                    amount.with_kind(Type::Duration)
                }
            }
            ("current_timestamp", 0) => {
                let now = dates::wall_clock(self.now_ms as i64 * 1000, self.zone);
                Value::new(lit(ScalarValue::TimestampMicrosecond(now, None)), Type::Timestamp)
            }
            ("current_date", 0) => {
                self.cast(self.scalar("current_timestamp", arguments)?, &Type::Date)?
            }
            ("unix_timestamp", 0) => Value::new(lit(self.now_ms as i64 / 1000), Type::BigInt),
            ("current_database", 0) => Value::text(&self.session.database),
            ("current_user" | "logged_in_user", 0) => Value::text(self.user),
            ("version", 0) => Value::text(concat!("kerf ", env!("CARGO_PKG_VERSION"))),
            (_, 1) if let Some(kind) = CASTS.iter().find(|kind| kind.to_string() == name) => {
                self.stated_cast(next(), kind)?
            }

            _ if !name.starts_with('$') && !functions::overloads(name).is_empty() => {
                self.function(name, arguments)?
            }
            _ => self.collection_call(name, arguments)?,
        })
    }

    /// Conditions and their values in turn, and last the value for ELSE.
    fn choice(&self, arguments: Vec<Value>) -> Result<Value> {
        let (mut conditions, mut values, last) = (Vec::new(), Vec::new(), arguments.len() - 1);
        for (place, argument) in arguments.into_iter().enumerate() {
            if place % 2 == 0 && place < last {
                conditions.push(Box::new(self.condition(argument)?))
            } else {
                values.push(argument)
            }
        }
        let (values, kind) = self.unify(values)?;
        let mut values = values.into_iter().map(|value| Box::new(value.expr));
        let branches = conditions.into_iter().zip(&mut values).collect();
        Ok(Value::new(Expr::Case(Case::new(None, branches, values.next())), kind))
    }
}

pub(super) fn unknown(name: &str, arguments: &[Value]) -> Error {
    let known = function_names();
    if windows::NAMES.contains(&name) {
        return Error::invalid(format!("{name} needs OVER (...)"));
    } else if generators::NAMES.contains(&name) {
        return Error::invalid(format!(
            "{name} makes rows, so it stands alone in a SELECT list or in a LATERAL VIEW"
        ));
    } else if known.contains(name) || !name.starts_with(char::is_alphabetic) {
        return misuse(name, arguments);
    }
    let nearest =
        known.into_iter().min_by_key(|known| strsim::levenshtein(known, name)).unwrap_or_default();
    Error::invalid(format!(
        "Invalid function {name}; the nearest is {nearest}, and SHOW FUNCTIONS lists all"
    ))
}
