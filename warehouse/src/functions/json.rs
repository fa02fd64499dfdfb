//! Functions that reach into a JSON text. They step over what they do not need.

use jiter::{Jiter, Peek};

use super::Function;
use super::call::{Kind, Text};
use crate::text::{spell_float, spell_json_string};

pub(super) fn all() -> Vec<Function> {
    functions! { _call;
        "get_json_object" (json: Text, path: Text) -> Text { follow(json, path)? }
        "$json_member" (json: Text, key: Text) -> Text { plain(member(json, key)?)? }
    }
}

fn value<'a>(reader: &mut Jiter, peek: Peek, json: &'a str) -> Option<&'a str> {
    let start = reader.current_index();
    reader.known_skip(peek).ok()?;
    json.get(start..reader.current_index())
}

/// Visits each member's value, with what `read_key` makes of its key.
fn members<'a, K>(
    json: &'a str,
    read_key: impl Fn(&str) -> K,
    mut visit: impl FnMut(K, &'a str) -> Option<()>,
) -> Option<()> {
    let mut reader = Jiter::new(json.as_bytes());
    let mut next = reader.next_object().ok()?.map(&read_key);
    while let Some(key) = next {
        let peek = reader.peek().ok()?;
        visit(key, value(&mut reader, peek, json)?)?;
        next = reader.next_key().ok()?.map(&read_key);
    }
    Some(())
}

fn member<'a>(json: &'a str, wanted: &str) -> Option<&'a str> {
    let mut found = None;
    members(
        json,
        |key| key == wanted,
        |is_wanted, value| {
            found = is_wanted.then_some(value).or(found);
            Some(())
        },
    )?;
    found
}

fn items(json: &str) -> Option<Vec<&str>> {
    let (mut reader, mut items) = (Jiter::new(json.as_bytes()), Vec::new());
    let mut next = reader.next_array().ok()?;
    while let Some(peek) = next {
        items.push(value(&mut reader, peek, json)?);
        next = reader.array_step().ok()?;
    }
    Some(items)
}

/// A key applies to each item of an array, and several values make an array again.
fn follow(json: &str, path: &str) -> Option<String> {
    let (mut found, mut is_list, mut rest) =
        (vec![json.trim_start()], false, path.strip_prefix('$')?);
    json.trim_start().starts_with(['{', '[']).then_some(())?;
    while !rest.is_empty() {
        if !is_list && found[0].starts_with('[') {
            (found, is_list) = (items(found[0])?, true);
        }
        if let Some(after) = rest.strip_prefix('.') {
            let key;
            (key, rest) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            if key.is_empty() && rest.starts_with('[') {
                continue;
            }
            let values = found.iter().filter_map(|object| member(object, key));
            found = values
                .flat_map(|value| is_list.then(|| items(value)).flatten().unwrap_or(vec![value]))
                .filter(|value| *value != "null")
                .collect();
        } else {
            let index;
            (index, rest) = rest.strip_prefix('[')?.split_once(']').filter(|_| is_list)?;
            if index != "*" {
                found = vec![*found.get(index.parse::<usize>().ok()?)?];
            }
            is_list = found.len() > 1;
        }
        found.first()?;
    }
    if is_list { plain(&format!("[{}]", found.join(","))) } else { plain(found[0]) }
}

/// A string without its quotes, and any other value as Hive writes it again.
fn plain(json: &str) -> Option<String> {
    let mut out = Vec::new();
    match json {
        "null" => None,
        _ if json.starts_with('"') => {
            Jiter::new(json.as_bytes()).next_str().ok().map(str::to_owned)
        }
        _ => compact(json, &mut out).and_then(|()| String::from_utf8(out).ok()),
    }
}

fn compact(json: &str, out: &mut Vec<u8>) -> Option<()> {
    let close = |out: &mut Vec<u8>, bracket| {
        out.pop_if(|last| *last == b',');
        out.push(bracket);
    };
    match json.bytes().next()? {
        b'{' => {
            out.push(b'{');
            members(json, str::to_owned, |key, value| {
                spell_json_string(&key, out);
                out.push(b':');
                compact(value, out).map(|()| out.push(b','))
            })?;
            close(out, b'}');
        }
        b'[' => {
            out.push(b'[');
            items(json)?
                .into_iter()
                .try_for_each(|item| compact(item, out).map(|()| out.push(b',')))?;
            close(out, b']');
        }
        b'"' => spell_json_string(&plain(json)?, out),
        b'-' | b'0'..=b'9' if json.contains(['.', 'e', 'E']) => {
            spell_float(json.parse::<f64>().ok()?, out)
        }
        _ => out.extend(json.as_bytes()),
    }
    Some(())
}
