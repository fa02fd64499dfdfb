//! The grammar of the statements.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use kerf_protocol::{Error, Result};
use kerf_scan::{ColumnType, Layout};

use super::tokens::{HiveQl, tokenize};
use super::{CreateTable, PartitionSpec, Statement, Target, rewrite};
use crate::catalog::{TableColumn, TableName};
use crate::functions::TYPE_NAMES;

const NAME_BYTES_MAX: usize = 128;

/// `database` is the one that a bare table name means.
pub fn parse(statement: &str, database: &str) -> Result<Statement> {
    let parser = Parser::new(&HiveQl).with_tokens_with_locations(tokenize(statement)?);
    let mut reader = Reader { parser, database };
    let statement = reader.statement()?;
    reader.take(";");
    match reader.parser.peek_token_ref().token {
        Token::EOF => Ok(statement),
        _ => Err(reader.expected("the end of the statement")),
    }
}

pub fn table_name(database: &str, table: &str) -> Result<TableName> {
    Ok(TableName { database: checked_name(database)?, table: checked_name(table)? })
}

fn checked_name(name: &str) -> Result<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain && (1..=NAME_BYTES_MAX).contains(&name.len()) {
        return Ok(name.to_ascii_lowercase());
    }
    Err(Error::invalid(format!(
        "`{name}' is not a valid name: use up to {NAME_BYTES_MAX} letters, digits and underscores"
    )))
}

pub fn column_type(name: &str) -> Result<ColumnType> {
    let known = TYPE_NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    known.map(|(_, kind)| *kind).ok_or_else(|| {
        Error::invalid(format!("the type {name} is not supported; use STRING, BOOLEAN, an integer type, FLOAT or DOUBLE"))
    })
}

struct Reader<'a> {
    parser: Parser<'static>,
    database: &'a str,
}

