//! How a table's files hold its rows: as Hive's DDL says it, and as readers and writers need it.

use encoding_rs::Encoding;
use kerf_protocol::{Error, Result};
use kerf_scan::java_regex::JavaRegex;
use kerf_scan::{Csv, Delimited, Layout, Syntax, Type};
use serde::{Deserialize, Serialize};

use crate::catalog::TableColumn;
use crate::hiveql::Properties;

const SKIPPED_LINES_MAX: u32 = 10_000;
/// Properties that would change what a table holds, and what to do instead.
const REFUSED: [(&str, &str); 7] = [
    ("timestamp.formats", "read the column as a STRING, and use unix_timestamp with the pattern"),
    ("textinputformat.record.delimiter", "rows end in LF, CRLF or CR"),
    ("parquet.column.index.access", "columns are found by name"),
    (
        "orc.force.positional.evolution",
        "columns are found by name, or by place if the file has none",
    ),
    ("mapping.", "name the column as its key, in backquotes"),
    ("hive.serialization.extend", "values may nest 23 deep without it"),
    ("case.insensitive", "keys are matched in any case"),
];

/// Stored in the catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    pub container: Container,
    /// For text.
    pub serde: Serde,
    pub properties: Properties,
}

/// What a statement says of a [`Storage`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageChange {
    pub container: Option<Container>,
    pub serde: Option<Serde>,
    pub properties: Properties,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Container {
    #[default]
    Text,
    Parquet,
    Orc,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Serde {
    #[default]
    Delimited,
    MultiDelimited,
    Csv,
    Regex,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Format {
    Text(Layout),
    Parquet,
    Orc,
}

const SERDE_CLASSES: [(Serde, &str); 5] = [
    (Serde::Delimited, "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"),
    (Serde::MultiDelimited, "org.apache.hadoop.hive.contrib.serde2.MultiDelimitSerDe"),
    (Serde::Csv, "org.apache.hadoop.hive.serde2.OpenCSVSerde"),
    (Serde::Regex, "org.apache.hadoop.hive.serde2.RegexSerDe"),
    (Serde::Json, "org.apache.hive.hcatalog.data.JsonSerDe"),
];

fn last_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

impl Serde {
    pub fn of_class(class: &str) -> Result<Self> {
        let known = SERDE_CLASSES.iter().find(|(_, known)| last_name(known) == last_name(class));
        known.map(|(serde, _)| *serde).ok_or_else(|| {
            Error::invalid(format!("the SerDe {class} is not supported; use ROW FORMAT DELIMITED, RegexSerDe, OpenCSVSerde, JsonSerDe, ORC or Parquet"))
        })
    }
}

impl Container {
    /// For a SerDe or an input format that belongs to one.
    pub fn of_class(class: &str) -> Option<Self> {
        match last_name(class) {
            "TextInputFormat" => Some(Self::Text),
            "OrcSerde" | "OrcInputFormat" => Some(Self::Orc),
            name => name.contains("Parquet").then_some(Self::Parquet),
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "textfile" | "jsonfile" => Ok(Self::Text),
            "parquet" | "parquetfile" => Ok(Self::Parquet),
            "orc" | "orcfile" => Ok(Self::Orc),
            _ => Self::of_class(name).ok_or_else(|| {
                Error::invalid(format!(
                    "the file format {name} is not supported; use TEXTFILE, ORC or PARQUET"
                ))
            }),
        }
    }
}

impl Storage {
    pub fn changed(mut self, change: StorageChange) -> Self {
        self.properties.extend(change.properties);
        Self {
            container: change.container.unwrap_or(self.container),
            serde: change.serde.unwrap_or(self.serde),
            ..self
        }
    }

    /// The classes by which Hive knows it: its SerDe, its input format and its output format.
    pub fn classes(&self) -> [String; 3] {
        let in_hive = |class: &str| format!("org.apache.hadoop.hive.ql.io.{class}");
        match self.container {
            Container::Parquet => [
                "parquet.serde.ParquetHiveSerDe",
                "parquet.MapredParquetInputFormat",
                "parquet.MapredParquetOutputFormat",
            ]
            .map(in_hive),
            Container::Orc => {
                ["orc.OrcSerde", "orc.OrcInputFormat", "orc.OrcOutputFormat"].map(in_hive)
            }
            Container::Text => [
                SERDE_CLASSES[self.serde as usize].1.to_owned(),
                "org.apache.hadoop.mapred.TextInputFormat".to_owned(),
                in_hive("HiveIgnoreKeyTextOutputFormat"),
            ],
        }
    }

    /// As in Hive, a table's own properties count over its SerDe's.
    pub fn format(&self, columns: &[TableColumn], of_table: &Properties) -> Result<Format> {
        let mut keys = self.properties.keys().chain(of_table.keys());
        if let Some((key, remedy)) = keys.find_map(|key| {
            Some((key, REFUSED.iter().find(|(start, _)| key.starts_with(start))?.1))
        }) {
            return Err(Error::invalid(format!(
                "the table property {key} is not supported: {remedy}"
            )));
        }
        let text = TextOptions { storage: self, of_table };
        Ok(match self.container {
            Container::Parquet => Format::Parquet,
            Container::Orc => Format::Orc,
            Container::Text => Format::Text(Layout {
                syntax: text.syntax(columns)?,
                header_lines: text.lines("skip.header.line.count")?,
                footer_lines: text.lines("skip.footer.line.count")?,
                encoding: text.encoding()?,
            }),
        })
    }
}

struct TextOptions<'a> {
    storage: &'a Storage,
    of_table: &'a Properties,
}

impl TextOptions<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.of_table.get(key).or(self.storage.properties.get(key)).map(String::as_str)
    }

    fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn lines(&self, key: &str) -> Result<u32> {
        let lines =
            self.get(key).unwrap_or("0").parse().ok().filter(|lines| *lines <= SKIPPED_LINES_MAX);
        lines.ok_or_else(|| {
            Error::invalid(format!("{key} must be a number up to {SKIPPED_LINES_MAX}"))
        })
    }

    /// Hive reads a number as the byte's code.
    fn byte(&self, keys: &[&str]) -> Result<Option<u8>> {
        let Some(text) = keys.iter().find_map(|key| self.get(key)) else { return Ok(None) };
        let code = text.parse::<i8>().ok().map(|code| code as u8);
        match code.or(text.bytes().next().filter(|_| text.len() == 1)) {
            Some(byte) if byte != b'\n' && byte != b'\r' => Ok(Some(byte)),
            _ => Err(Error::invalid(format!(
                "{text:?} cannot be a delimiter; give one ASCII character, not a line end, or use MultiDelimitSerDe"
            ))),
        }
    }

    fn encoding(&self) -> Result<Option<String>> {
        let Some(label) = self.get("serialization.encoding") else { return Ok(None) };
        match Encoding::for_label(label.as_bytes()) {
            Some(encoding) if encoding.is_ascii_compatible() => {
                Ok((encoding != encoding_rs::UTF_8).then(|| label.to_owned()))
            }
            _ => Err(Error::invalid(format!(
                "the encoding {label} is not supported; convert the files with iconv, or name one such as GBK"
            ))),
        }
    }

    fn syntax(&self, columns: &[TableColumn]) -> Result<Syntax> {
        if self.get("line.delim").is_some_and(|end| end != "\n" && end != "10") {
            return Err(Error::invalid(
                r"LINES TERMINATED BY takes only '\n', which also reads CRLF",
            ));
        }
        Ok(match self.storage.serde {
            Serde::Json => Syntax::Json,
            Serde::Csv => Syntax::Csv(Csv {
                separator: self.byte(&["separatorChar"])?.unwrap_or(b','),
                quote: self.byte(&["quoteChar"])?.unwrap_or(b'"'),
                // The CSV reader under Hive's SerDe takes a backslash where it is given the quote.
                escape: self
                    .byte(&["escapeChar"])?
                    .filter(|escape| *escape != b'"')
                    .unwrap_or(b'\\'),
            }),
            Serde::Regex => {
                let pattern = self.get("input.regex").ok_or_else(|| {
                    Error::invalid("RegexSerDe needs WITH SERDEPROPERTIES ('input.regex' = ...)")
                })?;
                let groups = JavaRegex::cached(pattern)?.groups();
                if groups != columns.len() || columns.iter().any(|column| column.kind.is_nested()) {
                    return Err(Error::invalid(format!(
                        "input.regex has {groups} group(s) for {} column(s); each group is a column of a simple type, and (?:...) is no group",
                        columns.len()
                    )));
                }
                Syntax::Regex(format!(
                    "{}{pattern}",
                    if self.is_on("input.regex.case.insensitive") { "(?i)" } else { "" }
                ))
            }
            Serde::Delimited | Serde::MultiDelimited => {
                let usual = Delimited::default();
                let field = match self.get("field.delim") {
                    Some(text) if self.storage.serde == Serde::MultiDelimited && text.len() > 1 => {
                        text.into()
                    }
                    _ => self
                        .byte(&["field.delim", "serialization.format"])?
                        .map_or(usual.field, |byte| vec![byte]),
                };
                let delimited = Delimited {
                    field,
                    // Hive 2 spells it the second way.
                    item: self
                        .byte(&["collection.delim", "colelction.delim"])?
                        .unwrap_or(usual.item),
                    key: self.byte(&["mapkey.delim"])?.unwrap_or(usual.key),
                    escape: self.byte(&["escape.delim"])?,
                    escapes_line_ends: self.is_on("serialization.escape.crlf"),
                    null_marker: self
                        .get("serialization.null.format")
                        .map_or(usual.null_marker, str::to_owned),
                    rest_field: columns
                        .len()
                        .checked_sub(1)
                        .filter(|_| self.is_on("serialization.last.column.takes.rest")),
                };
                if let Some(deep) = columns.iter().find(|column| {
                    delimited.separator(separators(&column.kind).saturating_sub(1)).is_none()
                }) {
                    return Err(Error::invalid(format!(
                        "column {} nests too deep for delimited text; use ORC or Parquet",
                        deep.name
                    )));
                }
                Syntax::Delimited(delimited)
            }
        })
    }
}

/// How many separators a value needs, one inside the other.
fn separators(kind: &Type) -> usize {
    match kind {
        Type::Struct(fields) => {
            1 + fields.iter().map(|(_, kind)| separators(kind)).max().unwrap_or(0)
        }
        _ => kind.item().map_or(0, |item| 1 + separators(&item)),
    }
}
