//! Cuts a script into statements.

/// A statement's first line, and its text without comments.
pub type Statement = (usize, String);

/// Returns the statements that end in a semicolon, and what follows the last of them.
pub fn split(script: &str) -> (Vec<Statement>, Option<Statement>) {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script).replace("\r\n", "\n");
    let (mut statements, mut current) = (Vec::new(), None::<Statement>);
    let (mut rest, mut line) = (script.as_str(), 1);
    while let Some(next) = rest.chars().next() {
        let length = match next {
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
            Some((_, text)) => *text += piece,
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
