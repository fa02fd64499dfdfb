//! Functions of strings, and of the arrays that `split` makes.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, ListBuilder, StringArray,
    StringBuilder,
};
use datafusion::arrow::datatypes::DataType;
use kerf_protocol::{Error, Result};
use kerf_scan::ColumnType;

use super::{Function, JavaRegex, convert};

pub const RLIKE: &str = "rlike";
/// As `regexp_extract`, but NULL where nothing matches.
pub const FIND: &str = "$find";
pub const SUBSCRIPT: &str = "$subscript";
pub const SUBSTRING: &str = "substr";
/// The functions whose result is an unbroken piece of their first argument.
pub const EXCERPTS: [&str; 7] =
    ["split", SUBSCRIPT, "regexp_extract", SUBSTRING, "btrim", "ltrim", "rtrim"];

pub(super) fn all() -> Vec<Function> {
    let strings = DataType::new_list(DataType::Utf8, true);
    vec![
        Function::new(RLIKE, 2..=2, DataType::Boolean, rlike).taking_regex(),
        Function::new("regexp_extract", 2..=3, DataType::Utf8, |arguments| {
            extract(arguments, Some(""))
        })
        .taking_regex(),
        Function::new(FIND, 3..=3, DataType::Utf8, |arguments| extract(arguments, None))
            .taking_regex(),
        Function::new("split", 2..=2, strings, split).taking_regex(),
        Function::new(SUBSCRIPT, 2..=2, DataType::Utf8, subscript),
        Function::new("size", 1..=1, DataType::Int32, size),
        Function::new(SUBSTRING, 2..=3, DataType::Utf8, substring),
        Function::new("concat", 1..=usize::MAX, DataType::Utf8, concat),
    ]
}

fn texts(values: &ArrayRef) -> Result<StringArray> {
    Ok(convert(values, ColumnType::String)?.as_string().clone())
}

/// An optional argument, or `default` in every row.
fn integers(arguments: &[ArrayRef], place: usize, default: i64) -> Result<Int64Array> {
    match arguments.get(place) {
        Some(values) => Ok(convert(values, ColumnType::BigInt)?.as_primitive().clone()),
        None => Ok(Int64Array::from_value(default, arguments[0].len())),
    }
}

/// Visits each row with its first argument and its regex, or with `None` if either is NULL.
fn with_regex(
    arguments: &[ArrayRef],
    mut visit: impl FnMut(usize, Option<(&str, &JavaRegex)>) -> Result<()>,
) -> Result<()> {
    let (subjects, patterns) = (texts(&arguments[0])?, texts(&arguments[1])?);
    let mut latest: Option<(&str, Rc<JavaRegex>)> = None;
    for (row, (subject, pattern)) in subjects.iter().zip(&patterns).enumerate() {
        if latest.as_ref().map(|(known, _)| *known) != pattern {
            latest = pattern
                .map(|pattern| JavaRegex::cached(pattern).map(|regex| (pattern, regex)))
                .transpose()?;
        }
        visit(row, subject.zip(latest.as_ref().map(|(_, regex)| &**regex)))?;
    }
    Ok(())
}

fn rlike(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut out = BooleanArray::builder(arguments[0].len());
    with_regex(arguments, |_, given| {
        out.append_option(given.map(|(text, regex)| regex.is_match(text)).transpose()?);
        Ok(())
    })?;
    Ok(Arc::new(out.finish()))
}

fn extract(arguments: &[ArrayRef], unmatched: Option<&str>) -> Result<ArrayRef> {
    let (groups, mut out) = (integers(arguments, 2, 1)?, StringBuilder::new());
    with_regex(arguments, |row, given| {
        let Some((text, regex)) = given.filter(|_| groups.is_valid(row)) else {
            out.append_null();
            return Ok(());
        };
        let group = groups.value(row);
        let known = usize::try_from(group).ok().filter(|group| *group <= regex.groups());
        let group = known.ok_or_else(|| {
            Error::invalid(format!("the regex has no group {group}; 0 is the whole match"))
        })?;
        out.append_option(regex.group(text, group)?.unwrap_or(unmatched));
        Ok(())
    })?;
    Ok(Arc::new(out.finish()))
}

fn split(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut out = ListBuilder::new(StringBuilder::new());
    with_regex(arguments, |_, given| {
        if let Some((text, regex)) = given {
            let (mut piece_start, mut from) = (0, 0);
            while from <= text.len()
                && let Some(found) = regex.find(text, from)?
            {
                // In Java an empty match at the very start makes no empty first piece.
                if found.end > 0 {
                    out.values().append_value(&text[piece_start..found.start]);
                    piece_start = found.end;
                }
                let step = text[found.end..].chars().next().map_or(1, char::len_utf8);
                from = found.end + if found.is_empty() { step } else { 0 };
            }
            out.values().append_value(&text[piece_start..]);
        }
        out.append(given.is_some());
        Ok(())
    })?;
    Ok(Arc::new(out.finish()))
}

fn not_an_array() -> Error {
    Error::invalid("only an array, as from split(), has elements and a size")
}

/// Counts from 0, and is NULL past either end.
fn subscript(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = arguments[0].as_list_opt::<i32>().ok_or_else(not_an_array)?;
    let (items, places) = (texts(lists.values())?, integers(arguments, 1, 0)?);
    let pick = |(row, place): (usize, Option<i64>)| {
        let place = usize::try_from(place?)
            .ok()
            .filter(|place| *place < lists.value_length(row) as usize)?;
        let item = lists.value_offsets()[row] as usize + place;
        (lists.is_valid(row) && items.is_valid(item)).then(|| items.value(item))
    };
    Ok(Arc::new(places.iter().enumerate().map(pick).collect::<StringArray>()))
}

fn size(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = arguments[0].as_list_opt::<i32>().ok_or_else(not_an_array)?;
    let sizes =
        (0..lists.len()).map(|row| if lists.is_valid(row) { lists.value_length(row) } else { -1 });
    Ok(Arc::new(Int32Array::from_iter_values(sizes)))
}

/// Counts characters from 1, or from the end if negative. 0 is 1.
fn substring(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    fn cut(text: &str, start: i64, length: i64) -> Option<&str> {
        let mut starts = text.char_indices().map(|(at, _)| at);
        let skipped = start.unsigned_abs().saturating_sub(1) as usize;
        let rest = &text[if start < 0 { starts.nth_back(skipped) } else { starts.nth(skipped) }?..];
        Some(
            &rest[..rest
                .char_indices()
                .nth(length.try_into().ok()?)
                .map_or(rest.len(), |(at, _)| at)],
        )
    }
    let (texts, starts, lengths) =
        (texts(&arguments[0])?, integers(arguments, 1, 1)?, integers(arguments, 2, i64::MAX)?);
    let rows = texts.iter().zip(&starts).zip(&lengths);
    let pieces =
        rows.map(|((text, start), length)| Some(cut(text?, start?, length?).unwrap_or_default()));
    Ok(Arc::new(pieces.collect::<StringArray>()))
}

fn concat(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let parts = arguments.iter().map(texts).collect::<Result<Vec<_>>>()?;
    let join = |row| {
        parts
            .iter()
            .map(|part| part.is_valid(row).then(|| part.value(row)))
            .collect::<Option<String>>()
    };
    Ok(Arc::new((0..arguments[0].len()).map(join).collect::<StringArray>()))
}
