//! The grammar of the statements that make, change and drop databases, tables and views.

use kerf_protocol::Result;

use super::reader::Reader;
use super::syntax::ExprKind;
use super::{Alteration, CreateTable, CreateView, Statement};
use crate::catalog::{Buckets, TableColumn, TableName};
use crate::storage::{Container, Serde, StorageChange};

/// The clauses of ROW FORMAT DELIMITED, and the property that each sets.
const DELIMITED_CLAUSES: [(&str, &str); 6] = [
    ("fields terminated by", "field.delim"),
    ("escaped by", "escape.delim"),
    ("collection items terminated by", "collection.delim"),
    ("map keys terminated by", "mapkey.delim"),
    ("lines terminated by", "line.delim"),
    ("null defined as", "serialization.null.format"),
];

impl Reader<'_> {
    /// `None` if the statement is none of these.
    pub fn definition(&mut self) -> Result<Option<Statement>> {
        Ok(Some(if self.take_any(&["create database", "create schema"]).is_some() {
            let (if_not_exists, name) = (self.take("if not exists"), self.database_name()?);
            let (comment, location) =
                (self.string_after("comment")?, self.string_after("location")?);
            let properties = self.after("with dbproperties", Self::properties)?.unwrap_or_default();
            Statement::CreateDatabase { name, if_not_exists, comment, location, properties }
        } else if self.take_any(&["alter database", "alter schema"]).is_some() {
            let (name, ()) = (self.database_name()?, self.expect("set dbproperties")?);
            Statement::SetDatabaseProperties(name, self.properties()?)
        } else if self.take_any(&["drop database", "drop schema"]).is_some() {
            let (if_exists, name) = (self.take("if exists"), self.database_name()?);
            Statement::DropDatabase {
                name,
                if_exists,
                cascade: !self.take("restrict") && self.take("cascade"),
            }
        } else if let Some(words) = self.take_any(&[
            "create table",
            "create external table",
            "create temporary table",
            "create temporary external table",
        ]) {
            Statement::CreateTable(
                self.create_table(words.contains("external"), words.contains("temporary"))?.into(),
            )
        } else if let Some(words) = self.take_any(&["create view", "create or replace view"]) {
            let (if_not_exists, name) = (self.take("if not exists"), self.table_name()?);
            self.view(name, if_not_exists, words.contains("replace"))?
        } else if let Some(words) = self.take_any(&["drop table", "drop view"]) {
            let (if_exists, name) = (self.take("if exists"), self.table_name()?);
            Statement::Drop {
                name,
                is_view: words == "drop view",
                if_exists,
                purge: self.take("purge"),
            }
        } else if self.take_any(&["alter table", "alter view"]).is_some() {
            self.alter()?
        } else if self.take("truncate table") {
            Statement::Truncate(self.table_name()?, self.partition()?)
        } else if let Some(words) = self.take_any(&["msck table", "msck repair table"]) {
            Statement::CheckPartitions {
                table: self.table_name()?,
                repair: words.contains("repair"),
            }
        } else if self.take("analyze table") {
            let (table, _, ()) =
                (self.table_name()?, self.partition()?, self.expect("compute statistics")?);
            if self.take_any(&["noscan", "for columns"]).is_some() {
                self.commas(Self::alias)?;
            }
            Statement::Tend(table)
        } else {
            return Ok(None);
        }))
    }

    fn create_table(&mut self, external: bool, temporary: bool) -> Result<CreateTable> {
        Ok(CreateTable {
            external,
            temporary,
            if_not_exists: self.take("if not exists"),
            name: self.table_name()?,
            like: self.after("like", Self::table_name)?,
            columns: self.columns()?,
            comment: self.string_after("comment")?,
            partitioned_by: self
                .after("partitioned by", |reader| reader.list(Self::column))?
                .unwrap_or_default(),
            buckets: self.after("clustered by", Self::buckets)?,
            storage: self.skew().and_then(|()| self.storage())?,
            location: self.string_after("location")?,
            properties: self.after("tblproperties", Self::properties)?.unwrap_or_default(),
            query: self.after("as", Self::query)?,
        })
    }

    /// Hive checks no key, so they are read and dropped.
    fn columns(&mut self) -> Result<Vec<TableColumn>> {
        let columns = self.optional_list(|reader| {
            reader.after("constraint", Self::name)?;
            if reader.take_any(&["primary key", "foreign key"]).is_none() {
                return reader.column().map(Some);
            }
            reader.list(Self::name)?;
            reader.after("references", |reader| {
                reader.table_name().and_then(|_| reader.list(Self::name))
            })?;
            while reader.take_any(&["disable", "novalidate", "rely", "norely"]).is_some() {}
            Ok(None)
        })?;
        Ok(columns.into_iter().flatten().collect())
    }

    fn column(&mut self) -> Result<TableColumn> {
        Ok(TableColumn {
            name: self.name()?,
            kind: self.kind()?,
            comment: self.string_after("comment")?,
        })
    }

    fn buckets(&mut self) -> Result<Buckets> {
        let columns = self.list(Self::name)?;
        let sorted =
            self.after("sorted by", |reader| reader.list(Self::order))?.unwrap_or_default();
        let sorted_by = sorted.into_iter().map(|order| match order.expr.kind {
            ExprKind::Name(name) => Ok((name, order.ascending)),
            _ => Err(self.fault("SORTED BY takes only columns")),
        });
        let sorted_by = sorted_by.collect::<Result<_>>()?;
        let ((), count, ()) = (self.expect("into")?, self.number()?, self.expect("buckets")?);
        Ok(Buckets { columns, sorted_by, count })
    }

    /// A hint for Hive's planner.
    fn skew(&mut self) -> Result<()> {
        if self.take("skewed by") {
            self.list(Self::name)?;
            self.expect("on")?;
            self.list(Self::expression)?;
            self.take("stored as directories");
        }
        Ok(())
    }

    /// ROW FORMAT and STORED AS.
    pub fn storage(&mut self) -> Result<StorageChange> {
        let mut change = StorageChange::default();
        if self.take("row format serde") {
            change = self.serde()?;
        } else if self.take("row format") {
            self.expect("delimited")?;
            while let Some((_, key)) = DELIMITED_CLAUSES.iter().find(|(words, _)| self.take(words))
            {
                change.properties.insert((*key).to_owned(), self.string()?);
            }
            change.container = Some(Container::Text);
        }
        if self.sees("stored by") {
            return Err(self.fault(
                "STORED BY is not supported: a table is files, and `kerf import` copies from MySQL",
            ));
        } else if self.take("stored as") {
            self.file_format(&mut change)?;
        }
        Ok(change)
    }

    fn serde(&mut self) -> Result<StorageChange> {
        let class = self.string()?;
        let properties = self.after("with serdeproperties", Self::properties)?.unwrap_or_default();
        Ok(match Container::of_class(&class) {
            Some(container) => {
                StorageChange { container: Some(container), serde: None, properties }
            }
            None => {
                StorageChange { container: None, serde: Some(Serde::of_class(&class)?), properties }
            }
        })
    }

    fn file_format(&mut self, change: &mut StorageChange) -> Result<()> {
        let name = match self.string_after("inputformat")? {
            Some(class) => {
                self.expect("outputformat").and_then(|()| self.string()).map(|_| class)?
            }
            None => self.name()?,
        };
        change.container = Some(Container::named(&name)?);
        if name == "jsonfile" {
            change.serde = Some(Serde::Json);
        }
        Ok(())
    }

    fn view(&mut self, name: TableName, if_not_exists: bool, replace: bool) -> Result<Statement> {
        let columns =
            self.optional_list(|reader| Ok((reader.name()?, reader.string_after("comment")?)))?;
        let comment = self.string_after("comment")?;
        let properties = self.after("tblproperties", Self::properties)?.unwrap_or_default();
        self.expect("as")?;
        let text = self.rest().trim_end().trim_end_matches(';').to_owned();
        Ok(Statement::CreateView(
            CreateView {
                name,
                if_not_exists,
                replace,
                columns,
                comment,
                properties,
                text,
                query: self.query()?,
            }
            .into(),
        ))
    }

    fn alter(&mut self) -> Result<Statement> {
        let (table, spec) = (self.table_name()?, self.partition()?);
        let partition = |reader: &mut Self| match reader.sees("partition") {
            true => reader.partition(),
            false => Err(reader.expected("PARTITION")),
        };
        let alteration = if self.sees("as") {
            return self.view(table, false, true);
        } else if self.take_any(&["concatenate", "touch"]).is_some() {
            return self.partition().map(|_| Statement::Tend(table));
        } else if self.take("recover partitions") {
            return Ok(Statement::CheckPartitions { table, repair: true });
        } else if self.take("add columns") {
            Alteration::AddColumns(self.list(Self::column)?)
        } else if self.take("add") {
            let (if_not_exists, mut partitions) = (self.take("if not exists"), Vec::new());
            while partitions.is_empty() || self.sees("partition") {
                partitions.push((partition(self)?, self.string_after("location")?));
            }
            return Ok(Statement::AddPartitions { table, if_not_exists, partitions });
        } else if self.take("drop") {
            let (if_exists, specs) = (self.take("if exists"), self.commas(partition)?);
            return Ok(Statement::DropPartitions {
                table,
                if_exists,
                specs,
                purge: self.take("purge"),
            });
        } else if self.take("rename to") {
            if spec.is_empty() {
                Alteration::Rename(self.table_name()?)
            } else {
                Alteration::RenamePartition(partition(self)?)
            }
        } else if self.take("replace columns") {
            Alteration::ReplaceColumns(self.list(Self::column)?)
        } else if self.take_any(&["change column", "change"]).is_some() {
            let (old, new) = (self.name()?, self.column()?);
            let place = if self.take("first") {
                Some(None)
            } else {
                self.after("after", Self::name)?.map(Some)
            };
            Alteration::ChangeColumn { old, new, place }
        } else if self.take("set tblproperties") {
            Alteration::SetProperties(self.properties()?)
        } else if self.take_any(&["unset tblproperties if exists", "unset tblproperties"]).is_some()
        {
            Alteration::UnsetProperties(self.list(Self::string)?)
        } else if self.take("set serdeproperties") {
            Alteration::SetStorage(StorageChange {
                properties: self.properties()?,
                ..StorageChange::default()
            })
        } else if self.take("set serde") {
            Alteration::SetStorage(self.serde()?)
        } else if self.take("set fileformat") {
            let mut change = StorageChange::default();
            self.file_format(&mut change).map(|()| Alteration::SetStorage(change))?
        } else if self.take("set location") {
            Alteration::SetLocation(self.string()?)
        } else if self.take("not clustered") {
            Alteration::SetBuckets(None)
        } else if self.take("clustered by") {
            Alteration::SetBuckets(Some(self.buckets()?))
        } else {
            return Err(
                self.expected("ADD, DROP, RENAME TO, CHANGE, REPLACE COLUMNS, SET or UNSET")
            );
        };
        self.take_any(&["cascade", "restrict"]);
        Ok(Statement::Alter(table, spec, alteration))
    }
}
