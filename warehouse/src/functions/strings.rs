//! Functions of strings. Places count characters, from 1.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringBuilder};
use kerf_protocol::{Error, Result};

use super::call::{Bytes, Int, Kind, Long, Text};
use super::{Call, Function, kernel};

/// Of what `repeat` and its kin make in one batch of rows.
const MADE_BYTES_MAX: usize = 256 << 20;

pub(super) fn all() -> Vec<Function> {
    let mut all = functions! { call;
        "length" | "char_length" | "character_length" (text: Text) -> Int { characters(text) }
        "length" | "octet_length" (bytes: Bytes) -> Int { bytes.len() as i32 }
        "octet_length" (text: Text) -> Int { text.len() as i32 }
        "upper" | "ucase" (text: Text) -> Text { text.to_uppercase() }
        "lower" | "lcase" (text: Text) -> Text { text.to_lowercase() }
        "initcap" (text: Text) -> Text {
            let word = |word: &str| {
                let (first, rest) = word.split_at(word.ceil_char_boundary(1));
                first.to_uppercase() + &rest.to_lowercase()
            };
            text.split_inclusive(char::is_whitespace).map(word).collect::<String>()
        }
        "reverse" (text: Text) -> Text { text.chars().rev().collect::<String>() }
        "trim" (text: Text) -> Text { text.trim_matches(' ') }
        "ltrim" (text: Text) -> Text { text.trim_start_matches(' ') }
        "rtrim" (text: Text) -> Text { text.trim_end_matches(' ') }
        "substr" | "substring" (text: Text, start: Long, length: Long = i64::MAX) -> Text { cut(text, start, length).unwrap_or_default() }
        "lpad" (text: Text, length: Int, pad: Text) -> Text { padding(call, text, length, pad).map(|(text, pad)| pad + text)? }
        "rpad" (text: Text, length: Int, pad: Text) -> Text { padding(call, text, length, pad).map(|(text, pad)| text.to_owned() + &pad)? }
        "repeat" (text: Text, times: Int) -> Text { text.repeat(allowed(call, times.max(0) as usize, text)?) }
        "space" (times: Int) -> Text { " ".repeat(allowed(call, times.max(0) as usize, " ")?) }
        "instr" (text: Text, part: Text) -> Int { locate(text, part, 1) }
        "locate" (part: Text, text: Text, from: Int = 1) -> Int { locate(text, part, from) }
        "find_in_set" (item: Text, list: Text) -> Int { list.split(',').position(|each| each == item).map_or(0, |place| place as i32 + 1) }
        "ascii" (text: Text) -> Int { text.bytes().next().map_or(0, |byte| i32::from(byte as i8)) }
        "chr" (code: Long) -> Text { if code < 0 { String::new() } else { char::from(code as u8).to_string() } }
        "levenshtein" (one: Text, other: Text) -> Int { strsim::levenshtein(one, other) as i32 }
        "soundex" (text: Text) -> Text { soundex(text)? }
        "replace" (text: Text, old: Text, new: Text) -> Text { if old.is_empty() { text.to_owned() } else { text.replace(old, new) } }
        "translate" (text: Text, old: Text, new: Text) -> Text {
            text.chars().filter_map(|c| old.chars().position(|old| old == c).map_or(Some(c), |place| new.chars().nth(place))).collect::<String>()
        }
        "substring_index" (text: Text, mark: Text, count: Int) -> Text {
            let skipped = count.unsigned_abs().saturating_sub(1) as usize;
            match count {
                _ if count == 0 || mark.is_empty() => "",
                1.. => text.match_indices(mark).nth(skipped).map_or(text, |(at, _)| &text[..at]),
                _ => text.rmatch_indices(mark).nth(skipped).map_or(text, |(at, _)| &text[at + mark.len()..]),
            }
        }
        "$key" (line: Bytes, separator: Int, fields: Int) -> Bytes { key_and_value(line, separator, fields)[0] }
        "$pair" (line: Bytes, separator: Int, fields: Int) -> Bytes { key_and_value(line, separator, fields).join(&b'\t') }
        "mask" (text: Text) -> Text { masked(text, |_| true) }
        "mask_first_n" (text: Text, count: Int = 4) -> Text { masked(text, |place| place < count) }
        "mask_last_n" (text: Text, count: Int = 4) -> Text { let end = characters(text); masked(text, |place| end - place <= count) }
        "mask_show_first_n" (text: Text, count: Int = 4) -> Text { masked(text, |place| place >= count) }
        "mask_show_last_n" (text: Text, count: Int = 4) -> Text { let end = characters(text); masked(text, |place| end - place > count) }
    };
    all.extend([kernel(&["$concat"], concat), kernel(&["$concat_ws"], concat_with_separator)]);
    all
}

