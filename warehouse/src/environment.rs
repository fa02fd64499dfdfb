//! What a running plan needs of the node that it runs on, and what it leaves there.

use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::prelude::SessionConfig;
use kerf_client::{Client, WriteOptions};
use kerf_protocol::LeaseId;
use kerf_scan::{BadCell, DECIMAL_DIGITS_MAX, Faults, Type};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::catalog::TableColumn;
use crate::functions::convert;
use crate::text::{Notation, speller};

const IMPORT_BLOCK_BYTES: u64 = 16 << 20;
const IMPORT_GROUP_BYTES: usize = 8 << 20;
const GROUP_BYTES: usize = 48 << 20;

/// Reaches scans and writers as an extension of the session's configuration.
pub struct Environment {
    pub client: Client,
    /// The job's, under which its blocks are written.
    pub lease: LeaseId,
    /// A task's plan is cut down to one partition; this is its number in the whole plan.
    pub first_partition: usize,
    pub tally: Mutex<Tally>,
    /// Then a value that changes is an error.
    is_import: bool,
}

impl Environment {
    pub fn new(client: Client, lease: LeaseId, first_partition: usize) -> Arc<Self> {
        Arc::new(Self { client, lease, first_partition, tally: Mutex::default(), is_import: false })
    }

    pub fn for_import(client: Client, lease: LeaseId) -> Arc<Self> {
        Arc::new(Self {
            client,
            lease,
            first_partition: 0,
            tally: Mutex::default(),
            is_import: true,
        })
    }

    /// An import has several writers in one small process, and each holds its unacknowledged blocks.
    pub fn write_options(&self) -> WriteOptions {
        let usual = WriteOptions::default();
        WriteOptions {
            block_bytes: if self.is_import { IMPORT_BLOCK_BYTES } else { usual.block_bytes },
            ..usual
        }
    }

    /// What a writer gathers for one of Parquet's row groups or ORC's stripes.
    pub(crate) fn group_bytes(&self) -> usize {
        if self.is_import { IMPORT_GROUP_BYTES } else { GROUP_BYTES }
    }

    pub(crate) fn of(config: &SessionConfig) -> Result<Arc<Self>> {
        config
            .get_extension()
            .ok_or_else(|| internal_datafusion_err!("the plan has no environment"))
    }

    /// Converts values to their column's type as Hive does, and counts those that lose by it.
    pub(crate) fn fit(
        &self,
        values: &ArrayRef,
        from: &Type,
        column: &TableColumn,
        zone: Tz,
    ) -> kerf_protocol::Result<ArrayRef> {
        let (to, about) = (&column.kind, |error: kerf_protocol::Error| {
            error.about(format!("column {}", column.name))
        });
        let fitted = convert(values, from, to, zone).map_err(about)?;
        if from == to
            || *from == Type::Void
            || *to == Type::String && *from != Type::Binary
            || to.is_nested()
        {
            return Ok(fitted);
        }
        let yardstick = match to {
            _ if to.is_integer() && from.is_integer() => Some(Type::BigInt),
            _ if to.is_integer() => Some(Type::Double),
            Type::Boolean if self.is_import => Some(Type::BigInt),
            Type::Date if self.is_import => Some(Type::Timestamp),
            Type::Decimal(digits, scale) if self.is_import => {
                Some(Type::Decimal(DECIMAL_DIGITS_MAX, DECIMAL_DIGITS_MAX - (digits - scale)))
            }
            Type::Char(_) if self.is_import => Some(Type::Char(u8::MAX)),
            _ if *from == Type::Binary => Some(Type::Binary),
            Type::Varchar(_) => Some(Type::String),
            _ => None,
        };
        let changed = yardstick.map(|kind| {
            distinct(&convert(values, from, &kind, zone)?, &convert(&fitted, to, &kind, zone)?)
                .map_err(kerf_protocol::Error::invalid)
        });
        let changed = changed.transpose()?;
        let mut misfits = (0..values.len()).filter(|&row| {
            values.is_valid(row)
                && (fitted.is_null(row)
                    || changed.as_ref().is_some_and(|changed| changed.value(row)))
        });
        if let Some(row) = misfits.next() {
            let mut value = Vec::new();
            speller(values, from, Notation::Cast)(row, &mut value)?;
            value.truncate(60);
            if self.is_import {
                let remedy = if to.is_time() {
                    "make it a STRING, or for a zero date set zeroDateTimeBehavior in the URL"
                } else {
                    "widen its type"
                };
                return Err(about(kerf_protocol::Error::invalid(format!(
                    "a {to} cannot hold {:?}; {remedy}",
                    String::from_utf8_lossy(&value)
                ))));
            }
            let mut tally = self.tally.lock();
            tally.misfits += 1 + misfits.count() as u64;
            tally.misfit_example.get_or_insert(format!(
                "{:?} for {}",
                String::from_utf8_lossy(&value),
                column.name
            ));
        }
        Ok(fitted)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub scanned_bytes: u64,
    /// The part of `scanned_bytes` that came from another node.
    pub remote_bytes: u64,
    pub(crate) faults: Faults,
    /// Values that changed on their way into a column of another type.
    pub(crate) misfits: u64,
    pub(crate) misfit_example: Option<String>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.scanned_bytes += other.scanned_bytes;
        self.remote_bytes += other.remote_bytes;
        self.faults.add(other.faults);
        self.misfits += other.misfits;
        self.misfit_example = self.misfit_example.take().or(other.misfit_example);
    }

    pub fn notices(&self) -> Vec<String> {
        let unread = self.faults.cells.first.as_deref().map(|BadCell { file, offset, column, text }| {
            let fault = match text {
                Some(text) => format!("has {text:?} for {column}"),
                None => format!("ends before {column}"),
            };
            format!(
                "{} cell(s) were missing or did not fit their type, and were read as NULL or in part; \
                 the first: the line at byte {offset} of {file} {fault}",
                self.faults.cells.count
            )
        });
        let unmatched = self.faults.lines.first.as_deref().map(|BadCell { file, offset, text, .. }| {
            format!(
                "{} line(s) missed the table's regex or were no JSON object, and were read as NULLs; \
                 the first: the line at byte {offset} of {file} starts {:?}",
                self.faults.lines.count,
                text.as_deref().unwrap_or_default()
            )
        });
        let unwritten = self.misfit_example.as_ref().map(|example| {
            format!(
                "{} value(s) changed to fit their column's type; for one, {example}",
                self.misfits
            )
        });
        unmatched.into_iter().chain(unread).chain(unwritten).collect()
    }
}
