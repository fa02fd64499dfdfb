//! Regexes in Java's syntax, which is what Hive's and Hadoop's users write.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use kerf_protocol::{Error, Result};

use crate::literals::Literals;

const CACHED_MAX: usize = 64;
/// Java's POSIX classes, which are ASCII only.
const POSIX_CLASSES: [&str; 13] = [
    "Alnum", "Alpha", "ASCII", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct",
    "Space", "Upper", "XDigit",
];

pub enum JavaRegex {
    /// Runs in linear time.
    Plain(regex::Regex, RefCell<regex::CaptureLocations>),
    /// Has lookaround, backreferences or possessive repeats, and gives up after a million steps back.
    Backtracking(fancy_regex::Regex),
}

impl JavaRegex {
    pub fn cached(pattern: &str) -> Result<Rc<Self>> {
        thread_local!(static CACHE: RefCell<HashMap<String, Rc<JavaRegex>>> = RefCell::default());
        CACHE.with_borrow_mut(|cache| {
            if let Some(regex) = cache.get(pattern) {
                return Ok(regex.clone());
            }
            if cache.len() >= CACHED_MAX {
                cache.clear();
            }
            let regex = Rc::new(Self::new(pattern)?);
            cache.insert(pattern.to_owned(), regex.clone());
            Ok(regex)
        })
    }

    fn new(pattern: &str) -> Result<Self> {
        let (translated, possessive) = translate(pattern);
        Self::compile(pattern, translated, possessive)
    }

    /// One that matches only all of a text.
    pub fn whole(pattern: &str) -> Result<Self> {
        Self::new(pattern)?;
        let (translated, possessive) = translate(pattern);
        Self::compile(pattern, format!(r"\A(?:{translated})\z"), possessive)
    }

    fn compile(pattern: &str, translated: String, possessive: bool) -> Result<Self> {
        if !possessive && let Ok(regex) = regex::Regex::new(&translated) {
            let groups = RefCell::new(regex.capture_locations());
            return Ok(Self::Plain(regex, groups));
        }
        fancy_regex::Regex::new(&translated).map(Self::Backtracking).map_err(|error| {
            let cause = match error {
                fancy_regex::Error::ParseError(_, cause) => cause.to_string(),
                other => other.to_string(),
            };
            let cause = cause.lines().last().unwrap_or_default().to_owned();
            Error::invalid(format!(
                "`{pattern}' is not a valid regex ({cause}); a backslash makes a character plain"
            ))
        })
    }

    /// Not counting the whole match, which is group 0.
    pub fn groups(&self) -> usize {
        match self {
            Self::Plain(regex, _) => regex.captures_len() - 1,
            Self::Backtracking(regex) => regex.captures_len() - 1,
        }
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        match self {
            Self::Plain(regex, _) => Ok(regex.is_match(text)),
            Self::Backtracking(regex) => regex.is_match(text).map_err(gave_up),
        }
    }

    /// The first match at or after `from`.
    pub fn find(&self, text: &str, from: usize) -> Result<Option<Range<usize>>> {
        match self {
            Self::Plain(regex, _) => Ok(regex.find_at(text, from).map(|found| found.range())),
            Self::Backtracking(regex) => {
                Ok(regex.find_from_pos(text, from).map_err(gave_up)?.map(|found| found.range()))
            }
        }
    }

    /// All groups of the first match at or after `from`.
    pub fn groups_at(&self, text: &str, from: usize) -> Result<Option<Vec<Option<Range<usize>>>>> {
        Ok(match self {
            Self::Plain(regex, _) => regex
                .captures_at(text, from)
                .map(|groups| groups.iter().map(|group| Some(group?.range())).collect()),
            Self::Backtracking(regex) => {
                let groups = regex.captures_from_pos(text, from).map_err(gave_up)?;
                groups.map(|groups| groups.iter().map(|group| Some(group?.range())).collect())
            }
        })
    }

    /// Visits the matches that Java finds, one after another.
    pub fn each_match(
        &self,
        text: &str,
        mut visit: impl FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut from = 0;
        while from <= text.len()
            && let Some(found) = self.find(text, from)?
        {
            let step = text[found.end..].chars().next().map_or(1, char::len_utf8);
            from = found.end + if found.is_empty() { step } else { 0 };
            visit(found)?;
        }
        Ok(())
    }

