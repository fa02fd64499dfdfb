//! How a file's lines hold rows.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub syntax: Syntax,
    /// Lines at the top and at the bottom of each file that are not data.
    pub header_lines: u32,
    pub footer_lines: u32,
    /// If not UTF-8: one in which line ends are as in ASCII.
    pub encoding: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Syntax {
    /// Bytes that mean only themselves: no NULL, no escapes and no Base64.
    Plain {
        delimiter: u8,
        skip_blank_lines: bool,
    },
    Delimited(Delimited),
    Csv(Csv),
    /// In Java's syntax. It must match the whole line, and has a group for each field.
    Regex(String),
    /// An object a line, whose keys name the columns in any case.
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delimited {
    pub field: Vec<u8>,
    pub item: u8,
    pub key: u8,
    pub escape: Option<u8>,
    /// Whether `n` and `r` after the escape stand for line ends.
    pub escapes_line_ends: bool,
    pub null_marker: String,
    /// The field that runs to the end of the line.
    pub rest_field: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Csv {
    pub separator: u8,
    pub quote: u8,
    pub escape: u8,
}

impl From<Syntax> for Layout {
    fn from(syntax: Syntax) -> Self {
        Self { syntax, header_lines: 0, footer_lines: 0, encoding: None }
    }
}

impl Default for Delimited {
    fn default() -> Self {
        Self {
            field: vec![1],
            item: 2,
            key: 3,
            escape: None,
            escapes_line_ends: false,
            null_marker: r"\N".to_owned(),
            rest_field: None,
        }
    }
}

impl Delimited {
    /// What parts the items of a value that lies within `depth` others. Hive's list skips the
    /// control characters that text uses.
    pub fn separator(&self, depth: usize) -> Option<u8> {
        let deeper = (4..=8).chain([11]).chain(14..=26).chain(28..=31);
        [self.item, self.key].into_iter().chain(deeper).nth(depth)
    }
}

impl Syntax {
    /// Whether a string stands in its line as it is, so that a search of the line finds it.
    pub fn is_verbatim(&self) -> bool {
        match self {
            Self::Plain { .. } | Self::Regex(_) => true,
            Self::Delimited(delimited) => delimited.escape.is_none(),
            Self::Csv(_) | Self::Json => false,
        }
    }
}
