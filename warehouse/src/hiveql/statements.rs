//! The grammar of the statements that read and write rows, and the choice among all of them.

use datafusion::sql::sqlparser::tokenizer::Token;
use kerf_protocol::{Error, Result};

use super::reader::Reader;
use super::syntax::Query;
use super::{Insert, PartitionSpec, PartitionTerm, Show, Statement, Target};
use crate::catalog::{TableName, checked_name};
use crate::storage::Storage;

const NO_JAVA: &str =
    "kerf runs no Java functions; use its own (SHOW FUNCTIONS), or TRANSFORM ... USING a program";
const NO_CHANGES: &str = "rows are not changed in place; use INSERT OVERWRITE with a query";
const NO_GRANTS: &str = "a table has the rights of its files; use `kerf fs -chmod`";
const NO_ARCHIVES: &str =
    "copy the table's directory with `kerf fs -cp`, and run what SHOW CREATE TABLE prints";
const NO_LOCKS: &str = "each statement is atomic and reads a snapshot, so leave it out";
const REFUSED: [(&str, &str); 17] = [
    ("create function", NO_JAVA),
    ("create temporary function", NO_JAVA),
    ("add jar", NO_JAVA),
    ("add jars", NO_JAVA),
    ("create temporary macro", "put its expression in the query, or in a variable"),
    ("update", NO_CHANGES),
    ("delete", NO_CHANGES),
    ("merge", NO_CHANGES),
    ("grant", NO_GRANTS),
    ("revoke", NO_GRANTS),
    ("create role", NO_GRANTS),
    ("create index", "use partitions, or ORC or Parquet"),
    ("create materialized view", "use CREATE TABLE ... AS SELECT"),
    ("export", NO_ARCHIVES),
    ("import", NO_ARCHIVES),
    ("lock", NO_LOCKS),
    ("unlock", NO_LOCKS),
];

pub struct Parsed<T> {
    pub tree: T,
    /// The names that it uses for tables. Some may be of its own WITH clauses.
    pub tables: Vec<TableName>,
}

/// `database` is the one that a bare table name means.
pub fn parse(statement: &str, database: &str) -> Result<Parsed<Statement>> {
    Reader::new(statement, database)?.whole(Reader::statement)
}

pub fn parse_query(query: &str, database: &str) -> Result<Parsed<Query>> {
    Reader::new(query, database)?.whole(Reader::query)
}

