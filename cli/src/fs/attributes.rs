//! chmod, chown, chgrp, setrep, and quotas.

use std::time::Duration;

use futures::future::join_all;
use kerf_protocol::datanode::REPLICATION_MAX;
use kerf_protocol::namenode::{Attribute, Operation, Status};
use kerf_protocol::{Error, Result};

use super::{Match, Shell, call};
use crate::terminal::emit_line;

const POLL: Duration = Duration::from_millis(200);

impl Shell {
    pub(super) async fn change_attributes(&self) -> Result<()> {
        let (command, operands) = (self.call.command, &self.call.operands);
        let (value, operands) = if command.starts_with("clr") {
            ("", &operands[..])
        } else {
            (operands[0].as_str(), &operands[1..])
        };
        let unreadable = || self.misuse(format!("cannot read `{value}'; see `kerf fs -help`"));
        let changes = |mode: u16, is_directory: bool| {
            Some(match command {
                "chmod" => vec![Attribute::Mode(changed_mode(mode, is_directory, value)?)],
                "chgrp" => vec![Attribute::Group(value.to_owned())],
                "chown" => {
                    let (owner, group) = value.split_once(':').unwrap_or((value, ""));
                    let named = |name: &str| Some(name.to_owned()).filter(|name| !name.is_empty());
                    named(group)
                        .map(Attribute::Group)
                        .into_iter()
                        .chain(named(owner).map(Attribute::Owner))
                        .collect()
                }
                "setrep" => vec![Attribute::Replication(
                    value.parse().ok().filter(|count| (1..=REPLICATION_MAX).contains(count))?,
                )],
                "setQuota" => vec![Attribute::NameQuota(Some(value.parse().ok()?))],
                "setSpaceQuota" => vec![Attribute::SpaceQuota(Some(call::size(value)?))],
                "clrQuota" => vec![Attribute::NameQuota(None)],
                _ => vec![Attribute::SpaceQuota(None)],
            })
        };
        changes(0, false).ok_or_else(unreadable)?;

        let mut replicated = Vec::new();
        for Match { operand, status } in self.matches(operands).await? {
            let mut paths = if self.has("R") || command == "setrep" {
                self.tolerate(self.tree(status).await)?.unwrap_or_default()
            } else {
                vec![status]
            };
            paths.retain(|found| command != "setrep" || !found.is_directory);
            // Entries before their directory, whose new mode may shut the user out.
            let changing = paths.iter().rev().map(|found| {
                let changes = changes(found.mode, found.is_directory).into_iter().flatten();
                self.client.transact(
                    changes.map(|change| Operation::Change(found.path.clone(), change)).collect(),
                )
            });
            for (found, outcome) in paths.iter().zip(join_all(changing).await.into_iter().rev()) {
                if self.tolerate(outcome)?.is_some() && command == "setrep" {
                    emit_line(format!(
                        "Replication {value} set: {}",
                        self.shown(operand, &found.path)
                    ))?;
                    replicated.extend(self.has("w").then(|| found.clone()));
                }
            }
        }
        for file in replicated {
            self.tolerate(self.await_replicas(&file).await)?;
        }
        Ok(())
    }

    async fn await_replicas(&self, Status { path, .. }: &Status) -> Result<()> {
        loop {
            let (file, status, health) = tokio::try_join!(
                self.client.open(path),
                self.client.status(path),
                self.client.health()
            )?;
            let serving = health
                .datanodes
                .iter()
                .filter(|datanode| datanode.is_live && !datanode.is_draining)
                .count();
            let wanted = usize::from(status.replication);
            if file.blocks.iter().all(|located| located.holders.len() == wanted) {
                return emit_line(format!("Waiting for {path} ... done"));
            } else if wanted > serving
                || file.blocks.iter().any(|located| located.holders.is_empty() || located.damaged)
            {
                return Err(Error::invalid(format!(
                    "`{path}' cannot get {wanted} replicas from the {serving} datanode(s) that run"
                )));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// `644`, `1777`, or clauses such as `g+w,o-r` and `a=rX`.
fn changed_mode(old: u16, is_directory: bool, text: &str) -> Option<u16> {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return u16::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o1777 && text.len() >= 3);
    }
    text.split(',').try_fold(old, |mode, clause| {
        let (who, rest) = clause.split_at(clause.find(['+', '-', '='])?);
        let bits = |letters: &str, table: &[(char, u16)]| {
            letters.chars().try_fold(0, |bits, letter| {
                Some(bits | table.iter().find(|(known, _)| *known == letter)?.1)
            })
        };
        let scope = bits(
            if who.is_empty() { "a" } else { who },
            &[('u', 0o700), ('g', 0o070), ('o', 0o1007), ('a', 0o1777)],
        )?;
        let searchable = if is_directory || old & 0o111 != 0 { 0o111 } else { 0 };
        let rights = scope
            & bits(
                &rest[1..],
                &[('r', 0o444), ('w', 0o222), ('x', 0o111), ('X', searchable), ('t', 0o1000)],
            )?;
        Some(match &rest[..1] {
            "+" => mode | rights,
            "-" => mode & !rights,
            _ => mode & !scope | rights,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_change_as_with_chmod() {
        for (text, file, directory) in [
            ("g+w,o-r", 0o660, 0o660),
            ("a=rX", 0o444, 0o555),
            ("+t", 0o1644, 0o1644),
            ("go=", 0o600, 0o600),
            ("0750", 0o750, 0o750),
        ] {
            assert_eq!(
                [false, true].map(|is_directory| changed_mode(0o644, is_directory, text)),
                [Some(file), Some(directory)],
                "{text}"
            );
        }
        assert!(
            ["999", "7", "4755", "u", "z+r", "u+q", ""]
                .iter()
                .all(|text| changed_mode(0, false, text).is_none())
        );
    }
}
