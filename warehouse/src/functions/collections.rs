//! Functions of arrays, maps and structs, and those that choose among values of any type.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DynComparator, Int32Array, ListArray, UInt32Array,
    make_comparator, new_empty_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{self, SortOptions, interleave};
use datafusion::arrow::datatypes::Field;
use kerf_protocol::{Error, Result};
use kerf_scan::Type;

use super::call::{Int, Long, Truth};
use super::convert::{structs_of, with_items};
use super::{Call, Function, kernel};

pub(super) fn all() -> Vec<Function> {
    vec![
        kernel(&["$array"], array),
        kernel(&["$struct"], |call| match &call.bound.returns {
            Type::Struct(fields) => structs_of(fields, call.columns()?, None),
            other => Err(Error::invalid(format!("{other} is no struct"))),
        }),
        kernel(&["$field"], |call| {
            let structs = call.column(0)?;
            let field = structs.as_struct().column(constant_place(call));
            if structs.null_count() == 0 {
                Ok(field.clone())
            } else {
                pick(field, (0..call.rows).map(|row| structs.is_valid(row).then_some(row)))
            }
        }),
        kernel(&["$fields"], |call| {
            let lists = lists(call)?;
            let structs = lists.values().as_struct();
            with_items(
                &lists,
                pick(
                    structs.column(constant_place(call)),
                    (0..structs.len()).map(|row| structs.is_valid(row).then_some(row)),
                )?,
            )
        }),
        kernel(&["$element"], |call| {
            let (lists, places) = (lists(call)?, call.view::<Long>(1));
            pick(
                lists.values(),
                (0..call.rows).map(|row| range(&lists, row).nth(places.get(row)?.try_into().ok()?)),
            )
        }),
        kernel(&["$lookup"], |call| {
            let maps = lists(call)?;
            let entries = maps.values().as_struct();
            pick(entries.column(1), search(&maps, entries.column(0), &call.column(1)?)?.into_iter())
        }),
        kernel(&["$contains"], |call| {
            let lists = lists(call)?;
            Ok(Arc::new(BooleanArray::from_iter(
                search(&lists, lists.values(), &call.column(1)?)?.iter().map(Option::is_some),
            )))
        }),
        kernel(&["$size"], |call| {
            let lists = lists(call)?;
            Ok(Arc::new(Int32Array::from_iter_values(
                (0..call.rows)
                    .map(|row| if lists.is_valid(row) { lists.value_length(row) } else { -1 }),
            )))
        }),
        kernel(&["$places"], |call| {
            let lists = lists(call)?;
            let lengths: Vec<_> =
                (0..call.rows).map(|row| Some(range(&lists, row).len())).collect();
            lists_of(
                Arc::new(Int32Array::from_iter_values(
                    lengths.iter().flatten().flat_map(|length| 0..*length as i32),
                )),
                lengths,
            )
        }),
        kernel(&["$sort"], |call| {
            let lists = lists(call)?;
            let compare = comparator(lists.values(), lists.values())?;
            rearranged(&lists, |items| items.sort_by(|one, other| compare(*one, *other)))
        }),
        kernel(&["$distinct"], |call| {
            let lists = lists(call)?;
            distinct(&lists, lists.values(), false)
        }),
        kernel(&["$map"], |call| {
            let entries = lists(call)?;
            distinct(&entries, entries.values().as_struct().column(0), true)
        }),
        kernel(&["$or_empty"], |call| {
            let lists = lists(call)?;
            let items =
                pick(lists.values(), (0..call.rows).flat_map(|row| range(&lists, row)).map(Some))?;
            lists_of(items, (0..call.rows).map(|row| Some(range(&lists, row).len())).collect())
        }),
        kernel(&["$coalesce"], |call| {
            let columns = call.columns()?;
            choose(&columns, |row| {
                columns.iter().position(|column| column.is_valid(row)).unwrap_or(0)
            })
        }),
        kernel(&["$greatest"], |call| extreme(call, Ordering::Greater)),
        kernel(&["$least"], |call| extreme(call, Ordering::Less)),
        kernel(&["$only"], |call| {
            match (0..call.rows).any(|row| call.view::<Long>(1).get(row) > Some(1)) {
                true => Err(Error::invalid(
                    "a subquery that stands for a value gave more than one row; add an aggregate or LIMIT 1",
                )),
                false => call.column(0),
            }
        }),
        kernel(&["$assert"], |call| {
            match (0..call.rows).all(|row| call.view::<Truth>(0).get(row) == Some(true)) {
                true => {
                    Ok(datafusion::arrow::array::new_null_array(&Type::Void.data_type(), call.rows))
                }
                false => Err(Error::invalid("ASSERT_TRUE(): assertion failed")),
            }
        }),
    ]
}

