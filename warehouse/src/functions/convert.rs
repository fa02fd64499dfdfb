//! Conversions between types, by Hive's rules: text that does not fit is NULL, and integers
//! narrow as they do in Java.

use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array, ListArray, PrimitiveArray,
    StringArray, StringBuilder, StructArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type,
    Int8Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;
use kerf_scan::cells::{self, Reading};

use super::dates::{self, DAY_MICROS};
use super::{Function, decimal, kernel};
use crate::text::{Notation, speller};

pub(super) fn all() -> Vec<Function> {
    vec![kernel(&["$cast"], |call| {
        convert(&call.column(0)?, &call.bound.kinds[0], &call.bound.returns, call.bound.zone)
    })]
}

pub fn is_possible(from: &Type, to: &Type) -> bool {
    let is_numeric =
        |kind: &Type| kind.is_number() || matches!(kind, Type::Boolean | Type::Timestamp);
    match (from, to) {
        _ if from == to || *from == Type::Void => true,
        (Type::Struct(from), Type::Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| is_possible(&from.1, &to.1))
        }
        (Type::Array(from), Type::Array(to)) => is_possible(from, to),
        (Type::Map(from_key, from), Type::Map(to_key, to)) => {
            is_possible(from_key, to_key) && is_possible(from, to)
        }
        _ if from.is_nested()
            || to.is_nested()
            || matches!(to, Type::Void | Type::Months | Type::Duration) =>
        {
            false
        }
        _ => {
            from.is_text()
                || to.is_text()
                || from.is_time() && to.is_time()
                || is_numeric(from) && is_numeric(to)
        }
    }
}

pub fn impossible(from: &Type, to: &Type) -> Error {
    Error::invalid(format!("a value of type {from} cannot become {to}"))
}

