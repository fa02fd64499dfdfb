//! Functions of URLs. As Java does, they cut a URL up and normalize nothing.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::Function;
use super::call::{Kind, Text};
use super::digests::{decode, encode};

/// Java knows no others.
const PROTOCOLS: [&str; 6] = ["http", "https", "ftp", "file", "jar", "mailto"];
const ENCODED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_').remove(b' ');

pub(super) fn all() -> Vec<Function> {
    functions! { call;
        "parse_url" (url: Text, name: Text) -> Text { part(url, name)? }
        "parse_url" (url: Text, name: Text, key: Text) -> Text {
            let query = part(url, name).filter(|_| name == "QUERY")?;
            query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?
        }
        "url_decode" (text: Text, charset: Text = "UTF-8") -> Text {
            call.check(decode(&Vec::from_iter(percent_decode_str(&text.replace('+', " "))), charset))?
        }
        "url_encode" (text: Text, charset: Text = "UTF-8") -> Text { percent_encode(&call.check(encode(text, charset))?, ENCODED).to_string().replace(' ', "+") }
    }
}

fn part<'a>(url: &'a str, name: &str) -> Option<&'a str> {
    let (protocol, rest) = url.trim_matches(|c| c <= ' ').split_once(':')?;
    let protocol = PROTOCOLS.iter().find(|known| known.eq_ignore_ascii_case(protocol))?;
    let cut = |text: &'a str, mark| {
        text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
    };
    let (rest, fragment) = cut(rest, '#');
    let (authority, file) = match rest.strip_prefix("//") {
        Some(rest) => Some(rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
            .map(|(authority, file)| (Some(authority), file))?,
        None => (None, rest),
    };
    let (user, address) = authority
        .and_then(|authority| authority.split_once('@'))
        .map_or((None, authority.unwrap_or("")), |(user, rest)| (Some(user), rest));
    let host_end = if address.starts_with('[') {
        address.find(']')? + 1
    } else {
        address.find(':').unwrap_or(address.len())
    };
    let (host, port) = address.split_at(host_end);
    (port.len() <= 1 || port.strip_prefix(':')?.parse::<i32>().is_ok_and(|port| port >= -1))
        .then_some(())?;
    match name {
        "PROTOCOL" => Some(protocol),
        "HOST" => Some(host),
        "PATH" => Some(cut(file, '?').0),
        "QUERY" => cut(file, '?').1,
        "REF" => fragment,
        "FILE" => Some(file),
        "AUTHORITY" => authority,
        "USERINFO" => user,
        _ => None,
    }
}
