//! ls.

use std::cmp::Reverse;
use std::fmt::Write;

use kerf_protocol::Result;
use kerf_protocol::namenode::Status;

use super::{Match, Shell};
use crate::terminal::{emit, local_time};

impl Shell {
    pub(super) async fn ls(&self) -> Result<()> {
        for Match { operand, status } in self.matches(&self.call.operands).await? {
            let mut out = String::new();
            if status.is_directory && !self.has("d") {
                self.list_directory(operand, &status, &mut out).await?;
            } else {
                self.describe(operand, &status, &mut out);
            }
            emit(out.as_bytes())?;
        }
        Ok(())
    }

    async fn list_directory(
        &self,
        operand: &str,
        directory: &Status,
        out: &mut String,
    ) -> Result<()> {
        let mut entries =
            self.tolerate(self.client.list(&directory.path).await)?.unwrap_or_default();
        if self.has("t") {
            entries.sort_by_key(|entry| Reverse(entry.modified_ms));
        } else if self.has("S") {
            entries.sort_by_key(|entry| Reverse(entry.bytes));
        }
        if self.has("r") {
            entries.reverse();
        }
        if !entries.is_empty() && !self.has("R") && !self.has("C") {
            let _ = writeln!(out, "Found {} items", entries.len());
        }
        for entry in &entries {
            self.describe(operand, entry, out);
            if entry.is_directory && self.has("R") {
                emit(std::mem::take(out).as_bytes())?;
                Box::pin(self.list_directory(operand, entry, out)).await?;
            }
        }
        Ok(())
    }

    pub(super) fn describe(&self, operand: &str, status: &Status, out: &mut String) {
        if !self.has("C") {
            let (kind, replication) = if status.is_directory {
                ('d', "-".to_owned())
            } else {
                ('-', status.replication.to_string())
            };
            let (mode, size, time) = (
                mode_letters(status.mode),
                self.size(status.bytes),
                local_time(status.modified_ms, "%Y-%m-%d %H:%M"),
            );
            let _ = write!(
                out,
                "{kind}{mode} {replication:>3} {} {} {size:>10} {time} ",
                status.owner, status.group
            );
        }
        let _ = writeln!(out, "{}", self.shown(operand, &status.path));
    }

    /// With `-h` as Hadoop spells it: `21`, `3.8 K`, `128 M`.
    pub(super) fn size(&self, bytes: u64) -> String {
        let power = if self.has("h") { bytes.max(1).ilog(1024) } else { 0 };
        let (unit, letter) =
            (1024u64.pow(power), ["", " K", " M", " G", " T", " P", " E"][power as usize]);
        match bytes % unit {
            0 => format!("{}{letter}", bytes / unit),
            _ => format!("{:.1}{letter}", bytes as f64 / unit as f64),
        }
    }
}

pub(super) fn mode_letters(mode: u16) -> String {
    let letter =
        |(letter, bit): (char, u16)| match (mode >> bit & 1 == 1, bit == 0 && mode & 0o1000 != 0) {
            (true, true) => 't',
            (false, true) => 'T',
            (true, false) => letter,
            (false, false) => '-',
        };
    "rwxrwxrwx".chars().zip((0..9).rev()).map(letter).collect()
}
