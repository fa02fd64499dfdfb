//! A cursor over a statement's tokens, and the smallest pieces of the grammar.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use kerf_protocol::{Error, Result};
use kerf_scan::{DECIMAL_DIGITS_MAX, Type};

use super::Properties;
use super::syntax::Location;
use super::tokens::tokenize;
use crate::catalog::{TableName, checked_name};

/// Of expressions, where each AND or + is a level, and of joins and unions.
pub const DEPTH_MAX: usize = 500;
/// Of parentheses, subqueries and types.
const NESTING_MAX: usize = 100;

/// Words that end an expression or a table, and so are no alias without AS.
const CLAUSE_WORDS: [&str; 44] = [
    "and",
    "as",
    "between",
    "case",
    "cluster",
    "cross",
    "distribute",
    "else",
    "end",
    "except",
    "from",
    "full",
    "group",
    "grouping",
    "having",
    "in",
    "inner",
    "insert",
    "intersect",
    "is",
    "join",
    "lateral",
    "left",
    "like",
    "limit",
    "map",
    "minus",
    "natural",
    "not",
    "on",
    "or",
    "order",
    "reduce",
    "right",
    "select",
    "sort",
    "tablesample",
    "then",
    "union",
    "using",
    "when",
    "where",
    "window",
    "with",
];

pub struct Reader<'a> {
    text: &'a str,
    /// Ends in `EOF`.
    tokens: Vec<TokenWithSpan>,
    next: usize,
    nesting: usize,
    /// The one that a bare table name means.
    pub database: &'a str,
    /// All table names so far.
    pub tables: Vec<TableName>,
}