    /// A group of the first match. The inner `None` is for a group that took no part in it.
    pub fn group<'a>(&self, text: &'a str, group: usize) -> Result<Option<Option<&'a str>>> {
        Ok(match self {
            _ if group == 0 => self.find(text, 0)?.map(|found| Some(&text[found])),
            Self::Plain(regex, groups) => {
                let groups = &mut *groups.borrow_mut();
                regex
                    .captures_read(groups, text)
                    .map(|_| groups.get(group).map(|(start, end)| &text[start..end]))
            }
            Self::Backtracking(regex) => regex
                .captures(text)
                .map_err(gave_up)?
                .map(|groups| groups.get(group).map(|found| found.as_str())),
        })
    }
}

fn gave_up(_: fancy_regex::Error) -> Error {
    Error::invalid("the regex backtracks too much; write it without nested repeats or lookaround")
}

pub fn required_literals(pattern: &str) -> Option<Literals> {
    Literals::of_regex(&translate(pattern).0)
}

/// Rewrites what Rust's syntax would read differently. Also says if a repeat is possessive.
pub(crate) fn translate(pattern: &str) -> (String, bool) {
    let (mut out, mut rest) = (String::new(), pattern);
    let (mut class_depth, mut possessive) = (0u32, false);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match next {
            '\\' => rest = translate_escape(rest, &mut out),
            ']' if class_depth == 1
                && (out.ends_with('[') || out.ends_with("[^"))
                && !out.ends_with(r"\[") =>
            {
                out.push_str(r"\]")
            }
            '~' => out.push_str(r"\~"),
            '-' if class_depth > 0 && out.ends_with('-') => out.push_str(r"\-"),
            '.' if class_depth == 0 && !pattern.contains("(?s") => {
                out.push_str(r"[^\n\r\x{85}\x{2028}\x{2029}]")
            }
            _ => {
                match next {
                    '[' => class_depth += 1,
                    ']' => class_depth = class_depth.saturating_sub(1),
                    '*' | '+' | '?' | '}' if class_depth == 0 => {
                        possessive |= rest.starts_with('+')
                    }
                    _ => {}
                }
                out.push(next);
            }
        }
    }
    (out, possessive)
}

/// `rest` follows a backslash. Returns what follows the escape.
fn translate_escape<'a>(rest: &'a str, out: &mut String) -> &'a str {
    let Some(letter) = rest.chars().next() else {
        out.push('\\');
        return rest;
    };
    let after = &rest[letter.len_utf8()..];
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    let posix = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
    let (text, after) = match letter {
        'd' | 'D' => (format!("[{negation}0-9]"), after),
        'w' | 'W' => (format!("[{negation}0-9A-Za-z_]"), after),
        's' | 'S' => (format!("[[:{negation}space:]]"), after),
        'h' | 'H' => (format!(r"[{negation}\t\p{{Zs}}]"), after),
        'p' | 'P'
            if let Some((name, after)) = posix.filter(|(name, _)| POSIX_CLASSES.contains(name)) =>
        {
            (format!("[[:{negation}{}:]]", name.to_ascii_lowercase()), after)
        }
        'Q' => {
            let (plain, after) = after.split_once(r"\E").unwrap_or((after, ""));
            (regex::escape(plain), after)
        }
        '0' => {
            let digits =
                after.bytes().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
            let code = u32::from_str_radix(&after[..digits], 8).unwrap_or_default();
            (format!(r"\x{{{code:x}}}"), &after[digits..])
        }
        _ if letter.is_ascii_alphanumeric() => (format!(r"\{letter}"), after),
        _ => (regex::escape(&letter.to_string()), after),
    };
    out.push_str(&text);
    after
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_java() {
        for (pattern, text, want) in [
            (r"\d+", "٣12", Some("12")),
            (r"[\w-]+", "é a-b", Some("a-b")),
            (r"[^\s]+", " a\u{a0}b ", Some("a\u{a0}b")),
            (r"\<b\>", "a<b>", Some("<b>")),
            (r"\Q?id=\E\d", "/i?id=7", Some("?id=7")),
            (r"\p{Alpha}+", "éab", Some("ab")),
            (r"a\001b", "a\u{1}b", Some("a\u{1}b")),
            (r"(?<=id=)\d+(?!\d*x)", "id=1x id=22", Some("22")),
            (r"a++a", "aaa", None),
            (r"[.]a.", "xab .ab", Some(".ab")),
        ] {
            assert_eq!(
                JavaRegex::new(pattern).unwrap().group(text, 0).unwrap().flatten(),
                want,
                "{pattern}"
            );
        }
    }

    #[test]
    fn a_bad_pattern_gets_one_line() {
        for pattern in ["(", "[a", "*", "a\\", r"\p{Nothing}", "a{2,1}"] {
            let message = JavaRegex::new(pattern).err().expect(pattern).message;
            assert!(
                message.contains("is not a valid regex") && !message.contains('\n'),
                "{message}"
            );
        }
    }
}
