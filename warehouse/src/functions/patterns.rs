//! Functions that take a regex.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringBuilder};
use kerf_protocol::{Error, Result};
use kerf_scan::Type;
use kerf_scan::java_regex::JavaRegex;

use super::call::{Int, Kind, Text, Texts, Truth};
use super::collections::lists_of;
use super::convert::structs_of;
use super::{Call, Function, kernel};

pub(super) fn all() -> Vec<Function> {
    let mut all = functions! { call;
        "rlike" | "regexp" (text: Text, pattern: Text) -> Truth { !pattern.is_empty() && call.check(regex(call, pattern)?.is_match(text))? }
        "regexp_extract" (text: Text, pattern: Text, group: Int = 1) -> Text { call.check(extract(&*regex(call, pattern)?, text, group))?.unwrap_or(Some(""))? }
        "$find" (text: Text, pattern: Text, group: Int) -> Text { call.check(extract(&*regex(call, pattern)?, text, group))??? }
        "regexp_replace" (text: Text, pattern: Text, new: Text) -> Text { call.check(replace(&*regex(call, pattern)?, text, new))? }
        "split" (text: Text, pattern: Text) -> Texts { call.check(split(&*regex(call, pattern)?, text))?.into_iter().map(Some) }
    };
    all.push(kernel(&["$str_to_map"], text_to_map));
    all
}

fn regex(call: &Call, pattern: &str) -> Option<Rc<JavaRegex>> {
    call.compiled(pattern, JavaRegex::cached)
}

fn no_group(group: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the regex has no group {group}; 0 is the whole match"))
}

fn extract<'a>(regex: &JavaRegex, text: &'a str, group: i32) -> Result<Option<Option<&'a str>>> {
    let known = usize::try_from(group).ok().filter(|group| *group <= regex.groups());
    regex.group(text, known.ok_or_else(|| no_group(group))?)
}

/// In `new`, `$1` is a group, and a backslash makes the next character plain.
fn replace(regex: &JavaRegex, text: &str, new: &str) -> Result<String> {
    let (mut out, mut done) = (String::with_capacity(text.len()), 0);
    regex.each_match(text, |found| {
        out += &text[done..found.start];
        done = found.end;
        let mut template = new.chars().peekable();
        while let Some(next) = template.next() {
            if next != '$' {
                out.extend(if next == '\\' { template.next() } else { Some(next) });
                continue;
            }
            let digit = |next: Option<&char>| Some(next?.to_digit(10)? as usize);
            let mut group = digit(template.next().as_ref()).ok_or_else(|| {
                Error::invalid(
                    r"a $ in the replacement needs a group's number; write '\\$' for a plain one",
                )
            })?;
            while let Some(longer) = digit(template.peek())
                .map(|digit| group * 10 + digit)
                .filter(|longer| *longer <= regex.groups())
            {
                (group, _) = (longer, template.next());
            }
            let groups = regex.groups_at(text, found.start)?.unwrap_or_default();
            out.extend(
                groups.get(group).ok_or_else(|| no_group(group))?.clone().map(|group| &text[group]),
            );
        }
        Ok(())
    })?;
    Ok(out + &text[done..])
}

fn split<'a>(regex: &JavaRegex, text: &'a str) -> Result<Vec<&'a str>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    regex.each_match(text, |found| {
        // In Java an empty match at the very start makes no empty first piece.
        if found.end > 0 {
            pieces.push(&text[start..found.start]);
            start = found.end;
        }
        Ok(())
    })?;
    pieces.push(&text[start..]);
    Ok(pieces)
}

fn text_to_map(call: &Call) -> Result<ArrayRef> {
    let [texts, between_pairs, within_pairs] = [0, 1, 2].map(|place| call.view::<Text>(place));
    let (mut keys, mut values, mut lengths) =
        (StringBuilder::new(), StringBuilder::new(), Vec::new());
    for row in 0..call.rows {
        let Some(text) = texts.get(row) else {
            lengths.push(None);
            continue;
        };
        let outer = JavaRegex::cached(between_pairs.get(row).unwrap_or(","))?;
        let inner = JavaRegex::cached(within_pairs.get(row).unwrap_or(":"))?;
        let mut pairs = split(&outer, text)?;
        while !text.is_empty() && pairs.pop_if(|last| last.is_empty()).is_some() {}
        let (mut entries, mut places) = (Vec::new(), std::collections::HashMap::new());
        for pair in pairs {
            let (key, value) = inner
                .find(pair, 0)?
                .map_or((pair, None), |mark| (&pair[..mark.start], Some(&pair[mark.end..])));
            let place = *places.entry(key).or_insert(entries.len());
            if place == entries.len() {
                entries.push((key, value))
            } else {
                entries[place].1 = value
            }
        }
        lengths.push(Some(entries.len()));
        for (key, value) in entries {
            keys.append_value(key);
            values.append_option(value);
        }
    }
    let entry = ["key", "value"].map(|name| (name.to_owned(), Type::String));
    lists_of(
        structs_of(&entry, vec![Arc::new(keys.finish()), Arc::new(values.finish())], None)?,
        lengths,
    )
}