/// Says where in its statement an error lies, unless it says so already.
pub fn at(error: Error, place: Location) -> Error {
    match error.message.contains(" at Line: ") || place.line == 0 {
        true => error,
        false => Error::new(error.kind, format!("{error}{place}")),
    }
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str, database: &'a str) -> Result<Self> {
        Ok(Self {
            text,
            tokens: tokenize(text)?,
            next: 0,
            nesting: 0,
            database,
            tables: Vec::new(),
        })
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)].token
    }

    pub fn advance(&mut self) {
        self.next = (self.next + 1).min(self.tokens.len() - 1);
    }

    pub fn place(&self) -> Location {
        self.tokens[self.next].span.start
    }

    /// Whether no space comes before the next token.
    pub fn touches_previous(&self) -> bool {
        self.next > 0 && self.tokens[self.next - 1].span.end == self.place()
    }

    /// The statement from the next token on.
    pub fn rest(&self) -> &'a str {
        let Location { line, column } = self.place();
        let line_start: usize =
            self.text.split_inclusive('\n').take(line as usize - 1).map(str::len).sum();
        let in_line = self.text[line_start..].chars().take(column as usize - 1);
        &self.text[line_start + in_line.map(char::len_utf8).sum::<usize>()..]
    }

    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| match self.peek(ahead) {
            Token::Word(seen) => seen.quote_style.is_none() && seen.value == word,
            Token::SingleQuotedString(_) | Token::Number(..) | Token::EOF => false,
            _ if word.starts_with(char::is_alphabetic) => false,
            symbol => symbol.to_string() == word,
        })
    }

    /// Steps over the words if all of them come next.
    pub fn take(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        words.split(' ').filter(|_| seen).for_each(|_| self.advance());
        seen
    }

    pub fn take_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.take(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { Err(self.expected(&words.to_uppercase())) }
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.peek(0) {
            Token::EOF => "the end".to_owned(),
            token => token.to_string().chars().take(40).collect(),
        };
        self.fault(format!("Expected: {what}, found: {found}"))
    }

    pub fn fault(&self, message: impl std::fmt::Display) -> Error {
        at(Error::invalid(message), self.place())
    }

    pub fn too_deep(&self) -> Error {
        self.fault(format!("a query may nest at most {DEPTH_MAX} deep; use IN for long lists"))
    }

    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == NESTING_MAX {
            return Err(self
                .fault(format!("parentheses and subqueries may nest at most {NESTING_MAX} deep")));
        }
        self.nesting += 1;
        read(self).inspect(|_| self.nesting -= 1)
    }

    pub fn after<T>(
        &mut self,
        words: &str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(words).then(|| read(self)).transpose()
    }

    /// One or more, with commas between.
    pub fn commas<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn in_parentheses<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inner = self.nested(read)?;
        self.expect(")").map(|()| inner)
    }

    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.in_parentheses(|reader| reader.commas(item))
    }

    pub fn optional_list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.sees("(") { self.list(item) } else { Ok(Vec::new()) }
    }

    pub fn name(&mut self) -> Result<String> {
        let mut name = match (self.peek(0), self.peek(1)) {
            (Token::Word(word), _) => word.value.clone(),
            (Token::Number(digits, false), Token::Word(_)) => digits.clone(),
            _ => return Err(self.expected("a name")),
        };
        let starts_with_digits = matches!(self.peek(0), Token::Number(..));
        self.advance();
        if starts_with_digits {
            name += &self.name()?;
        }
        Ok(name)
    }

    pub fn sees_clause_word(&self) -> bool {
        CLAUSE_WORDS.iter().any(|word| self.sees(word))
    }

    pub fn alias(&mut self) -> Result<Option<String>> {
        let is_named =
            self.take("as") || matches!(self.peek(0), Token::Word(_)) && !self.sees_clause_word();
        is_named.then(|| self.name()).transpose()
    }

    pub fn database_name(&mut self) -> Result<String> {
        checked_name(&self.name()?)
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        let first = self.name()?;
        let name = match self.after(".", Self::name)? {
            Some(table) => TableName::new(&first, &table),
            None => TableName::parse(&first, self.database),
        }?;
        self.tables.push(name.clone());
        Ok(name)
    }

    /// Hive joins strings that stand side by side.
    pub fn string(&mut self) -> Result<String> {
        let mut joined: Option<String> = None;
        while let Token::SingleQuotedString(text) = self.peek(0) {
            joined.get_or_insert_default().push_str(text);
            self.advance();
        }
        joined.ok_or_else(|| self.expected("a string"))
    }

    pub fn string_after(&mut self, words: &str) -> Result<Option<String>> {
        self.after(words, Self::string)
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let number = match self.peek(0) {
            Token::Number(digits, _) => digits.parse().ok(),
            _ => None,
        };
        number.ok_or_else(|| self.expected("a number that fits here")).inspect(|_| self.advance())
    }

    pub fn properties(&mut self) -> Result<Properties> {
        let pairs = self.list(|reader| {
            Ok((reader.string()?, reader.expect("=").and_then(|()| reader.string())?))
        });
        Ok(pairs?.into_iter().collect())
    }

    pub fn kind(&mut self) -> Result<Type> {
        let (place, name) = (self.place(), self.name()?);
        Ok(match name.as_str() {
            "boolean" => Type::Boolean,
            "tinyint" => Type::TinyInt,
            "smallint" => Type::SmallInt,
            "int" | "integer" => Type::Int,
            "bigint" => Type::BigInt,
            "float" => Type::Float,
            "double" => {
                self.take("precision");
                Type::Double
            }
            "string" => Type::String,
            "binary" => Type::Binary,
            "date" => Type::Date,
            "timestamp" => Type::Timestamp,
            "varchar" => {
                Type::Varchar(self.in_parentheses(Self::number::<std::num::NonZeroU16>)?.get())
            }
            "char" => Type::Char(self.in_parentheses(Self::number::<std::num::NonZeroU8>)?.get()),
            "decimal" | "numeric" => match self.optional_list(Self::number)?[..] {
                [] => Type::Decimal(10, 0),
                [digits @ 1..=DECIMAL_DIGITS_MAX] => Type::Decimal(digits, 0),
                [digits @ 1..=DECIMAL_DIGITS_MAX, scale] if scale <= digits => {
                    Type::Decimal(digits, scale)
                }
                _ => {
                    return Err(at(
                        Error::invalid(
                            "a DECIMAL has 1 to 38 digits, of which some may follow the point",
                        ),
                        place,
                    ));
                }
            },
            "array" | "map" | "struct" => {
                self.expect("<")?;
                let kind = self.nested(|reader| reader.parts_of(&name))?;
                self.expect(">").map(|()| kind)?
            }
            _ => {
                return Err(at(
                    Error::invalid(format!(
                        "the type {name} is not supported; docs/sql.md lists those that are"
                    )),
                    place,
                ));
            }
        })
    }

    fn parts_of(&mut self, collection: &str) -> Result<Type> {
        if collection == "struct" {
            return Ok(Type::Struct(self.commas(|reader| {
                let field = (reader.name()?, reader.expect(":").and_then(|()| reader.kind())?);
                reader.string_after("comment").map(|_| field)
            })?));
        }
        match self.kind()? {
            item if collection == "array" => Ok(Type::array(item)),
            key if key.is_nested() => {
                Err(self.fault("a map's key cannot be an array, a map or a struct"))
            }
            key => Ok(Type::map(key, self.expect(",").and_then(|()| self.kind())?)),
        }
    }
}
