//! Which rows are new, and where the next import is to go on.
//!
//! A row gets its id or its time before it commits, so a lesser one can appear after a greater.
//! The mark therefore stops before the first row that is written and not committed. A saved job
//! also remembers the latest gaps among its ids, for those that a program chose and wrote later.

use kerf_protocol::{Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};
use serde::{Deserialize, Serialize};

use super::columns::Column;
use super::source::{Source, Tests, bare};
use crate::batch::Kind;
use crate::server::{failure, quote};

const GAPS_MAX: usize = 200;
/// Gaps are looked for among so many of the greatest ids.
const RECENT_IDS: usize = 100_000;

#[derive(Clone)]
pub struct Incremental {
    pub column: String,
    /// Whether the column is a time of change, rather than a number that grows.
    pub by_time: bool,
    pub mark: Mark,
}

/// Stored in a saved job.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mark {
    pub last_value: Option<String>,
    /// Ids below it that no row had, each from and to.
    pub gaps: Vec<(i64, i64)>,
}

impl Incremental {
    /// `snapshot` sees the moment that is imported, which is not before `now`.
    pub async fn advance(
        &self,
        source: &Source,
        snapshot: &mut Conn,
        now: Value,
        notices: &mut Vec<String>,
    ) -> Result<(Tests, Mark)> {
        let key = quote(&bare(&self.column));
        let column = source.describe(snapshot, Some(&key)).await?.remove(0);
        if column.cell_kind() != Kind::Other || self.by_time && column.kind.is_number() {
            return Err(Error::invalid(format!(
                "the check column {key} must be {}",
                if self.by_time { "a date or a time" } else { "a number, a date or a time" }
            )));
        }
        // As a string, a long integer would be compared as a double.
        let last = self.mark.last_value.as_ref().map(|last| match (last.parse(), last.parse()) {
            (Ok(number), _) if column.kind.is_number() => Value::Int(number),
            (_, Ok(number)) if column.kind.is_number() => Value::UInt(number),
            _ => last.into(),
        });
        let gaps = String::from_iter(
            self.mark.gaps.iter().map(|(low, high)| format!(" OR {key} BETWEEN {low} AND {high}")),
        );
        let newer = match last {
            Some(last) => Tests::default()
                .and(format!("{key} {} ?{gaps}", if self.by_time { ">=" } else { ">" }), [last]),
            None => Tests::default(),
        };
        let (mut limit, mut settled) = (self.by_time.then_some(now), newer.clone());
        if let Some(open) =
            first_unsettled(source, snapshot, &key, &column, &newer, limit.clone()).await?
        {
            notices.push(format!("rows from {key} {} on wait for the next import, since a transaction is still writing among them", spelled(&column, &open)));
            limit = Some(open);
        }
        if let Some(limit) = &limit {
            settled = newer.and(format!("{key} < ? OR {key} IS NULL"), [limit.clone()]);
        }
        let mut mark = self.mark.clone();
        let greatest = source
            .ask(snapshot, &format!("MAX({key})"), &settled, "")
            .await?
            .pop()
            .filter(|greatest| *greatest != Value::NULL);
        if let Some(reached) = if self.by_time { limit } else { greatest } {
            let old = mark.last_value.as_ref().and_then(|last| last.parse::<i64>().ok());
            if let (Value::Int(reached), true) = (&reached, column.is_unique) {
                let recent = format!(
                    "{} ORDER BY {key} DESC LIMIT {RECENT_IDS}",
                    source.select(Some(&key), &settled.and(format!("{key} IS NOT NULL"), []))
                );
                mark.gaps = remaining_gaps(
                    &mark.gaps,
                    old,
                    *reached,
                    snapshot.exec(recent, settled.values.clone()).await.map_err(failure)?,
                );
            }
            // A run may find only rows in old gaps.
            if !matches!((&reached, old), (Value::Int(reached), Some(old)) if *reached < old) {
                mark.last_value = Some(spelled(&column, &reached));
            }
        }
        Ok((settled, mark))
    }
}

fn spelled(column: &Column, value: &Value) -> String {
    let mut text = Vec::new();
    column.write(value, &mut text);
    String::from_utf8_lossy(&text).into()
}

/// The least value in which the snapshot and the rows as they are being written differ.
async fn first_unsettled(
    source: &Source,
    snapshot: &mut Conn,
    key: &str,
    column: &Column,
    newer: &Tests,
    limit: Option<Value>,
) -> Result<Option<Value>> {
    let range = match limit {
        Some(limit) => newer.and(format!("{key} < ?"), [limit]),
        None => newer.and(
            format!("{key} <= ?"),
            source.ask(snapshot, &format!("MAX({key})"), newer, "").await?,
        ),
    };
    let mut dirty = source.server.connect().await?;
    dirty
        .query_drop("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        .await
        .map_err(failure)?;
    let summary = format!("COUNT(*), SUM(CRC32({key}))");
    let (settled, written) = tokio::try_join!(
        source.ask(snapshot, &summary, &range, ""),
        source.ask(&mut dirty, &summary, &range, "")
    )?;
    if settled == written {
        return Ok(None);
    }
    let in_order = format!("{} ORDER BY {key}", source.select(Some(key), &range));
    let (mut settled, mut written) = tokio::try_join!(
        snapshot.exec_iter(&in_order, range.values.clone()),
        dirty.exec_iter(&in_order, range.values.clone())
    )
    .map_err(failure)?;
    loop {
        let (one, other) = tokio::try_join!(settled.next(), written.next()).map_err(failure)?;
        let pair = [one, other].map(|row| row.and_then(|row: Row| row.unwrap().pop()));
        if pair[0].is_none() || pair[0] != pair[1] {
            settled.drop_result().await.map_err(failure)?;
            let order = |value: &Value| {
                (
                    kerf_scan::cells::decimal(spelled(column, value).as_bytes(), 38, 12)
                        .map(|(units, _)| units),
                    spelled(column, value),
                )
            };
            return Ok(pair.into_iter().flatten().min_by_key(order));
        }
    }
}

/// `found` are the greatest ids that this run takes, falling.
fn remaining_gaps(
    old: &[(i64, i64)],
    last: Option<i64>,
    reached: i64,
    mut found: Vec<i64>,
) -> Vec<(i64, i64)> {
    let known_from = if found.len() < RECENT_IDS { i64::MIN } else { found[RECENT_IDS - 1] };
    found.reverse();
    let mut gaps = Vec::new();
    for (low, high) in
        old.iter().copied().chain([(last.map_or(i64::MIN, |last| last.saturating_add(1)), reached)])
    {
        let mut next = i128::from(low.max(known_from));
        let inside = found[found.partition_point(|id| *id < low)..]
            .iter()
            .take_while(|id| **id <= high)
            .map(|id| i128::from(*id));
        for id in inside.chain([i128::from(high) + 1]) {
            gaps.extend((next < id).then(|| (next as i64, (id - 1) as i64)));
            next = id + 1;
        }
    }
    gaps.split_off(gaps.len().saturating_sub(GAPS_MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_shrink_as_their_ids_appear() {
        let first = remaining_gaps(&[], None, 9, vec![9, 5, 4]);
        assert_eq!(first, [(i64::MIN, 3), (6, 8)]);
        assert_eq!(
            remaining_gaps(&first, Some(9), 12, vec![12, 7, 3]),
            [(i64::MIN, 2), (6, 6), (8, 8), (10, 11)]
        );
        assert_eq!(remaining_gaps(&first, Some(9), 6, vec![6]), [(i64::MIN, 3), (7, 8)]);
    }
}
