//! The columns of an export's table, and the checks that the server would leave out.

use std::borrow::Cow;

use kerf_protocol::{Error, ErrorKind, Result};
use kerf_scan::cells;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::batch::Kind;
use crate::server::{failure, quote};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Text,
    Bytes,
    Integer,
    Year,
    Bits,
    /// With so many digits after the second.
    Time(usize),
    Other,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub class: Class,
    /// Whether a row is found by it.
    pub is_key: bool,
}

/// Those that are wanted, or all that take values.
pub async fn describe(
    connection: &mut Conn,
    table: &str,
    wanted: Option<&[String]>,
    keys: &[String],
) -> Result<Vec<Column>> {
    let described = "SELECT column_name, data_type, datetime_precision FROM information_schema.columns WHERE table_schema = DATABASE() \
         AND table_name = ? AND COALESCE(generation_expression, '') = '' ORDER BY ordinal_position";
    let described: Vec<(String, String, Option<usize>)> =
        connection.exec(described, (table,)).await.map_err(failure)?;
    let same = |one: &String, other: &String| one.to_lowercase() == other.to_lowercase();
    let column = |name: &String| {
        let found = described.iter().find(|(known, ..)| same(known, name));
        let (name, data_type, precision) = found.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("{} has no column {}", quote(table), quote(name)),
            )
        })?;
        let class = match data_type.to_lowercase().as_str() {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Class::Integer,
            "year" => Class::Year,
            "bit" => Class::Bits,
            "datetime" | "timestamp" | "time" => Class::Time(precision.unwrap_or(0)),
            "enum" | "set" | "json" => Class::Text,
            name if name.ends_with("char") || name.ends_with("text") => Class::Text,
            name if ["binary", "blob", "geom", "point", "polygon", "linestring"]
                .iter()
                .any(|part| name.contains(part)) =>
            {
                Class::Bytes
            }
            _ => Class::Other,
        };
        Ok(Column { name: name.clone(), class, is_key: keys.iter().any(|key| same(key, name)) })
    };
    let all: Vec<String> = described.iter().map(|(name, ..)| name.clone()).collect();
    let columns = wanted.unwrap_or(&all).iter().map(column).collect::<Result<Vec<_>>>()?;
    match keys.iter().find(|key| columns.iter().all(|column| !same(&column.name, key))) {
        Some(key) => Err(Error::invalid(format!(
            "--update-key names {}, which is not among the exported columns",
            quote(key)
        ))),
        None => Ok(columns),
    }
}

impl Column {
    pub fn kind(&self) -> Kind {
        match self.class {
            Class::Text => Kind::Text,
            Class::Bytes => Kind::Bytes,
            _ => Kind::Other,
        }
    }

    /// The server would round `1.5` to an integer, and a time to its precision, without a warning.
    #[inline]
    pub fn checked<'a>(&self, cell: Option<&'a [u8]>) -> Result<Option<Cow<'a, [u8]>>> {
        let Some(cell) = cell else {
            return if self.is_key {
                Err(Error::invalid(format!(
                    "the update key {} is NULL, which finds no row",
                    self.name
                )))
            } else {
                Ok(None)
            };
        };
        let refusal = |fault: &str| {
            Error::invalid(format!(
                "{:?} {fault} column {}",
                String::from_utf8_lossy(&cell[..cell.len().min(60)]),
                self.name
            ))
        };
        Ok(Some(match self.class {
            // To the server, the text "0" is the year 2000.
            Class::Year if cell == b"0" => b"0000".into(),
            Class::Integer | Class::Bits | Class::Year
                if cell.is_empty() || !cell.iter().all(u8::is_ascii_digit) =>
            {
                let whole =
                    cells::decimal(cell, 20, 0).filter(|(_, exact)| *exact).map(|(whole, _)| whole);
                let whole = whole
                    .or(cells::boolean(cell.trim_ascii()).map(|(truth, _)| truth.into()))
                    .filter(|whole| *whole >= 0 || self.class == Class::Integer);
                whole
                    .ok_or_else(|| refusal("is not a whole number for"))?
                    .to_string()
                    .into_bytes()
                    .into()
            }
            Class::Time(digits)
                if memchr::memchr(b'.', cell).is_some_and(|point| {
                    cell.iter().skip(point + 1 + digits).any(|digit| (b'1'..=b'9').contains(digit))
                }) =>
            {
                return Err(refusal("has more places after the second than"));
            }
            Class::Text if simdutf8::basic::from_utf8(cell).is_err() => {
                return Err(refusal("is not UTF-8, and cannot go to"));
            }
            _ => cell.into(),
        }))
    }
}
