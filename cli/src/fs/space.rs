//! du, count and df.

use futures::future::try_join_all;
use kerf_protocol::Result;
use kerf_protocol::health::Site;

use super::{Match, Shell};
use crate::terminal::emit_line;

impl Shell {
    pub(super) async fn du(&self) -> Result<()> {
        let mut rows = Vec::from_iter(self.has("v").then(|| {
            ["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS", "FULL_PATH_NAME"].map(str::to_owned)
        }));
        for Match { operand, status } in self.matches(&self.call.operands).await? {
            let measure = async {
                let entries = if status.is_directory && !self.has("s") {
                    self.client.list(&status.path).await?
                } else {
                    vec![status]
                };
                Ok((
                    try_join_all(entries.iter().map(|entry| self.client.usage(&entry.path)))
                        .await?,
                    entries,
                ))
            };
            let (usages, entries) = self.tolerate(measure.await)?.unwrap_or_default();
            let measured = usages.iter().zip(entries);
            rows.extend(measured.map(|(usage, entry)| {
                [self.size(usage.bytes), self.size(usage.space), self.shown(operand, &entry.path)]
            }));
        }
        let [first, second] =
            [0, 1].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
        rows.iter().try_for_each(|[bytes, space, path]| {
            emit_line(format!("{bytes:<first$}  {space:<second$}  {path}"))
        })
    }

    pub(super) async fn count(&self) -> Result<()> {
        let line = |[quota, names_left, space_quota, space_left]: [&str; 4],
                    [directories, files, bytes, path]: [&str; 4]| {
            let quotas =
                format!("{quota:>12} {names_left:>15} {space_quota:>15} {space_left:>15} ");
            emit_line(format!(
                "{}{directories:>12} {files:>12} {bytes:>18} {path}",
                if self.has("q") { &quotas } else { "" }
            ))
        };
        if self.has("v") {
            line(
                ["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"],
                ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE", "PATHNAME"],
            )?;
        }
        for Match { operand, status } in self.matches(&self.call.operands).await? {
            let Some(usage) = self.tolerate(self.client.usage(&status.path).await)? else {
                continue;
            };
            let spell = |quota: Option<u64>, used: u64| match quota {
                Some(quota) => (
                    self.size(quota),
                    format!(
                        "{}{}",
                        if used > quota { "-" } else { "" },
                        self.size(quota.abs_diff(used))
                    ),
                ),
                None => ("none".to_owned(), "inf".to_owned()),
            };
            let (names, space) = (
                spell(usage.name_quota, usage.directories + usage.files),
                spell(usage.space_quota, usage.space),
            );
            let [directories, files, bytes] =
                [usage.directories, usage.files, usage.bytes].map(|number| self.size(number));
            line(
                [&names.0, &names.1, &space.0, &space.1],
                [&directories, &files, &bytes, &self.shown(operand, &status.path)],
            )?;
        }
        Ok(())
    }

    pub(super) async fn df(&self) -> Result<()> {
        let datanodes = self.client.health().await?.datanodes;
        let total = |part: fn(&Site) -> u64| {
            datanodes
                .iter()
                .filter(|datanode| datanode.is_live)
                .map(|datanode| part(&datanode.site))
                .sum::<u64>()
        };
        let (capacity, used, free) = (
            total(|site| site.capacity_bytes),
            total(|site| site.used_bytes),
            total(|site| site.free_bytes),
        );
        let line = |[name, size, used, free, share]: [&str; 5]| {
            emit_line(format!("{name:<10} {size:>14} {used:>14} {free:>14} {share:>5}"))
        };
        line(["Filesystem", "Size", "Used", "Available", "Use%"])?;
        let share = format!("{:.0}%", 100.0 * used as f64 / capacity.max(1) as f64);
        line(["hdfs:///", &self.size(capacity), &self.size(used), &self.size(free), &share])
    }
}