impl Reader<'_> {
    fn whole<T>(mut self, read: fn(&mut Self) -> Result<T>) -> Result<Parsed<T>> {
        let tree = read(&mut self)?;
        self.take(";");
        match self.peek(0) {
            Token::EOF => Ok(Parsed { tree, tables: self.tables }),
            _ => Err(self.expected("the end of the statement")),
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        if let Some((words, remedy)) = REFUSED.iter().find(|(words, _)| self.sees(words)) {
            return Err(Error::invalid(format!(
                "{} is not supported: {remedy}",
                words.to_uppercase()
            )));
        }
        Ok(if ["select", "with", "from", "insert", "("].iter().any(|start| self.sees(start)) {
            self.query_or_inserts()?
        } else if self.take("explain") {
            self.take_any(&["extended", "formatted", "logical"]);
            Statement::Explain(self.nested(Self::statement)?.into())
        } else if self.take("load data") {
            let (is_local, (), source) =
                (self.take("local"), self.expect("inpath")?, self.string()?);
            let (overwrite, (), table) =
                (self.take("overwrite"), self.expect("into table")?, self.table_name()?);
            Statement::Load { source, is_local, overwrite, table, partition: self.partition()? }
        } else if self.take("use") {
            Statement::Use(self.database_name()?)
        } else if self.take("show") {
            Statement::Show(self.show()?)
        } else if self.take_any(&["describe", "desc"]).is_some() {
            Statement::Show(self.describe()?)
        } else if self.take("end session") {
            Statement::EndSession
        } else {
            let start = format!("{} {}", self.peek(0), self.peek(1));
            let unknown = || {
                Error::invalid(format!(
                    "kerf has no statement that starts with `{start}'; see docs/sql.md"
                ))
            };
            self.definition()?.ok_or_else(unknown)?
        })
    }

    fn query_or_inserts(&mut self) -> Result<Statement> {
        let (with, from) = (self.with()?, self.after("from", Self::source)?);
        if !self.sees("insert") {
            return Ok(Statement::Query(self.query_after(with, from)?.into()));
        }
        let mut inserts = Vec::new();
        while (inserts.is_empty() || from.is_some()) && self.take("insert") {
            let overwrite = self.take("overwrite");
            let target = self.target(overwrite)?;
            let with = [with.clone(), self.with()?].concat();
            inserts.push(Insert {
                target,
                overwrite,
                query: self.query_after(with, from.clone())?,
            });
        }
        Ok(Statement::Insert(inserts))
    }

    fn target(&mut self, overwrite: bool) -> Result<Target> {
        if overwrite && let Some(words) = self.take_any(&["directory", "local directory"]) {
            let path = self.string()?;
            return Ok(Target::Directory {
                path,
                is_local: words != "directory",
                storage: Storage::default().changed(self.storage()?),
            });
        }
        self.expect(if overwrite { "table" } else { "into" })?;
        self.take("table");
        let (name, partition, if_not_exists) =
            (self.table_name()?, self.partition()?, self.take("if not exists"));
        let names_columns = !["( select", "( (", "( with"].iter().any(|start| self.sees(start));
        let columns = if names_columns { self.optional_list(Self::name)? } else { Vec::new() };
        Ok(Target::Table { name, partition, if_not_exists, columns })
    }

    /// Empty if no PARTITION comes next.
    pub fn partition(&mut self) -> Result<PartitionSpec> {
        let term = |reader: &mut Self| {
            let column = reader.name()?;
            let Some(operator) = reader.take_any(&["=", "==", "<>", "<=", "<", ">=", ">"]) else {
                return Ok(PartitionTerm { column, test: None });
            };
            reader.take_any(&["date", "timestamp"]);
            let sign = if reader.take("-") { "-" } else { "" };
            let value = match reader.peek(0) {
                Token::Number(value, _) | Token::SingleQuotedString(value) if !value.is_empty() => {
                    format!("{sign}{value}")
                }
                Token::Word(word) if reader.sees("true") || reader.sees("false") => {
                    word.value.clone()
                }
                _ => return Err(reader.expected("a number, or a string that is not empty")),
            };
            reader.advance();
            Ok(PartitionTerm {
                column,
                test: Some((if operator == "==" { "=" } else { operator }, value)),
            })
        };
        Ok(self.after("partition", |reader| reader.list(term))?.unwrap_or_default())
    }

    fn show(&mut self) -> Result<Show> {
        let pattern = |reader: &mut Self| match (reader.take("like"), reader.peek(0)) {
            (_, Token::Word(_)) => reader.name().map(Some),
            (false, Token::EOF | Token::SemiColon) => Ok(None),
            _ => reader.string().map(Some),
        };
        let database = |reader: &mut Self| {
            reader.take_any(&["in", "from"]).map(|_| reader.database_name()).transpose()
        };
        Ok(if self.take_any(&["databases", "schemas"]).is_some() {
            Show::Databases { pattern: pattern(self)? }
        } else if let Some(what) = self.take_any(&["tables", "views"]) {
            let database = database(self)?.map_or_else(|| checked_name(self.database), Ok)?;
            Show::Tables { database, pattern: pattern(self)?, only_views: what == "views" }
        } else if self.take("functions") {
            Show::Functions { pattern: pattern(self)? }
        } else if self.take("partitions") {
            Show::Partitions(self.table_name()?, self.partition()?)
        } else if self.take_any(&["columns in", "columns from"]).is_some() {
            let name = self.table_name()?;
            Show::Columns(TableName { database: database(self)?.unwrap_or(name.database), ..name })
        } else if self.take("tblproperties") {
            Show::Properties(self.table_name()?, self.optional_list(Self::string)?.pop())
        } else if self.take("create table") {
            Show::CreateTable(self.table_name()?)
        } else {
            return Err(self.expected("DATABASES, TABLES, VIEWS, PARTITIONS, COLUMNS IN, TBLPROPERTIES, FUNCTIONS or CREATE TABLE"));
        })
    }

    fn describe(&mut self) -> Result<Show> {
        if self.take_any(&["database", "schema"]).is_some() {
            self.take("extended");
            return Ok(Show::Database(self.database_name()?));
        } else if self.sees("function") {
            return Err(self.fault("DESCRIBE FUNCTION is not supported; SHOW FUNCTIONS lists them"));
        }
        let in_detail = self.take_any(&["formatted", "extended"]).is_some();
        Ok(Show::Table {
            name: self.table_name()?,
            partition: self.partition()?,
            column: self.alias()?,
            in_detail,
        })
    }
}
