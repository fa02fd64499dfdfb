//! Reads the command line of `hdfs dfs`.

use std::collections::HashMap;

use kerf_client::WriteOptions;
use kerf_protocol::{Error, Result};

/// Each command's usage, which is also its grammar. A word in capitals after a flag is its value,
/// and the operands that are not in brackets must be given.
pub const USAGES: [&str; 35] = [
    "appendToFile LOCAL... PATH",
    "cat PATH...",
    "checksum PATH...",
    "chgrp [-R] GROUP PATH...",
    "chmod [-R] MODE PATH...",
    "chown [-R] OWNER:GROUP PATH...",
    "count [-q] [-h] [-v] PATH...",
    "cp [-f] [-p] [-d] [-t N] [-q N] PATH... TARGET",
    "df [-h] [PATH...]",
    "du [-s] [-h] [-v] [-x] [PATH...]",
    "expunge [-immediate]",
    "find [PATH...] [-name|-iname GLOB]... [-print|-print0]",
    "get [-f] [-p] [-t N] [-q N] PATH... [LOCAL]",
    "getmerge [-nl] [-skip-empty-file] PATH... LOCAL",
    "head PATH",
    "ls [-C] [-d] [-h] [-R] [-t] [-S] [-r] [PATH...]",
    "mkdir [-p] PATH...",
    "moveFromLocal [-f] [-p] [-d] LOCAL... [PATH]",
    "mv PATH... TARGET",
    "put [-f] [-p] [-d] [-t N] [-q N] LOCAL... [PATH]",
    "rm [-f] [-r] [-R] [-skipTrash] PATH...",
    "rmdir [--ignore-fail-on-non-empty] PATH...",
    "setrep [-R] [-w] N PATH...",
    "stat [FORMAT] PATH...",
    "tail [-f] [-s MS] PATH",
    "test [-d] [-e] [-f] [-r] [-s] [-w] [-z] PATH",
    "text PATH...",
    "touch [-m] [-c] [-t TIME] PATH...",
    "touchz PATH...",
    "truncate [-w] LENGTH PATH...",
    "setQuota N PATH...",
    "clrQuota PATH...",
    "setSpaceQuota SIZE PATH...",
    "clrSpaceQuota PATH...",
    "report",
];

pub struct Call {
    pub command: &'static str,
    /// Without their dash. Most have no value.
    pub flags: HashMap<String, String>,
    pub operands: Vec<String>,
    pub options: WriteOptions,
}

/// As Hadoop reads it: `1k` is 1,024.
pub fn size(text: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(text).ok()
}

impl Call {
    pub fn parse(arguments: Vec<String>) -> Result<Self> {
        let (mut arguments, mut options) =
            (arguments.into_iter().peekable(), WriteOptions::default());
        while let Some(option) = arguments.next_if(|argument| argument.starts_with("-D")) {
            let setting = if option == "-D" {
                arguments.next().unwrap_or_default()
            } else {
                option[2..].to_owned()
            };
            let bad = || Error::invalid(format!("cannot read the setting `{setting}'"));
            match setting.split_once('=').ok_or_else(bad)? {
                ("dfs.replication", count) => {
                    options.replication = count
                        .parse()
                        .ok()
                        .filter(|count| (1..=16).contains(count))
                        .ok_or_else(bad)?
                }
                ("dfs.blocksize" | "dfs.block.size", text) => {
                    options.block_bytes = size(text).ok_or_else(bad)?
                }
                // The rest tune Hadoop's own client.
                _ => {}
            }
        }
        let given = arguments.next().unwrap_or_default();
        let (name, implied) = match given.trim_start_matches('-') {
            "copyFromLocal" => ("put", None),
            "copyToLocal" => ("get", None),
            "lsr" => ("ls", Some("R")),
            "rmr" => ("rm", Some("r")),
            "dus" => ("du", Some("s")),
            name => (name, None),
        };
        let unknown =
            || Error::invalid(format!("{given}: Unknown command; `kerf fs -help` lists them"));
        let usage = USAGES
            .iter()
            .find(|usage| usage.split(' ').next() == Some(name))
            .ok_or_else(unknown)?;
        let misuse = |fault: &str| Error::invalid(format!("{fault}; usage: kerf fs -{usage}"));

        let mut flags = HashMap::from_iter(implied.map(|flag| (flag.to_owned(), String::new())));
        // The expression of `find`, and a mode such as `-w`, are operands that look like flags.
        let is_flag = |word: &String| {
            word.starts_with('-')
                && word != "-"
                && name != "find"
                && (name != "chmod" || word == "-R")
        };
        while let Some(flag) = arguments.next_if(is_flag).filter(|flag| flag != "--") {
            let value = match (
                usage.contains(&format!("[{flag}]")),
                usage.contains(&format!("[{flag} ")),
            ) {
                (true, _) => String::new(),
                (_, true) => {
                    arguments.next().ok_or_else(|| misuse(&format!("{flag} needs a value")))?
                }
                _ => return Err(misuse(&format!("Illegal option {flag}"))),
            };
            flags.insert(flag[1..].to_owned(), value);
        }
        let operands: Vec<String> = arguments.collect();
        let required = usage.split(' ').skip(1).filter(|word| !word.contains(['[', ']'])).count();
        if operands.len() < required {
            return Err(misuse("Not enough arguments"));
        } else if operands.len() > required && !usage.contains("...") {
            return Err(misuse("Too many arguments"));
        }
        Ok(Self { command: &usage[..name.len()], flags, operands, options: options.checked()? })
    }
}