/// `zone` relates timestamps to numbers.
pub fn convert(values: &ArrayRef, from: &Type, to: &Type, zone: Tz) -> Result<ArrayRef> {
    let by_way_of =
        |between: Type| convert(&convert(values, from, &between, zone)?, &between, to, zone);
    let times = |micros: PrimitiveArray<TimestampMicrosecondType>| Ok(Arc::new(micros) as ArrayRef);
    match (from, to) {
        _ if from == to => Ok(values.clone()),
        _ if !is_possible(from, to) => Err(impossible(from, to)),
        (Type::Void, _) => Ok(new_null_array(&to.data_type(), values.len())),
        (Type::Struct(from), Type::Struct(to)) => {
            let structs = values.as_struct();
            let parts = structs
                .columns()
                .iter()
                .zip(from)
                .zip(to)
                .map(|((part, from), to)| convert(part, &from.1, &to.1, zone));
            structs_of(to, parts.collect::<Result<_>>()?, structs.nulls().cloned())
        }
        _ if let Some((from, to)) = from.item().zip(to.item()) => with_items(
            values.as_list(),
            convert(values.as_list::<i32>().values(), &from, &to, zone)?,
        ),
        _ if from.is_text() => Ok(parse(values.as_string(), to)),
        (_, Type::String) => {
            let (spell, mut text, mut out) =
                (speller(values, from, Notation::Cast), Vec::new(), StringBuilder::new());
            for row in 0..values.len() {
                text.clear();
                values.is_valid(row).then(|| spell(row, &mut text)).transpose()?;
                out.append_option(values.is_valid(row).then(|| String::from_utf8_lossy(&text)));
            }
            Ok(Arc::new(out.finish()))
        }
        _ if to.is_text() => by_way_of(Type::String),
        (Type::Date, _) => times(
            values
                .as_primitive::<Date32Type>()
                .unary_opt(|days| i64::from(days).checked_mul(DAY_MICROS)),
        ),
        (Type::Timestamp, _) => {
            let micros = values.as_primitive::<TimestampMicrosecondType>();
            if *to == Type::Date {
                return Ok(Arc::new(
                    micros.unary::<_, Date32Type>(|micros| micros.div_euclid(DAY_MICROS) as i32),
                ));
            }
            let unit = if to.is_integer() { 1_000_000 } else { 1 };
            let seconds = micros.unary_opt(|micros| {
                Some(i128::from(dates::instant(micros, zone)?.div_euclid(unit) * unit))
            });
            convert(&decimals(seconds, 20, 6), &Type::Decimal(20, 6), to, zone)
        }
        // As in Hive, an integer counts milliseconds, and another number seconds.
        (_, Type::Timestamp) => {
            let units = convert(
                values,
                from,
                &Type::Decimal(18, if from.is_integer() { 3 } else { 6 }),
                zone,
            )?;
            times(
                units
                    .as_primitive::<Decimal128Type>()
                    .unary_opt(|micros| dates::wall_clock(micros as i64, zone)),
            )
        }
        (Type::Decimal(_, from), Type::Decimal(digits, scale)) => {
            let rescaled = values
                .as_primitive::<Decimal128Type>()
                .unary_opt(|units| decimal::rescale(units, *from, *digits, *scale));
            Ok(decimals(rescaled, *digits, *scale))
        }
        (Type::Float | Type::Double, Type::Decimal(..)) => by_way_of(Type::String),
        (_, Type::Decimal(..)) => {
            let whole =
                plainly(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(i128::from);
            convert(&decimals(whole, 19, 0), &Type::Decimal(19, 0), to, zone)
        }
        (Type::Decimal(_, scale), _) if to.is_integer() => {
            let whole = |units: i128| i64::try_from(units / decimal::power(*scale)).ok();
            plainly(
                &values.as_primitive::<Decimal128Type>().unary_opt::<_, Int64Type>(whole),
                &to.data_type(),
            )
        }
        (Type::Decimal(_, scale), Type::Double) => Ok(Arc::new(
            values
                .as_primitive::<Decimal128Type>()
                .unary::<_, Float64Type>(|units| decimal::to_double(units, *scale)),
        )),
        (Type::Decimal(..), _) => by_way_of(Type::Double),
        _ if !to.is_integer() => plainly(values, &to.data_type()),
        _ if from.is_floating() => {
            let whole =
                |value: f64| if *to == Type::BigInt { value as i64 } else { (value as i32).into() };
            Ok(narrow(
                &plainly(values, &DataType::Float64)?.as_primitive::<Float64Type>().unary(whole),
                to,
            ))
        }
        _ => Ok(narrow(plainly(values, &DataType::Int64)?.as_primitive(), to)),
    }
}

/// Arrow's own cast.
pub fn plainly(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast(values, to).map_err(Error::invalid)
}

pub fn decimals(units: Decimal128Array, digits: u8, scale: u8) -> ArrayRef {
    Arc::new(units.with_data_type(Type::Decimal(digits, scale).data_type()))
}

pub fn structs_of(
    fields: &[(String, Type)],
    parts: Vec<ArrayRef>,
    nulls: Option<datafusion::arrow::buffer::NullBuffer>,
) -> Result<ArrayRef> {
    let fields = fields.iter().map(|(name, kind)| kind.field(name)).collect();
    Ok(Arc::new(StructArray::try_new(fields, parts, nulls).map_err(Error::invalid)?))
}

/// The same lists, with another item in the place of each.
pub fn with_items(lists: &ListArray, items: ArrayRef) -> Result<ArrayRef> {
    let item = Field::new_list_field(items.data_type().clone(), true);
    Ok(Arc::new(
        ListArray::try_new(item.into(), lists.offsets().clone(), items, lists.nulls().cloned())
            .map_err(Error::invalid)?,
    ))
}

fn narrow(values: &Int64Array, to: &Type) -> ArrayRef {
    match to {
        Type::TinyInt => Arc::new(values.unary::<_, Int8Type>(|value| value as i8)),
        Type::SmallInt => Arc::new(values.unary::<_, Int16Type>(|value| value as i16)),
        Type::Int => Arc::new(values.unary::<_, Int32Type>(|value| value as i32)),
        _ => Arc::new(values.clone()),
    }
}

fn parse(texts: &StringArray, to: &Type) -> ArrayRef {
    fn numbers<T: ArrowPrimitiveType>(
        texts: &StringArray,
        to: &Type,
        read: impl Fn(&[u8]) -> Reading<T::Native>,
    ) -> ArrayRef {
        let numbers: PrimitiveArray<T> =
            texts.iter().map(|text| Some(read(text?.as_bytes())?.0)).collect();
        Arc::new(numbers.with_data_type(to.data_type()))
    }
    match *to {
        Type::Binary => Arc::new(datafusion::arrow::array::BinaryArray::from(texts.clone())),
        Type::Boolean => Arc::new(BooleanArray::from_unary(texts, |text| {
            !["", "false", "no", "off", "0"].iter().any(|word| text.eq_ignore_ascii_case(word))
        })),
        Type::TinyInt => numbers::<Int8Type>(texts, to, cells::integer),
        Type::SmallInt => numbers::<Int16Type>(texts, to, cells::integer),
        Type::Int => numbers::<Int32Type>(texts, to, cells::integer),
        Type::BigInt => numbers::<Int64Type>(texts, to, cells::integer),
        Type::Float => numbers::<Float32Type>(texts, to, cells::float),
        Type::Double => numbers::<Float64Type>(texts, to, cells::float),
        Type::Decimal(digits, scale) => {
            numbers::<Decimal128Type>(texts, to, |text| cells::decimal(text, digits, scale))
        }
        Type::Date => numbers::<Date32Type>(texts, to, |text| {
            cells::date(text.trim_ascii().split(|byte| b" T".contains(byte)).next()?)
        }),
        Type::Timestamp => numbers::<TimestampMicrosecondType>(texts, to, |text| {
            cells::timestamp(text)
                .or_else(|| Some((i64::from(cells::date(text.trim_ascii())?.0) * DAY_MICROS, true)))
        }),
        _ if let Some(length) = to.length() => {
            let is_padded = matches!(to, Type::Char(_));
            Arc::new(
                texts
                    .iter()
                    .map(|text| Some(cells::within_length(text?, length, is_padded)))
                    .collect::<StringArray>(),
            )
        }
        _ => Arc::new(texts.clone()),
    }
}
