//! Hive's types, and the Arrow types that hold their values.

use std::fmt;

use arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

pub const DECIMAL_DIGITS_MAX: u8 = 38;

/// Stored in the catalog: add variants at the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// Of a bare NULL.
    Void,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    /// Digits in all, and after the point.
    Decimal(u8, u8),
    String,
    Varchar(u16),
    /// Held without its padding.
    Char(u8),
    Binary,
    Date,
    /// Microseconds on a wall clock, in no zone.
    Timestamp,
    /// An interval of whole months.
    Months,
    /// An interval in microseconds.
    Duration,
    Array(Box<Type>),
    /// Held as an array of its entries, which DataFusion can group, sort and send.
    Map(Box<Type>, Box<Type>),
    Struct(Vec<(String, Type)>),
}

impl Type {
    pub fn array(item: Self) -> Self {
        Self::Array(Box::new(item))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    /// An array's element, or a map's entry.
    pub fn item(&self) -> Option<Self> {
        match self {
            Self::Array(item) => Some((**item).clone()),
            Self::Map(key, value) => Some(Self::Struct(vec![
                ("key".to_owned(), (**key).clone()),
                ("value".to_owned(), (**value).clone()),
            ])),
            _ => None,
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || self.is_floating() || matches!(self, Self::Decimal(..))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Varchar(_) | Self::Char(_))
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// The most characters that a value may have.
    pub fn length(&self) -> Option<usize> {
        match *self {
            Self::Varchar(length) => Some(length.into()),
            Self::Char(length) => Some(length.into()),
            _ => None,
        }
    }

    pub fn field(&self, name: &str) -> Field {
        Field::new(name, self.data_type(), true)
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int | Self::Months => DataType::Int32,
            Self::BigInt | Self::Duration => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(digits, scale) => DataType::Decimal128(*digits, *scale as i8),
            // Arrow's own type for NULL has no validity bits, and would be a case in every kernel.
            Self::Void | Self::String | Self::Varchar(_) | Self::Char(_) => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Array(_) | Self::Map(..) => {
                DataType::new_list(self.item().unwrap_or(Self::Void).data_type(), true)
            }
            Self::Struct(fields) => {
                DataType::Struct(fields.iter().map(|(name, kind)| kind.field(name)).collect())
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Void => "void",
            Self::Boolean => "boolean",
            Self::TinyInt => "tinyint",
            Self::SmallInt => "smallint",
            Self::Int => "int",
            Self::BigInt => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Months => "interval_year_month",
            Self::Duration => "interval_day_time",
            Self::Decimal(digits, scale) => return write!(f, "decimal({digits},{scale})"),
            Self::Varchar(length) => return write!(f, "varchar({length})"),
            Self::Char(length) => return write!(f, "char({length})"),
            Self::Array(item) => return write!(f, "array<{item}>"),
            Self::Map(key, value) => return write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|(name, kind)| format!("{name}:{kind}"));
                return write!(f, "struct<{}>", Vec::from_iter(fields).join(","));
            }
        })
    }
}
