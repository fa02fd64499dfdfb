//! Cuts a script into statements, and finds the place of an error in one.

use kerf_protocol::Error;

const EXCERPT_CHARS: usize = 30;

/// A statement's first line, and its text without comments.
pub type Statement = (usize, String);

/// Returns the statements that end in a semicolon, and what follows the last of them.
pub fn split(script: &str) -> (Vec<Statement>, Option<Statement>) {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script).replace("\r\n", "\n");
    let (mut statements, mut current) = (Vec::new(), None::<Statement>);
    let (mut rest, mut line) = (script.as_str(), 1);
    while let Some(next) = rest.chars().next() {
        // A shell's words have globs and long flags.
        let is_shell = current.as_ref().is_some_and(|(_, text)| {
            text.starts_with('!')
                || text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("dfs "))
        });
        let length = match next {
            '\\' if rest.starts_with(r"\;") => 2,
            '-' | '/' if is_shell => 1,
            '\'' | '"' | '`' => quoted_length(rest, next),
            '-' if rest.starts_with("--") => rest.find('\n').unwrap_or(rest.len()),
            '/' if rest.starts_with("/*") => rest[2..].find("*/").map_or(rest.len(), |end| end + 4),
            _ => next.len_utf8(),
        };
        let (piece, after) = rest.split_at(length);
        let is_comment = piece.starts_with("--")
            || piece.len() >= 4 && piece.starts_with("/*") && piece.ends_with("*/");
        let line_ends = piece.matches('\n').count();
        match &mut current {
            _ if next == ';' => statements.extend(current.take()),
            // Its line ends stay, so that an error's line number still fits.
            Some((_, text)) if is_comment => *text += &format!(" {}", "\n".repeat(line_ends)),
            Some((_, text)) => *text += if piece == r"\;" { ";" } else { piece },
            None if is_comment || next.is_whitespace() => {}
            None => current = Some((line, piece.to_owned())),
        }
        (rest, line) = (after, line + line_ends);
    }
    statements
        .iter_mut()
        .chain(&mut current)
        .for_each(|(_, text)| text.truncate(text.trim_end().len()));
    (statements, current)
}

/// Puts the statement's own words in the place of an error's line and column, and returns that line, counting from 0.
pub fn point_at(error: Error, statement: &str) -> (Error, usize) {
    let placed = || {
        let (message, place) = error.message.rsplit_once(" at Line: ")?;
        let (line, column) = place.split_once(", Column: ")?;
        let (line, column) =
            (line.parse::<usize>().ok()?.checked_sub(1)?, column.parse::<usize>().ok()?);
        let excerpt: String = statement
            .lines()
            .nth(line)?
            .chars()
            .skip(column.checked_sub(1)?)
            .take(EXCERPT_CHARS)
            .collect();
        let near = if excerpt.is_empty() {
            String::new()
        } else {
            format!(", near `{}'", excerpt.trim_end())
        };
        Some((Error::new(error.kind, format!("{message} (at column {column}{near})")), line))
    };
    placed().unwrap_or((error, 0))
}

/// All of `text` if the quote is never closed.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, next)) = characters.next() {
        if next == quote {
            return at + 1;
        } else if next == '\\' && quote != '`' {
            characters.next();
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_count_only_outside_strings_and_comments() {
        let script = "\u{feff}-- it's a report; daily\r\nUSE a;;\r\nSELECT 'a;\\'--', `b;` /* c;\r\n*/ -- d;\r\nFROM t; SELECT 2\n-- end";
        let (statements, last) = split(script);
        assert_eq!(
            statements,
            [(2, "USE a".to_owned()), (3, "SELECT 'a;\\'--', `b;`  \n  \nFROM t".to_owned())]
        );
        assert_eq!(last, Some((5, "SELECT 2".to_owned())));
        assert_eq!(split("SELECT 'open;"), (vec![], Some((1, "SELECT 'open;".to_owned()))));
    }
}
