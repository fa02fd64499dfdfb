//! Conversions between types, by Hive's rules: text that does not fit is NULL, and numbers
//! narrow as they do in Java.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type,
};
use kerf_protocol::{Error, Result};
use kerf_scan::ColumnType;
use kerf_scan::cells::{self, Reading};

use super::Function;
use crate::text::speller;

/// The first name of a type is the one that is shown.
pub const TYPE_NAMES: [(&str, ColumnType); 9] = [
    ("string", ColumnType::String),
    ("boolean", ColumnType::Boolean),
    ("tinyint", ColumnType::TinyInt),
    ("smallint", ColumnType::SmallInt),
    ("int", ColumnType::Int),
    ("integer", ColumnType::Int),
    ("bigint", ColumnType::BigInt),
    ("float", ColumnType::Float),
    ("double", ColumnType::Double),
];

pub fn type_name(kind: ColumnType) -> &'static str {
    TYPE_NAMES.iter().find(|(_, named)| *named == kind).map_or("binary", |(name, _)| name)
}

/// `int(x)` is `CAST(x AS INT)`, as in Hive.
pub(super) fn casts() -> impl Iterator<Item = Function> {
    TYPE_NAMES.into_iter().map(|(name, kind)| {
        Function::new(name, 1..=1, kind.data_type(), move |arguments| convert(&arguments[0], kind))
    })
}

pub fn convert(values: &ArrayRef, to: ColumnType) -> Result<ArrayRef> {
    let plainly = |values: &dyn Array, to: &DataType| cast(values, to).map_err(Error::invalid);
    let (from, target) = (values.data_type(), to.data_type());
    match from {
        _ if *from == target => Ok(values.clone()),
        DataType::Null => plainly(values, &target),
        DataType::Utf8 => Ok(parse(values.as_string(), to)),
        DataType::Utf8View | DataType::LargeUtf8 => convert(&plainly(values, &DataType::Utf8)?, to),
        _ if !from.is_numeric() && *from != DataType::Boolean => {
            Err(Error::invalid(format!("a value of type {from} cannot become {}", type_name(to))))
        }
        _ if to == ColumnType::String => {
            let spell = speller(values)?;
            let text = |row| {
                let mut text = Vec::new();
                spell(row, &mut text);
                String::from_utf8(text).ok().filter(|_| values.is_valid(row))
            };
            Ok(Arc::new((0..values.len()).map(text).collect::<StringArray>()))
        }
        _ if !target.is_integer() => plainly(values, &target),
        _ if from.is_floating() => {
            let wide = plainly(values, &DataType::Float64)?;
            let whole = |value: f64| {
                if to == ColumnType::BigInt { value as i64 } else { (value as i32).into() }
            };
            Ok(narrow(&wide.as_primitive::<Float64Type>().unary(whole), to))
        }
        _ => Ok(narrow(plainly(values, &DataType::Int64)?.as_primitive(), to)),
    }
}

fn narrow(values: &PrimitiveArray<Int64Type>, to: ColumnType) -> ArrayRef {
    match to {
        ColumnType::TinyInt => Arc::new(values.unary::<_, Int8Type>(|value| value as i8)),
        ColumnType::SmallInt => Arc::new(values.unary::<_, Int16Type>(|value| value as i16)),
        ColumnType::Int => Arc::new(values.unary::<_, Int32Type>(|value| value as i32)),
        _ => Arc::new(values.clone()),
    }
}

fn parse(texts: &StringArray, to: ColumnType) -> ArrayRef {
    fn numbers<T: ArrowPrimitiveType>(
        texts: &StringArray,
        read: fn(&[u8]) -> Reading<T::Native>,
    ) -> ArrayRef {
        Arc::new(
            texts.iter().map(|text| Some(read(text?.as_bytes())?.0)).collect::<PrimitiveArray<T>>(),
        )
    }
    match to {
        ColumnType::String => Arc::new(texts.clone()),
        ColumnType::Bytes => Arc::new(datafusion::arrow::array::BinaryArray::from(texts.clone())),
        ColumnType::Boolean => Arc::new(BooleanArray::from_unary(texts, |text| !text.is_empty())),
        ColumnType::TinyInt => numbers::<Int8Type>(texts, cells::integer),
        ColumnType::SmallInt => numbers::<Int16Type>(texts, cells::integer),
        ColumnType::Int => numbers::<Int32Type>(texts, cells::integer),
        ColumnType::BigInt => numbers::<Int64Type>(texts, cells::integer),
        ColumnType::Float => numbers::<Float32Type>(texts, cells::float),
        ColumnType::Double => numbers::<Float64Type>(texts, cells::float),
    }
}
