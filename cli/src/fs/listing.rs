//! ls.

use std::cmp::Reverse;
use std::fmt::Write;

use kerf_protocol::Result;
use kerf_protocol::namenode::Status;

use super::Shell;
use crate::terminal::{emit, local_time};

const GROUP: &str = "supergroup";

impl Shell {
    pub(super) async fn ls(&self) -> Result<()> {
        let home = [".".to_owned()];
        for pattern in if self.call.operands.is_empty() { &home[..] } else { &self.call.operands } {
            for found in self.tolerate(self.glob(pattern).await)?.unwrap_or_default() {
                let mut out = String::new();
                if found.is_directory && !self.has("d") {
                    self.list_directory(&found, &mut out).await?;
                } else {
                    self.describe(&found, &mut out);
                }
                emit(out.as_bytes())?;
            }
        }
        Ok(())
    }

    async fn list_directory(&self, directory: &Status, out: &mut String) -> Result<()> {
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
            self.describe(entry, out);
            if entry.is_directory && self.has("R") {
                Box::pin(self.list_directory(entry, out)).await?;
            }
        }
        Ok(())
    }

    fn describe(&self, status: &Status, out: &mut String) {
        if !self.has("C") {
            let letters = "rwxrwxrwx".chars().zip((0..9).rev());
            let mode: String = letters
                .map(|(letter, bit)| if status.mode >> bit & 1 == 1 { letter } else { '-' })
                .collect();
            let (kind, replication) = if status.is_directory {
                ('d', "-".to_owned())
            } else {
                ('-', status.replication.to_string())
            };
            let size =
                if self.has("h") { human_size(status.bytes) } else { status.bytes.to_string() };
            let time = local_time(status.modified_ms, "%Y-%m-%d %H:%M");
            let _ = write!(
                out,
                "{kind}{mode} {replication:>3} {} {GROUP} {size:>10} {time} ",
                status.owner
            );
        }
        let _ = writeln!(out, "{}", status.path);
    }
}

/// As Hadoop spells it: `21`, `3.8 K`, `128 M`.
fn human_size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    let (unit, letter) =
        (1024u64.pow(power), ["", " K", " M", " G", " T", " P", " E"][power as usize]);
    match bytes % unit {
        0 => format!("{}{letter}", bytes / unit),
        _ => format!("{:.1}{letter}", bytes as f64 / unit as f64),
    }
}