fn characters(text: &str) -> i32 {
    text.chars().count() as i32
}

/// From the end if `start` is negative. 0 is 1.
fn cut(text: &str, start: i64, length: i64) -> Option<&str> {
    let mut starts = text.char_indices().map(|(at, _)| at);
    let skipped = start.unsigned_abs().saturating_sub(1) as usize;
    let rest = &text[if start < 0 { starts.nth_back(skipped) } else { starts.nth(skipped) }?..];
    Some(kerf_scan::cells::within_length(rest, length.try_into().ok()?, false))
}

fn allowed(call: &Call, times: usize, text: &str) -> Option<usize> {
    let fits = times.saturating_mul(text.len()).saturating_mul(call.rows) <= MADE_BYTES_MAX;
    call.check(if fits {
        Ok(times)
    } else {
        Err(Error::invalid(format!(
            "{} would make more than 256 MiB at once; ask for less",
            call.bound.name
        )))
    })
}

/// What is kept of the text, and what fills it up.
fn padding<'a>(call: &Call, text: &'a str, length: i32, pad: &str) -> Option<(&'a str, String)> {
    let kept = kerf_scan::cells::within_length(text, length.try_into().ok()?, false);
    let missing = allowed(call, (length - characters(kept)) as usize, " ")?;
    (!pad.is_empty()).then(|| (kept, pad.chars().cycle().take(missing).collect()))
}

fn locate(text: &str, part: &str, from: i32) -> i32 {
    let found = || {
        let start = text
            .char_indices()
            .map(|(at, _)| at)
            .chain([text.len()])
            .nth(usize::try_from(from).ok()?.checked_sub(1)?)?;
        Some(from + characters(&text[start..][..text[start..].find(part)?]))
    };
    found().unwrap_or(0)
}

/// As Hadoop Streaming cuts a line. One with too few fields is all key.
fn key_and_value(line: &[u8], separator: i32, fields: i32) -> [&[u8]; 2] {
    let cut = memchr::memchr_iter(separator as u8, line).nth((fields as usize).saturating_sub(1));
    cut.map_or([line, b""], |at| [&line[..at], &line[at + 1..]])
}

fn soundex(text: &str) -> Option<String> {
    let letters: Vec<char> =
        text.chars().filter(|c| c.is_alphabetic()).map(|c| c.to_ascii_uppercase()).collect();
    let code = |letter: &char| {
        "0123012-02245501262301-202".chars().nth((*letter as usize).checked_sub('A' as usize)?)
    };
    let mut codes = letters.iter().map(code).collect::<Option<Vec<char>>>()?;
    let Some(first) = letters.first() else { return Some(String::new()) };
    // H and W do not part two letters of one code.
    let mut places = 0..;
    codes.retain(|code| places.next() == Some(0) || *code != '-');
    codes.dedup();
    Some(
        [*first]
            .into_iter()
            .chain(codes.into_iter().skip(1).filter(|code| *code != '0'))
            .chain(['0'; 3])
            .take(4)
            .collect(),
    )
}

fn masked(text: &str, is_hidden: impl Fn(i32) -> bool) -> String {
    let mask = |(place, c): (i32, char)| match c {
        _ if !is_hidden(place) => c,
        _ if c.is_uppercase() => 'X',
        _ if c.is_lowercase() => 'x',
        _ if c.is_numeric() => 'n',
        _ => c,
    };
    (0..).zip(text.chars()).map(mask).collect()
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let parts: Vec<_> = (0..call.bound.kinds.len()).map(|place| call.view::<Text>(place)).collect();
    let (mut out, mut joined) = (StringBuilder::new(), String::new());
    for row in 0..call.rows {
        joined.clear();
        out.append_option(
            parts
                .iter()
                .try_for_each(|part| part.get(row).map(|part| joined += part))
                .map(|()| &joined),
        );
    }
    Ok(Arc::new(out.finish()))
}

/// Its other arguments are strings, or arrays of them. It leaves out those that are NULL.
fn concat_with_separator(call: &Call) -> Result<ArrayRef> {
    let (separator, columns, mut out) =
        (call.view::<Text>(0), call.columns()?, StringBuilder::new());
    for row in 0..call.rows {
        let mut parts = Vec::new();
        for column in columns[1..].iter().filter(|column| column.is_valid(row)) {
            let Some(lists) = column.as_list_opt::<i32>() else {
                parts.push(column.as_string::<i32>().value(row));
                continue;
            };
            let items = lists.values().as_string::<i32>();
            parts.extend(
                super::collections::range(lists, row)
                    .filter(|item| items.is_valid(*item))
                    .map(|item| items.value(item)),
            );
        }
        out.append_option(separator.get(row).map(|separator| parts.join(separator)));
    }
    Ok(Arc::new(out.finish()))
}
