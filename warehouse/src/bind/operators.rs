//! Comparisons and arithmetic.

use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use kerf_protocol::{Error, Result};
use kerf_scan::{DECIMAL_DIGITS_MAX, Type};

use super::expressions::exact;
use super::{Binder, Value, types};

const DIVISION_SCALE_MIN: u8 = 6;

pub(super) fn comparison(name: &str) -> Option<Operator> {
    Some(match name {
        "=" | "==" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        "<=>" => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn native(left: Value, operator: Operator, right: Value) -> Value {
    Value::new(binary_expr(left.expr, operator, right.expr), left.kind)
}

impl Binder<'_> {
    /// A constant in a column's own type, if it stays the same there. The column is then compared
    /// as it is stored, which lets a scan skip parts of its files.
    fn narrowed(&self, constant: &Value, kind: &Type) -> Option<Value> {
        constant.expr.as_literal().filter(|_| {
            (kind.is_number() || kind.is_time()) && types::converts(&constant.kind, kind)
        })?;
        let there = self.cast(constant.clone(), kind).ok()?;
        (self.cast(there.clone(), &constant.kind).ok()? == *constant).then_some(there)
    }

    /// The values in the type in which they are compared.
    pub(super) fn comparable(
        &self,
        subject: Value,
        others: Vec<Value>,
    ) -> Result<(Value, Vec<Value>)> {
        if let Some(narrowed) =
            others.iter().map(|other| self.narrowed(other, &subject.kind)).collect()
        {
            return Ok((subject, narrowed));
        }
        let kind = others.iter().try_fold(subject.kind.clone(), |so_far, other| {
            types::comparable(&so_far, &other.kind)
        })?;
        let kind = if kind.is_text() { Type::String } else { kind };
        Ok((self.cast(subject, &kind)?, self.cast_all(others, &kind)?))
    }

    pub(super) fn compare(&self, left: Value, operator: Operator, right: Value) -> Result<Expr> {
        if left.expr.as_literal().is_some() && right.expr.as_literal().is_none() {
            return self.compare(right, operator.swap().unwrap_or(operator), left);
        }
        let (left, mut right) = self.comparable(left, vec![right])?;
        Ok(native(left, operator, right.remove(0)).expr)
    }

    /// Text is read as a double.
    pub(super) fn numeric(&self, value: Value, name: &str) -> Result<Value> {
        match &value.kind {
            kind if kind.is_number() => Ok(value),
            kind if kind.is_text() || *kind == Type::Void => self.cast(value, &Type::Double),
            kind => Err(Error::invalid(format!("{name} takes numbers, and this is a {kind}"))),
        }
    }

    pub(super) fn arithmetic(&self, name: &str, left: Value, right: Value) -> Result<Value> {
        if [&left, &right]
            .iter()
            .any(|side| side.kind.is_time() || matches!(side.kind, Type::Months | Type::Duration))
        {
            return self.time_arithmetic(name, left, right);
        }
        let (left, right) = (self.numeric(left, name)?, self.numeric(right, name)?);
        let kind = types::common_of(&[left.clone(), right.clone()])?;
        if matches!(kind, Type::Decimal(..)) {
            return self.decimal_arithmetic(name, self.as_decimal(left)?, self.as_decimal(right)?);
        } else if name == "/" {
            return self.function("$divide", vec![left, right]);
        }
        let (left, right) = (self.cast(left, &kind)?, self.cast(right, &kind)?);
        Ok(match name {
            "+" => native(left, Operator::Plus, right),
            "-" => native(left, Operator::Minus, right),
            "*" => native(left, Operator::Multiply, right),
            _ => self.cast(self.function("$remainder", vec![left, right])?, &kind)?,
        })
    }

    pub(super) fn as_decimal(&self, value: Value) -> Result<Value> {
        if let Some(constant) = value
            .expr
            .as_literal()
            .filter(|_| value.kind.is_integer())
            .and_then(|constant| exact(&constant.to_string()))
        {
            return Ok(constant);
        }
        let (whole, scale) = types::digits(&value.kind);
        self.cast(value, &Type::Decimal(whole + scale, scale))
    }

    fn decimal_arithmetic(&self, name: &str, left: Value, right: Value) -> Result<Value> {
        let ((left_whole, left_scale), (right_whole, right_scale)) =
            (types::digits(&left.kind), types::digits(&right.kind));
        let (whole, scale) = match name {
            "+" | "-" => (left_whole.max(right_whole) + 1, left_scale.max(right_scale)),
            "*" => (left_whole + right_whole + 1, left_scale + right_scale),
            "/" => (
                left_whole + right_scale,
                (left_scale + right_whole + right_scale + 1).max(DIVISION_SCALE_MIN),
            ),
            _ => (left_whole.min(right_whole), left_scale.max(right_scale)),
        };
        Ok(self.kernel(&format!("$decimal{name}"), vec![left, right], types::decimal(whole, scale)))
    }

    fn time_arithmetic(&self, name: &str, left: Value, right: Value) -> Result<Value> {
        let is_interval = |value: &Value| matches!(value.kind, Type::Months | Type::Duration);
        let is_moment = |value: &Value| value.kind.is_time() || value.kind.is_text();
        match name {
            "+" | "-" if is_interval(&left) && left.kind == right.kind => {
                Ok(native(left, if name == "+" { Operator::Plus } else { Operator::Minus }, right))
            }
            "+" if is_interval(&left) && is_moment(&right) => {
                self.time_arithmetic(name, right, left)
            }
            "-" if is_moment(&left) && is_moment(&right) => {
                Ok(self.function("$micros_between", vec![left, right])?.with_kind(Type::Duration))
            }
            "+" | "-" if is_moment(&left) && is_interval(&right) => {
                let (function, amount) = if right.kind == Type::Months {
                    ("$add_months", Type::Int)
                } else {
                    ("$add_micros", Type::BigInt)
                };
                let kind = if left.kind == Type::Date && right.kind == Type::Months {
                    Type::Date
                } else {
                    Type::Timestamp
                };
                let right = if name == "-" { self.negative(right)? } else { right };
                self.cast(self.function(function, vec![left, right.with_kind(amount)])?, &kind)
            }
            _ => Err(Error::invalid(format!(
                "{} {name} {} has no meaning; use an INTERVAL, date_add or datediff",
                left.kind, right.kind
            ))),
        }
    }

    pub(super) fn negative(&self, value: Value) -> Result<Value> {
        let value = if matches!(value.kind, Type::Months | Type::Duration) {
            value
        } else {
            self.numeric(value, "-")?
        };
        if matches!(value.kind, Type::Decimal(..)) {
            return Ok(Value::new(Expr::Negative(value.expr.into()), value.kind));
        }
        let minus_one = datafusion::common::ScalarValue::new_negative_one(&value.kind.data_type())
            .map_err(Error::invalid)?;
        Ok(Value::new(value.expr * lit(minus_one), value.kind))
    }

    pub(super) fn bitwise(&self, name: &str, left: Value, right: Value) -> Result<Value> {
        // DataFusion's own operators simplify `x ^ x` to 0, also where it is NULL.
        match self.unify(vec![left, right])? {
            (sides, kind) if kind.is_integer() => {
                self.cast(self.function(&format!("${name}"), sides)?, &kind)
            }
            (_, kind) => {
                Err(Error::invalid(format!("{name} takes integers, and this is a {kind}")))
            }
        }
    }

    /// `round`, `bround`, `floor`, `ceil` and `trunc`.
    pub(super) fn rounded(&self, name: &str, value: Value, places: Option<Value>) -> Result<Value> {
        let value = self.numeric(value, name)?;
        let (kind, to_whole) = (value.kind.clone(), matches!(name, "floor" | "ceil"));
        let places = places
            .map_or(Ok(0), |places| places.constant_integer("the number of places"))?
            .clamp(-400, 400) as i32;
        if kind.is_integer() && places >= 0 {
            return if to_whole { self.cast(value, &Type::BigInt) } else { Ok(value) };
        } else if kind.is_floating() && to_whole {
            return self.function(&format!("${name}"), vec![value]);
        } else if kind.is_floating() && name != "trunc" {
            return self
                .cast(self.function(&format!("${name}"), vec![value, Value::int(places)])?, &kind);
        }
        let exact = if kind.is_floating() {
            self.cast(value, &Type::Decimal(DECIMAL_DIGITS_MAX, 18))?
        } else {
            self.as_decimal(value)?
        };
        let (whole, scale) = types::digits(&exact.kind);
        let whole = whole + u8::from(to_whole || places < scale.into());
        let returns = types::decimal(whole, places.clamp(0, DECIMAL_DIGITS_MAX.into()) as u8);
        let rounded = self.kernel(
            &format!("$decimal_{name}"),
            vec![exact, Value::int(places.min(types::digits(&returns).1.into()))],
            returns,
        );
        if matches!(kind, Type::Decimal(..)) { Ok(rounded) } else { self.cast(rounded, &kind) }
    }
}