fn lists(call: &Call) -> Result<ListArray> {
    Ok(call.column(0)?.as_list().clone())
}

fn constant_place(call: &Call) -> usize {
    call.view::<Int>(1).get(0).unwrap_or_default() as usize
}

/// Where a row's items lie among those of all rows.
pub fn range(lists: &ListArray, row: usize) -> Range<usize> {
    let offsets = lists.value_offsets();
    if lists.is_valid(row) { offsets[row] as usize..offsets[row + 1] as usize } else { 0..0 }
}

pub fn pick(values: &dyn Array, places: impl Iterator<Item = Option<usize>>) -> Result<ArrayRef> {
    let places: UInt32Array = places.map(|place| Some(place? as u32)).collect();
    match values.is_empty() {
        true => Ok(datafusion::arrow::array::new_null_array(values.data_type(), places.len())),
        false => compute::take(values, &places, None).map_err(Error::invalid),
    }
}

/// A list of each length, or NULL.
pub fn lists_of(items: ArrayRef, lengths: Vec<Option<usize>>) -> Result<ArrayRef> {
    let item = Field::new_list_field(items.data_type().clone(), true);
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = NullBuffer::from_iter(lengths.iter().map(Option::is_some));
    Ok(Arc::new(
        ListArray::try_new(item.into(), offsets, items, Some(nulls)).map_err(Error::invalid)?,
    ))
}

fn comparator(one: &dyn Array, other: &dyn Array) -> Result<DynComparator> {
    make_comparator(one, other, SortOptions::default()).map_err(Error::invalid)
}

/// For each row, its value in one of the columns.
fn choose(columns: &[ArrayRef], column: impl Fn(usize) -> usize) -> Result<ArrayRef> {
    let places: Vec<_> = (0..columns[0].len()).map(|row| (column(row), row)).collect();
    interleave(&Vec::from_iter(columns.iter().map(AsRef::as_ref)), &places).map_err(Error::invalid)
}

/// NULL if any value is.
fn extreme(call: &Call, wanted: Ordering) -> Result<ArrayRef> {
    call.columns()?[1..].iter().try_fold(call.column(0)?, |best, next| {
        let compare = comparator(next, &best)?;
        let wins = |row| next.is_null(row) || best.is_valid(row) && compare(row, row) == wanted;
        choose(&[best.clone(), next.clone()], |row| wins(row).into())
    })
}

fn array(call: &Call) -> Result<ArrayRef> {
    let columns = call.columns()?;
    let places: Vec<_> = (0..call.rows)
        .flat_map(|row| (0..columns.len()).map(move |column| (column, row)))
        .collect();
    let items = match call.bound.returns.item().filter(|_| places.is_empty()) {
        Some(item) => new_empty_array(&item.data_type()),
        None => interleave(&Vec::from_iter(columns.iter().map(AsRef::as_ref)), &places)
            .map_err(Error::invalid)?,
    };
    lists_of(items, vec![Some(columns.len()); call.rows])
}

/// For each row, the first of its items whose key is the row's needle.
fn search(lists: &ListArray, keys: &dyn Array, needles: &dyn Array) -> Result<Vec<Option<usize>>> {
    let compare = comparator(keys, needles)?;
    Ok((0..lists.len())
        .map(|row| {
            range(lists, row)
                .find(|item| needles.is_valid(row) && compare(*item, row) == Ordering::Equal)
        })
        .collect())
}

fn rearranged(lists: &ListArray, arrange: impl Fn(&mut Vec<usize>)) -> Result<ArrayRef> {
    let (mut kept, mut items) = (Vec::new(), Vec::new());
    let length = |row| {
        items.clear();
        items.extend(range(lists, row));
        arrange(&mut items);
        kept.extend_from_slice(&items);
        lists.is_valid(row).then_some(items.len())
    };
    let lengths = (0..lists.len()).map(length).collect();
    lists_of(pick(lists.values(), kept.into_iter().map(Some))?, lengths)
}

/// One item for each key, where the key first stood. In a map that is the key's last item.
fn distinct(lists: &ListArray, keys: &dyn Array, is_map: bool) -> Result<ArrayRef> {
    let compare = comparator(keys, keys)?;
    rearranged(lists, |items| {
        items.sort_by(|one, other| compare(*one, *other));
        let equals = items.chunk_by(|one, other| compare(*one, *other) == Ordering::Equal);
        let mut kept: Vec<_> = equals
            .map(|equal| (equal[0], equal[if is_map { equal.len() - 1 } else { 0 }]))
            .collect();
        kept.sort();
        *items = kept.into_iter().map(|(_, item)| item).collect();
    })
}
