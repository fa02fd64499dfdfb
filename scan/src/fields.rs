//! Cuts a line into its fields, where finding single delimiters is not enough.

use std::ops::Range;

use jiter::{Jiter, Peek};
use kerf_protocol::{Error, Result};

use crate::columns::Span;
use crate::line_regex::LineRegex;
use crate::{Csv, Delimited, Syntax};

pub(crate) enum Cutter {
    Delimited(Delimited),
    Csv(Csv),
    Regex(Box<LineRegex>),
    Json,
}

/// The fields that a scan uses.
pub(crate) struct Fields {
    pub places: Vec<usize>,
    pub names: Vec<String>,
    /// For each of them, a span a line.
    pub spans: Vec<Vec<Span>>,
    /// What the spans of CSV point into.
    pub unquoted: Vec<u8>,
    /// All fields of one line.
    pub line: Vec<Span>,
}

impl Cutter {
    /// `None` where the vector search for one delimiter does it all.
    pub fn of(syntax: &Syntax) -> Result<Option<Self>> {
        Ok(match syntax {
            Syntax::Plain { .. } => None,
            Syntax::Delimited(delimited @ Delimited { field, escape, rest_field, .. }) => {
                let is_simple = field.len() == 1 && escape.is_none() && rest_field.is_none();
                (!is_simple).then(|| Self::Delimited(delimited.clone()))
            }
            Syntax::Csv(csv) => Some(Self::Csv(*csv)),
            Syntax::Regex(pattern) => Some(Self::Regex(Box::new(LineRegex::new(pattern)?))),
            Syntax::Json => Some(Self::Json),
        })
    }

    /// Adds a span for each field. Returns false, and adds NULLs, for a line of another form.
    pub fn cut(&mut self, text: &[u8], line: Range<usize>, fields: &mut Fields) -> Result<bool> {
        let Fields { places, names, spans, unquoted, line: all } = fields;
        all.clear();
        let (fits, absent) = match self {
            Self::Json => {
                let fits = json_fields(text, line, names, spans).is_some();
                for last in spans.iter_mut().filter(|_| !fits).filter_map(|field| field.last_mut())
                {
                    *last = Span::Null;
                }
                return Ok(fits);
            }
            Self::Regex(regex) => (regex.groups(text, line, all)?, Span::Null),
            Self::Csv(csv) => {
                csv_fields(*csv, &text[line], unquoted, all).map(|()| (true, Span::Missing))?
            }
            Self::Delimited(Delimited { field, escape, rest_field, .. }) => {
                let needed = places.iter().max().map_or(0, |last| last + 1);
                let cells = split(text, line.clone(), field, *escape).take(needed).enumerate();
                all.extend(cells.map(|(place, cell)| {
                    Span::At(if Some(place) == *rest_field { cell.start..line.end } else { cell })
                }));
                (true, Span::Missing)
            }
        };
        for (place, field) in places.iter().zip(spans) {
            field.push(all.get(*place).unwrap_or(&absent).clone());
        }
        Ok(fits)
    }
}

/// The pieces between the separators that no escape precedes.
pub(crate) fn split<'a>(
    text: &'a [u8],
    whole: Range<usize>,
    separator: &'a [u8],
    escape: Option<u8>,
) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut next = Some(whole.start);
    std::iter::from_fn(move || {
        let start = next.take()?;
        let (first, mut from) = (*separator.first()?, start);
        while let Some(at) = text
            .get(from..whole.end)
            .and_then(|rest| memchr::memchr2(first, escape.unwrap_or(first), rest))
        {
            let at = from + at;
            if text[at..whole.end].starts_with(separator) {
                next = Some(at + separator.len());
                return Some(start..at);
            }
            from = at + 1 + usize::from(Some(text[at]) == escape);
        }
        Some(start..whole.end)
    })
}

