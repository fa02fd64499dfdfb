//! Hive's words and strings.

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};
use kerf_protocol::{Error, Result};

const STATEMENT_BYTES_MAX: usize = 4 << 20;
/// Bounds the depth of a syntax tree before it is built. Constants and commas add none.
const WORDS_MAX: usize = 100_000;

#[derive(Debug)]
struct HiveQl;

impl Dialect for HiveQl {
    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`'
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }
}

/// Without spaces, with words in lower case, and with `EOF` last.
pub fn tokenize(statement: &str) -> Result<Vec<TokenWithSpan>> {
    if statement.len() > STATEMENT_BYTES_MAX {
        return Err(Error::invalid(
            "a statement may have at most 4 MiB; put long lists in a table",
        ));
    }
    let tokens = Tokenizer::new(&HiveQl, statement).with_unescape(false).tokenize_with_location();
    let (mut kept, mut words, mut end) = (Vec::new(), 0, Location::new(1, 1));
    for TokenWithSpan { token, span } in tokens.map_err(Error::invalid)? {
        let token = match token {
            Token::Whitespace(_) => continue,
            Token::SingleQuotedString(raw) => Token::SingleQuotedString(unescape(&raw, '\'')),
            Token::DoubleQuotedString(raw) => Token::SingleQuotedString(unescape(&raw, '"')),
            Token::Word(word) => {
                Token::make_word(&word.value.to_lowercase().replace("``", "`"), word.quote_style)
            }
            // Two types end here; Hive has no such operator.
            Token::ShiftRight => {
                kept.push(TokenWithSpan::new(Token::Gt, span));
                Token::Gt
            }
            other => other,
        };
        let is_free = matches!(
            token,
            Token::SingleQuotedString(_)
                | Token::Number(..)
                | Token::Comma
                | Token::LParen
                | Token::RParen
        );
        (words, end) = (words + usize::from(!is_free), span.end);
        kept.push(TokenWithSpan::new(token, span));
    }
    kept.push(TokenWithSpan::new(Token::EOF, Span::new(end, end)));
    if words > WORDS_MAX {
        return Err(Error::invalid(format!(
            "a statement may have at most {WORDS_MAX} words and operators"
        )));
    }
    Ok(kept)
}

fn unescape(raw: &str, quote: char) -> String {
    let (mut units, mut rest) = (Vec::<u16>::new(), raw);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        let code = |from, digits: usize, radix| {
            let digits = rest.get(from..from + digits).filter(|digits| !digits.starts_with('+'));
            u16::from_str_radix(digits?, radix).ok()
        };
        match (next, rest.chars().next()) {
            // Two quotes end one string and start another, and Hive joins the two.
            _ if next == quote => {}
            ('\\', Some('u')) if let Some(unit) = code(1, 4, 16) => {
                units.push(unit);
                rest = &rest[5..];
            }
            ('\\', Some('0' | '1')) if let Some(unit) = code(0, 3, 8) => {
                units.push(unit);
                rest = &rest[3..];
            }
            // These keep their backslash, for LIKE.
            ('\\', Some('%' | '_')) => units.push(b'\\'.into()),
            ('\\', Some(escaped)) => {
                rest = &rest[escaped.len_utf8()..];
                let meaning =
                    "0bnrtZ".find(escaped).map_or(escaped, |at| b"\0\x08\n\r\t\x1a"[at].into());
                units.extend(&*meaning.encode_utf16(&mut [0; 2]));
            }
            _ => units.extend(&*next.encode_utf16(&mut [0; 2])),
        }
    }
    String::from_utf16_lossy(&units)
}

/// With a backslash before control characters and the `special` ones.
pub fn escaped(text: &str, special: &str) -> String {
    let spell = |c: char| match c {
        '\t' | '\n' | '\r' => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ if special.contains(c) => format!("\\{c}"),
        _ => c.to_string(),
    };
    text.chars().map(spell).collect()
}

/// A string constant.
pub fn string(text: &str) -> String {
    format!("'{}'", escaped(text, "'\\;"))
}

/// A name, whatever it holds.
pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_are_unescaped_as_hive_does() {
        for (literal, want) in [
            (r"'\t\001\u00e9\0'", "\t\u{1}é\0"),
            (r"'\\?id=(\\d+)'", r"\?id=(\d+)"),
            (r"'\d\.'", "d."),
            (r"'100\%'", r"100\%"),
            (r#""it\'s \"so\"""#, "it's \"so\""),
            ("'a''b'", "ab"),
            (r"'\ud83d\ude00手'", "😀手"),
        ] {
            assert_eq!(
                tokenize(literal).unwrap()[0].token,
                Token::SingleQuotedString(want.into()),
                "{literal}"
            );
        }
    }
}
