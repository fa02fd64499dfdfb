//! MySQL's types, the warehouse's for each, and the spelling of their values.

use std::io::Write;

use kerf_scan::{DECIMAL_DIGITS_MAX, Type};
use mysql_async::Value;
use mysql_async::consts::ColumnFlags;
use mysql_async::consts::ColumnType::{self, *};

use crate::batch::{Batch, Kind};
use crate::server::ZeroDates;

const BINARY_CHARSET: u16 = 63;

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// One that holds every value exactly. Dates are strings, as in Sqoop, so zero dates fit.
    pub kind: Type,
    pub source: ColumnType,
    pub is_unique: bool,
}

impl Column {
    pub fn new(column: &mysql_async::Column) -> Self {
        let (flags, source, scale) = (column.flags(), column.column_type(), column.decimals());
        let is_unsigned = flags.contains(ColumnFlags::UNSIGNED_FLAG);
        let kind = match source {
            MYSQL_TYPE_TINY if !is_unsigned => Type::TinyInt,
            MYSQL_TYPE_LONG if is_unsigned => Type::BigInt,
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
            | MYSQL_TYPE_YEAR => Type::Int,
            MYSQL_TYPE_LONGLONG if !is_unsigned => Type::BigInt,
            MYSQL_TYPE_BIT if column.column_length() < 64 => Type::BigInt,
            MYSQL_TYPE_LONGLONG | MYSQL_TYPE_BIT => Type::Decimal(20, 0),
            MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => Type::Double,
            // Its length counts the sign and the point.
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => match column
                .column_length()
                .saturating_sub(u32::from(!is_unsigned) + u32::from(scale > 0))
                .max(scale.into())
                .try_into()
            {
                Ok(digits @ 1..=DECIMAL_DIGITS_MAX) => Type::Decimal(digits, scale),
                _ => Type::String,
            },
            MYSQL_TYPE_GEOMETRY => Type::Binary,
            _ if source.is_character_type() && column.character_set() == BINARY_CHARSET => {
                Type::Binary
            }
            _ => Type::String,
        };
        let is_unique = flags.intersects(ColumnFlags::PRI_KEY_FLAG | ColumnFlags::UNIQUE_KEY_FLAG);
        Self { name: column.name_str().into(), kind, source, is_unique }
    }

    pub fn cell_kind(&self) -> Kind {
        match self.kind {
            Type::Binary => Kind::Bytes,
            _ if self.source.is_character_type()
                || matches!(self.source, MYSQL_TYPE_JSON | MYSQL_TYPE_ENUM | MYSQL_TYPE_SET) =>
            {
                Kind::Text
            }
            _ => Kind::Other,
        }
    }

    #[inline]
    pub(crate) fn spell(&self, value: &Value, zero_dates: ZeroDates, batch: &mut Batch) {
        match *value {
            Value::NULL => return batch.push(None),
            Value::Date(year, month, day, ..)
                if year == 0 && month == 0 && day == 0 && zero_dates == ZeroDates::Round =>
            {
                self.write(&Value::Date(1, 1, 1, 0, 0, 0, 0), &mut batch.bytes)
            }
            Value::Date(_, month, day, ..)
                if (month == 0 || day == 0) && zero_dates == ZeroDates::Null =>
            {
                return batch.push(None);
            }
            _ => self.write(value, &mut batch.bytes),
        }
        batch.end_cell();
    }

    #[inline]
    pub fn write(&self, value: &Value, out: &mut Vec<u8>) {
        let two = |number: u8| [b'0' + number / 10 % 10, b'0' + number % 10];
        match *value {
            Value::NULL => {}
            Value::Bytes(ref bits) if self.source == MYSQL_TYPE_BIT => {
                integer(bits.iter().fold(0u64, |sum, byte| sum << 8 | u64::from(*byte)), out)
            }
            Value::Bytes(ref bytes) => out.extend_from_slice(bytes),
            Value::Int(number) => integer(number, out),
            Value::UInt(number) => integer(number, out),
            Value::Float(number) => kerf_warehouse::spell_float(number, out),
            Value::Double(number) => kerf_warehouse::spell_float(number, out),
            Value::Date(year, month, day, hour, minute, second, micros) => {
                out.extend([two((year / 100) as u8), two((year % 100) as u8)].as_flattened());
                [month, day]
                    .into_iter()
                    .for_each(|part| out.extend([b'-', two(part)[0], two(part)[1]]));
                if self.source != MYSQL_TYPE_DATE {
                    b" ::"
                        .iter()
                        .zip([hour, minute, second])
                        .for_each(|(mark, part)| out.extend([*mark, two(part)[0], two(part)[1]]));
                    // As Sqoop writes it, which scripts cut off by its length.
                    if micros == 0 { out.extend(b".0") } else { fraction(micros, out) }
                }
            }
            Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
                let _ = write!(
                    out,
                    "{}{:02}:{minutes:02}:{seconds:02}",
                    if is_negative { "-" } else { "" },
                    days * 24 + u32::from(hours)
                );
                fraction(micros, out);
            }
        }
    }
}

fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn fraction(micros: u32, out: &mut Vec<u8>) {
    out.extend(format!(".{micros:06}").trim_end_matches('0').trim_end_matches('.').as_bytes());
}