fn csv_fields(csv: Csv, line: &[u8], out: &mut Vec<u8>, fields: &mut Vec<Span>) -> Result<()> {
    let Csv { separator, quote, escape } = csv;
    let (mut rest, mut start, mut is_quoted) = (line, out.len(), false);
    while let Some(at) = memchr::memchr3(separator, quote, escape, rest) {
        out.extend_from_slice(&rest[..at]);
        let (mark, next) = (rest[at], rest.get(at + 1).copied());
        rest = &rest[at + 1..];
        if mark == separator && !is_quoted {
            fields.push(Span::At(start..out.len()));
            start = out.len();
        } else if mark == quote && !is_quoted && out[start..].trim_ascii().is_empty() {
            out.truncate(start);
            is_quoted = true;
        } else if mark != separator
            && (mark != quote || is_quoted)
            && [Some(quote), Some(mark)].contains(&next)
        {
            out.extend(next);
            rest = &rest[1..];
        } else if mark == quote && is_quoted {
            is_quoted = false;
        } else {
            out.push(mark);
        }
    }
    out.extend_from_slice(rest);
    fields.push(Span::At(start..out.len()));
    match is_quoted {
        true => Err(Error::invalid(
            "a quote is not closed; a CSV value cannot hold a line end, and a backslash before a quote escapes it unless escapeChar is another",
        )),
        false => Ok(()),
    }
}

/// Steps over the value that `peek` starts. `base` is where the reader's text starts.
fn json_value(reader: &mut Jiter, peek: Peek, base: usize) -> Option<Span> {
    let start = base + reader.current_index();
    reader.known_skip(peek).ok()?;
    Some(if peek == Peek::Null {
        Span::Null
    } else {
        Span::At(start..base + reader.current_index())
    })
}

/// Adds a span for each name, even where it returns `None` since the text is no object.
pub(crate) fn json_fields(
    text: &[u8],
    object: Range<usize>,
    names: &[String],
    spans: &mut [Vec<Span>],
) -> Option<()> {
    spans.iter_mut().for_each(|field| field.push(Span::Null));
    let mut rest = text[object.clone()].trim_ascii_start().strip_prefix(b"{")?.trim_ascii_start();
    let mut is_last = rest.starts_with(b"}");
    while !is_last {
        let key = rest.split_off(..json_length(rest).filter(|_| rest.starts_with(b"\""))?)?;
        let place = match key.contains(&b'\\') {
            true => Jiter::new(key)
                .next_str()
                .ok()
                .map(|key| names.iter().position(|name| key.eq_ignore_ascii_case(name)))?,
            false => names
                .iter()
                .position(|name| key[1..key.len() - 1].eq_ignore_ascii_case(name.as_bytes())),
        };
        rest = rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
        let start = object.end - rest.len();
        let value = rest.split_off(..json_length(rest)?)?;
        if let Some(place) = place {
            *spans[place].last_mut()? =
                if value == b"null" { Span::Null } else { Span::At(start..start + value.len()) };
        }
        rest = rest.trim_ascii_start();
        is_last = !rest.starts_with(b",");
        rest = rest[usize::from(!is_last)..].trim_ascii_start();
    }
    (rest.trim_ascii_end() == b"}").then_some(())
}

/// Of the value that the text starts with. Strings are most of a log, and a search steps over them
/// twice as fast as the library does.
#[inline(always)]
fn json_length(text: &[u8]) -> Option<usize> {
    match text.first()? {
        b'"' => {
            let mut at = 1;
            loop {
                at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
                if text[at] == b'"' {
                    return Some(at + 1);
                }
                at += 2;
            }
        }
        b'{' | b'[' => {
            let mut reader = Jiter::new(text);
            reader.next_skip().ok().map(|()| reader.current_index())
        }
        _ => text
            .iter()
            .position(|byte| matches!(byte, b',' | b'}' | b' ' | b'\t'))
            .filter(|length| *length > 0),
    }
}

/// Adds the items of an array to one list, or the keys and values of an object to two.
pub(crate) fn json_items(text: &[u8], whole: Range<usize>, spans: &mut [Vec<Span>]) -> Option<()> {
    let mut reader = Jiter::new(&text[whole.clone()]);
    let [keys, values] = spans else {
        let mut next = reader.next_array().ok()?;
        while let Some(peek) = next {
            spans[0].push(json_value(&mut reader, peek, whole.start)?);
            next = reader.array_step().ok()?;
        }
        return Some(());
    };
    let (mut from, mut has_key) = (whole.start, reader.next_object().ok()?.is_some());
    while has_key {
        let before_value = &text[from..whole.start + reader.current_index()];
        let (open, close) =
            (memchr::memchr(b'"', before_value)?, memchr::memrchr(b'"', before_value)?);
        keys.push(Span::At(from + open..from + close + 1));
        let peek = reader.peek().ok()?;
        values.push(json_value(&mut reader, peek, whole.start)?);
        from = whole.start + reader.current_index();
        has_key = reader.next_key().ok()?.is_some();
    }
    Some(())
}
