use kerf_protocol::namenode::Status;
use kerf_protocol::{Error, Path, Result};
use regex::{Regex, RegexBuilder};

use crate::Client;

/// A pattern for one name. It may hold `*`, `?`, `[a-z]`, `[^a]` and `{a,b}`, and a backslash
/// makes the next character plain. `?` and classes match characters, not bytes.
pub struct Glob(Regex);

impl Glob {
    /// Fails if a bracket or brace is left open.
    pub fn new(pattern: &str, ignore_case: bool) -> Result<Self> {
        let (mut regex, mut characters) = (String::from("(?s)^(?:"), pattern.chars().peekable());
        let (mut in_class, mut braces) = (false, 0);
        while let Some(next) = characters.next() {
            let plain = |character: char| regex::escape(&character.to_string());
            regex += &match (next, in_class) {
                ('\\', _) => plain(characters.next().unwrap_or('\\')),
                ('[', false)
                    if characters.next_if(|first| matches!(first, '^' | '!')).is_some() =>
                {
                    "[^".into()
                }
                ('[', false) | (']' | '-', true) => next.into(),
                ('*', false) => ".*".into(),
                ('?', false) => ".".into(),
                ('{', false) => "(?:".into(),
                (',', false) if braces > 0 => "|".into(),
                ('}', false) if braces > 0 => ")".into(),
                _ => plain(next),
            };
            match (next, in_class) {
                ('[', false) | (']', true) => in_class = !in_class,
                ('{', false) => braces += 1,
                ('}', false) if braces > 0 => braces -= 1,
                _ => {}
            }
        }
        let compiled = RegexBuilder::new(&(regex + ")$")).case_insensitive(ignore_case).build();
        compiled.map(Self).map_err(|_| {
            Error::invalid(format!(
                "`{pattern}' is not a valid pattern; a backslash makes a character plain"
            ))
        })
    }

    /// Whether the whole name fits.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl Client {
    /// What matches `pattern`, by path. Each name in it is a [`Glob`]. No match at all is an error.
    pub async fn glob(&self, pattern: &Path) -> Result<Vec<Status>> {
        let is_pattern = |name: &str| name.contains(['*', '?', '[', '{', '\\']);
        if !pattern.names().any(is_pattern) {
            return Ok(vec![self.status(pattern).await?]);
        }
        let mut matches = vec![self.status(&Path::root()).await?];
        for name in pattern.names() {
            let glob = is_pattern(name).then(|| Glob::new(name, false)).transpose()?;
            for parent in std::mem::take(&mut matches).iter().filter(|found| found.is_directory) {
                match &glob {
                    Some(glob) => {
                        let entries = self.list(&parent.path).await?.into_iter();
                        matches.extend(entries.filter(|entry| glob.matches(entry.path.name())));
                    }
                    None => matches.extend(self.find(&parent.path.child(name)?).await?),
                }
            }
        }
        if matches.is_empty() { Err(Error::no_such_path(pattern)) } else { Ok(matches) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_characters() {
        for (pattern, fits, fails) in [
            ("caf?.log", "café.log", "cafe-log"),
            ("[日月]*", "日志", "志"),
            ("[!0-4]x", "5x", "4x"),
            ("{a,b{1,2},}c", "b2c", "bc"),
            (r"\*,(}", "*,(}", "a,(}"),
        ] {
            let glob = Glob::new(pattern, false).unwrap();
            assert!(glob.matches(fits) && !glob.matches(fails), "{pattern}");
        }
        assert!(["[a", "{a,b", "[z-a]"].iter().all(|pattern| Glob::new(pattern, false).is_err()));
    }
}