impl Reader<'_> {
    fn statement(&mut self) -> Result<Statement> {
        Ok(if self.take("create database") || self.take("create schema") {
            let (if_not_exists, name) = (self.take("if not exists"), self.name()?);
            let (comment, location) =
                (self.string_after("comment")?, self.string_after("location")?);
            Statement::CreateDatabase { name, if_not_exists, comment, location }
        } else if self.take("drop database") || self.take("drop schema") {
            let (if_exists, name) = (self.take("if exists"), self.name()?);
            Statement::DropDatabase {
                name,
                if_exists,
                cascade: !self.take("restrict") && self.take("cascade"),
            }
        } else if self.take("use") {
            Statement::Use(self.name()?)
        } else if self.take("create table") {
            self.create_table(false)?
        } else if self.take("create external table") {
            self.create_table(true)?
        } else if self.take("drop table") {
            let (if_exists, name) = (self.take("if exists"), self.table_name()?);
            Statement::DropTable { name, if_exists, purge: self.take("purge") }
        } else if self.take("alter table") {
            self.alter_table()?
        } else if self.take("insert") {
            self.insert()?
        } else if self.take("show databases") || self.take("show schemas") {
            Statement::ShowDatabases
        } else if self.take("show tables") {
            Statement::ShowTables(if self.take("in") {
                self.name()?
            } else {
                checked_name(self.database)?
            })
        } else if self.take("show partitions") {
            Statement::ShowPartitions(self.table_name()?)
        } else if ["select", "with", "("].iter().any(|start| self.sees(start)) {
            Statement::Query(self.query()?)
        } else {
            let start = format!(
                "{} {}",
                self.parser.peek_nth_token_ref(0),
                self.parser.peek_nth_token_ref(1)
            );
            return Err(Error::invalid(format!(
                "kerf has no statement that starts with `{start}'; see docs/sql.md"
            )));
        })
    }

    fn create_table(&mut self, external: bool) -> Result<Statement> {
        let (if_not_exists, name) = (self.take("if not exists"), self.table_name()?);
        let columns = if self.sees("(") { self.list(Self::column)? } else { Vec::new() };
        let comment = self.string_after("comment")?;
        let partitioned_by =
            if self.take("partitioned by") { self.list(Self::column)? } else { Vec::new() };
        let (mut layout, location) = (self.layout()?, self.string_after("location")?);
        let mut properties = BTreeMap::new();
        if self.take("tblproperties") {
            properties.extend(self.list(|reader| {
                Ok((reader.string()?, reader.expect("=").and_then(|()| reader.string())?))
            })?);
        }
        properties.iter().try_for_each(|(key, value)| apply_property(&mut layout, key, value))?;
        let query = if self.take("as") { Some(self.query()?) } else { None };
        let table = CreateTable {
            name,
            if_not_exists,
            external,
            columns,
            comment,
            partitioned_by,
            layout,
            location,
            properties,
            query,
        };
        Ok(Statement::CreateTable(Box::new(table)))
    }

    fn column(&mut self) -> Result<TableColumn> {
        let name = self.name()?;
        let kind = column_type(&self.parser.next_token().to_string())?;
        Ok(TableColumn { name, kind, comment: self.string_after("comment")? })
    }

    fn layout(&mut self) -> Result<Layout> {
        let mut layout = Layout {
            delimiter: 1,
            null_marker: Some(r"\N".to_owned()),
            header_lines: 0,
            skip_blank_lines: false,
        };
        if self.take("row format") {
            self.expect("delimited")?;
            if let Some(text) = self.string_after("fields terminated by")? {
                layout.delimiter = delimiter(&text)?;
            }
            // No column is a collection, so these two change nothing.
            self.string_after("collection items terminated by")?;
            self.string_after("map keys terminated by")?;
            if self
                .string_after("lines terminated by")?
                .is_some_and(|end| end != "\n" && end != "10")
            {
                return Err(Error::invalid(
                    r"LINES TERMINATED BY takes only '\n', which also reads CRLF",
                ));
            }
            layout.null_marker = self.string_after("null defined as")?.or(layout.null_marker);
        }
        if self.take("stored as") {
            self.expect("textfile")?;
        }
        Ok(layout)
    }

    fn alter_table(&mut self) -> Result<Statement> {
        let table = self.table_name()?;
        if self.take("add") {
            let (if_not_exists, mut partitions) = (self.take("if not exists"), Vec::new());
            while partitions.is_empty() || self.sees("partition") {
                partitions.push((self.partition()?, self.string_after("location")?));
            }
            return Ok(Statement::AddPartitions { table, if_not_exists, partitions });
        }
        if !self.take("drop") {
            return Err(self.expected("ADD or DROP"));
        }
        let (if_exists, mut specs) = (self.take("if exists"), vec![self.partition()?]);
        while self.take(",") {
            specs.push(self.partition()?);
        }
        Ok(Statement::DropPartitions { table, if_exists, specs, purge: self.take("purge") })
    }

    fn insert(&mut self) -> Result<Statement> {
        let overwrite = self.take("overwrite");
        let target = if overwrite && self.take("directory") {
            Target::Directory(self.string()?, self.layout()?)
        } else {
            self.expect(if overwrite { "table" } else { "into" })?;
            self.take("table");
            Target::Table(
                self.table_name()?,
                if self.sees("partition") { self.partition()? } else { Vec::new() },
            )
        };
        Ok(Statement::Insert { target, overwrite, query: self.query()? })
    }

    fn partition(&mut self) -> Result<PartitionSpec> {
        self.expect("partition")?;
        self.list(|reader| {
            let column = reader.name()?;
            reader.expect("=")?;
            let sign = if reader.take("-") { "-" } else { "" };
            let value = match &reader.parser.peek_token_ref().token {
                Token::Number(value, _) | Token::SingleQuotedString(value) if !value.is_empty() => {
                    format!("{sign}{value}")
                }
                _ => return Err(reader.expected("a number, or a string that is not empty")),
            };
            reader.parser.advance_token();
            Ok((column, value))
        })
    }

    fn query(&mut self) -> Result<Box<Query>> {
        let mut query = self.parser.parse_query().map_err(|error| match error {
            ParserError::RecursionLimitExceeded => {
                Error::invalid("parentheses and subqueries may nest at most 50 deep")
            }
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                Error::invalid(message)
            }
        })?;
        rewrite::rewrite(&mut query)?;
        Ok(query)
    }

    fn table_name(&mut self) -> Result<TableName> {
        let first = self.name()?;
        if self.take(".") {
            table_name(&first, &self.name()?)
        } else {
            table_name(self.database, &first)
        }
    }

    fn name(&mut self) -> Result<String> {
        let Token::Word(word) = &self.parser.peek_token_ref().token else {
            return Err(self.expected("a name"));
        };
        let name = checked_name(&word.value);
        self.parser.advance_token();
        name
    }

    fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.parser.peek_token().token else {
            return Err(self.expected("a string"));
        };
        self.parser.advance_token();
        Ok(text)
    }

    fn string_after(&mut self, words: &str) -> Result<Option<String>> {
        self.take(words).then(|| self.string()).transpose()
    }

    /// In parentheses, with commas between.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        self.expect(")").map(|()| items)
    }

    fn sees(&self, words: &str) -> bool {
        let is = |(ahead, word): (usize, &str)| {
            self.parser.peek_nth_token_ref(ahead).to_string().eq_ignore_ascii_case(word)
        };
        words.split(' ').enumerate().all(is)
    }

    /// Steps over the words if all of them come next.
    fn take(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        words.split(' ').filter(|_| seen).for_each(|_| self.parser.advance_token());
        seen
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { Err(self.expected(&words.to_uppercase())) }
    }

    fn expected(&self, what: &str) -> Error {
        let found = self.parser.peek_token_ref();
        Error::invalid(format!(
            "Expected: {what}, found: {}{}",
            found.to_string().escape_debug(),
            found.span.start
        ))
    }
}

/// Hive reads a number as the delimiter's code.
fn delimiter(text: &str) -> Result<u8> {
    match text
        .parse::<i8>()
        .map(|code| code as u8)
        .ok()
        .or_else(|| Some(*text.as_bytes().first().filter(|_| text.len() == 1)?))
    {
        Some(byte) if byte != b'\n' && byte != b'\r' => Ok(byte),
        _ => Err(Error::invalid(format!(
            "{text:?} cannot be a delimiter; give one ASCII character, not a line end"
        ))),
    }
}

fn apply_property(layout: &mut Layout, key: &str, value: &str) -> Result<()> {
    match key {
        "skip.header.line.count" => {
            let lines = value.parse().ok().filter(|lines| *lines <= 10_000);
            layout.header_lines = lines
                .ok_or_else(|| Error::invalid(format!("{key} must be a number up to 10000")))?;
        }
        "serialization.null.format" => layout.null_marker = Some(value.to_owned()),
        // Ignoring any of these would change what the table holds, or what dropping it deletes.
        _ if ["skip.", "serialization.", "field.", "escape.", "transactional", "EXTERNAL"]
            .iter()
            .any(|start| key.starts_with(start)) =>
        {
            return Err(Error::invalid(format!("the table property {key} is not supported")));
        }
        _ => {}
    }
    Ok(())
}
