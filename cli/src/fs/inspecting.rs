//! stat, test and find.

use kerf_client::Glob;
use kerf_protocol::datanode::BLOCK_BYTES_MAX;
use kerf_protocol::namenode::Status;
use kerf_protocol::{ErrorKind, Result};

use super::listing::mode_letters;
use super::{Match, Shell};
use crate::terminal::{emit, emit_line};

impl Shell {
    pub(super) async fn stat(&self) -> Result<()> {
        let (format, operands) = match self.call.operands.split_first() {
            Some((format, rest)) if format.contains('%') && !rest.is_empty() => {
                (format.as_str(), rest)
            }
            _ => ("%y", &self.call.operands[..]),
        };
        for Match { status, .. } in self.matches(operands).await? {
            let (mut line, mut characters) = (String::new(), format.chars());
            while let Some(next) = characters.next() {
                line += &if next == '%' {
                    characters.next().map(|letter| fact(&status, letter)).unwrap_or_default()
                } else {
                    next.into()
                };
            }
            emit_line(line)?;
        }
        Ok(())
    }

    pub(super) async fn test(&self) -> Result<()> {
        self.test_on(self.glob(&self.call.operands[0]).await)
    }

    pub(super) fn test_on(&self, matches: Result<Vec<Status>>) -> Result<()> {
        let [flag] = Vec::from_iter(self.call.flags.keys())[..] else {
            return Err(self.misuse("give one of -d, -e, -f, -r, -s, -w and -z"));
        };
        let matches = match matches {
            Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
            // Scripts read 1 as "no", which must not stand for "cannot tell".
            matches => matches.map_err(|error| self.misuse(error))?,
        };
        let user = self.client.user();
        let holds = |found: &Status| match flag.as_str() {
            "d" => found.is_directory,
            "f" => !found.is_directory,
            "s" => found.bytes > 0,
            "z" => found.bytes == 0,
            "r" | "w" if !user.administers() => {
                found.mode >> if found.owner == user.name { 6 } else { 0 }
                    & if flag == "r" { 4 } else { 2 }
                    != 0
            }
            _ => true,
        };
        self.exit.set(u8::from(matches.is_empty() || !matches.iter().all(holds)));
        Ok(())
    }

    pub(super) async fn find(&self) -> Result<()> {
        let operands = &self.call.operands;
        let (operands, expression) = operands.split_at(
            operands.iter().position(|word| word.starts_with('-')).unwrap_or(operands.len()),
        );
        let (mut words, mut patterns, mut end) =
            (expression.iter().map(String::as_str), Vec::new(), '\n');
        while let Some(word) = words.next() {
            match word {
                "-name" | "-iname" if let Some(glob) = words.next() => {
                    patterns.push(
                        Glob::new(glob, word == "-iname").map_err(|error| self.misuse(error))?,
                    );
                }
                "-print0" => end = '\0',
                "-print" | "-a" | "-and" => {}
                _ => {
                    return Err(self.misuse(format!(
                        "Unexpected argument: {word}; find takes -name, -iname, -print and -print0"
                    )));
                }
            }
        }
        for Match { operand, status } in self.matches(operands).await? {
            let tree = self.tolerate(self.tree(status).await)?.unwrap_or_default();
            let found = tree
                .iter()
                .filter(|found| patterns.iter().all(|pattern| pattern.matches(found.path.name())));
            emit(
                found
                    .map(|found| format!("{}{end}", self.shown(operand, &found.path)))
                    .collect::<String>()
                    .as_bytes(),
            )?;
        }
        Ok(())
    }
}

/// Reads change nothing, so the time of access is that of the last change.
fn fact(status: &Status, letter: char) -> String {
    match letter {
        'a' => format!("{:o}", status.mode),
        'A' => mode_letters(status.mode),
        'b' => status.bytes.to_string(),
        'F' => (if status.is_directory { "directory" } else { "regular file" }).to_owned(),
        'g' => status.group.clone(),
        'n' => status.path.name().to_owned(),
        'o' => (if status.is_directory { 0 } else { BLOCK_BYTES_MAX }).to_string(),
        'r' => status.replication.to_string(),
        'u' => status.owner.clone(),
        'x' | 'y' => chrono::DateTime::from_timestamp_millis(status.modified_ms as i64)
            .unwrap_or_default()
            .format("%F %T")
            .to_string(),
        'X' | 'Y' => status.modified_ms.to_string(),
        other => other.into(),
    }
}
