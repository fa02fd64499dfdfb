//! Arrays, maps and structs: cuts each cell into those of its parts, and passes these on as
//! columns of their own.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Fields};

use crate::columns::{self, Builder, Cells, Nulls, Span, Spans};
use crate::fields::{json_fields, json_items, split};
use crate::{Delimited, Syntax, Type};

struct Nested {
    kind: Type,
    /// `None` for JSON.
    delimited: Option<Delimited>,
    depth: usize,
    /// A struct's fields, an array's items, or a map's keys and values.
    parts: Vec<Box<dyn Builder>>,
    names: Vec<String>,
    /// How many parts each value has.
    lengths: Vec<usize>,
    nulls: Nulls,
}

pub(crate) fn builder(kind: &Type, syntax: &Syntax, depth: usize) -> Box<dyn Builder> {
    let (parts, levels) = match kind {
        Type::Array(item) => (vec![("", &**item)], 1),
        Type::Map(key, value) => (vec![("", &**key), ("", &**value)], 2),
        Type::Struct(fields) => (fields.iter().map(|(name, kind)| (&**name, kind)).collect(), 1),
        _ => (Vec::new(), 0),
    };
    Box::new(Nested {
        kind: kind.clone(),
        delimited: match syntax {
            Syntax::Json => None,
            Syntax::Delimited(delimited) => Some(delimited.clone()),
            _ => Some(Delimited::default()),
        },
        depth,
        names: parts.iter().map(|(name, _)| (*name).to_owned()).collect(),
        parts: parts
            .iter()
            .map(|(_, kind)| columns::builder(kind, syntax, depth + levels))
            .collect(),
        lengths: Vec::new(),
        nulls: Nulls::default(),
    })
}

impl Nested {
    /// Adds the spans of a cell's parts. `None` if the cell is not of this type.
    fn cut(&self, text: &[u8], cell: Range<usize>, spans: &mut [Vec<Span>]) -> Option<()> {
        let Some(delimited) = &self.delimited else {
            return match self.kind {
                Type::Struct(_) => json_fields(text, cell, &self.names, spans),
                _ => json_items(text, cell, spans),
            };
        };
        let (outer, inner) =
            ([delimited.separator(self.depth)?], delimited.separator(self.depth + 1));
        let mut items = split(text, cell.clone(), &outer, delimited.escape);
        match spans {
            _ if matches!(self.kind, Type::Struct(_)) => {
                spans
                    .iter_mut()
                    .for_each(|field| field.push(items.next().map_or(Span::Null, Span::At)));
            }
            _ if cell.is_empty() => {}
            [keys, values] => {
                let (inner, mut seen) = ([inner?], HashSet::new());
                for entry in items {
                    let key = split(text, entry.clone(), &inner, delimited.escape).next()?;
                    let name = &text[key.clone()];
                    // As in Hive, the first of two equal keys counts, and NULL is no key.
                    if name != delimited.null_marker.as_bytes() && seen.insert(name) {
                        values.push(if key == entry {
                            Span::Null
                        } else {
                            Span::At(key.end + 1..entry.end)
                        });
                        keys.push(Span::At(key));
                    }
                }
            }
            _ => spans[0].extend(items.map(Span::At)),
        }
        Some(())
    }
}

impl Builder for Nested {
    fn append(&mut self, cells: &Cells, bad: &mut Vec<usize>) {
        let mut spans = vec![Vec::new(); self.parts.len()];
        let mut owners = Vec::new();
        for row in 0..cells.len() {
            let before = owners.len();
            let cut = cells.take(row, bad).map(|cell| self.cut(cells.text, cell, &mut spans));
            if cut != Some(Some(())) {
                bad.extend(cut.map(|_| row));
                self.nulls.0.push(self.lengths.len());
                for part in &mut spans {
                    part.truncate(before);
                    part.extend(matches!(self.kind, Type::Struct(_)).then_some(Span::Null));
                }
            }
            owners.resize(spans[0].len(), row);
            self.lengths.push(owners.len() - before);
        }
        for (part, spans) in self.parts.iter_mut().zip(&spans) {
            let mut bad_parts = Vec::new();
            part.append(&Cells { spans: Spans::Listed(spans), ..*cells }, &mut bad_parts);
            bad.extend(bad_parts.into_iter().map(|part| owners[part]));
        }
    }

    fn finish(&mut self) -> ArrayRef {
        let nulls = self.nulls.finish(self.lengths.len());
        let offsets = OffsetBuffer::from_lengths(self.lengths.drain(..));
        let mut parts: Vec<ArrayRef> = self.parts.iter_mut().map(|part| part.finish()).collect();
        let fields = |fields: &[(String, Type)]| {
            Fields::from_iter(fields.iter().map(|(name, kind)| kind.field(name)))
        };
        let items = match (&self.kind, self.kind.item()) {
            (Type::Struct(own), _) => return Arc::new(StructArray::new(fields(own), parts, nulls)),
            (Type::Map(..), Some(Type::Struct(entry))) => {
                Arc::new(StructArray::new(fields(&entry), parts, None))
            }
            _ => parts.remove(0),
        };
        let item = Field::new_list_field(items.data_type().clone(), true);
        Arc::new(ListArray::new(item.into(), offsets, items, nulls))
    }
}
