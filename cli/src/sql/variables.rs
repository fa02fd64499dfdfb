//! Hive's variables, which are replaced in a statement's text before it is read.

use std::collections::BTreeMap;

use kerf_protocol::{Error, Result};
use kerf_warehouse::settings;

/// A value may name other variables, down to this depth.
const DEPTH_MAX: usize = 40;
const TEXT_BYTES_MAX: usize = 4 << 20;

/// By namespace and name, as in `hivevar:day`.
#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

/// A setting without a namespace is of `hiveconf`.
fn qualified(name: &str) -> String {
    if name.contains(':') { name.to_owned() } else { format!("hiveconf:{name}") }
}

impl Variables {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = qualified(name);
        name.strip_prefix("hiveconf:").map_or(Ok(()), |key| settings::check(key, value))?;
        self.0.insert(name, value.to_owned());
        Ok(())
    }

    pub fn reset(&mut self) {
        self.0.retain(|name, _| !name.starts_with("hiveconf:"));
    }

    pub fn setting(&self, name: &str) -> Option<String> {
        self.0.get(&qualified(name)).cloned().or_else(|| match name {
            "system:user.name" => whoami::fallible::username().ok(),
            _ => std::env::var(name.strip_prefix("env:")?).ok(),
        })
    }

    /// What SET prints for one name, or without one for all.
    pub fn listing(&self, name: &str) -> Vec<String> {
        match self.setting(name).or_else(|| self.setting(&format!("hivevar:{name}"))) {
            Some(value) => vec![format!("{name}={value}")],
            None if name.is_empty() || name == "-v" => self
                .0
                .iter()
                .map(|(name, value)| format!("{}={value}", name.trim_start_matches("hiveconf:")))
                .collect(),
            None => vec![format!("{name} is undefined")],
        }
    }

    pub fn for_jobs(&self) -> BTreeMap<String, String> {
        let all = self.0.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix("hiveconf:")?.to_owned(), value.clone()))
        });
        all.filter(|(key, _)| settings::is_used(key)).collect()
    }

    /// Hive leaves an unknown variable standing, and then counts the rows of the day `${day}`.
    pub fn substitute(&self, text: &str) -> Result<String> {
        let mut text = text.to_owned();
        if self
            .setting("hive.variable.substitute")
            .is_some_and(|value| value.eq_ignore_ascii_case("false"))
        {
            return Ok(text);
        }
        for _ in 0..DEPTH_MAX {
            let mut pieces = text.split("${");
            let mut replaced = pieces.next().unwrap_or_default().to_owned();
            let mut found_any = false;
            for piece in pieces {
                let is_name = |name: &str| {
                    !name.is_empty()
                        && name.chars().all(|c| c.is_alphanumeric() || "_.:-".contains(c))
                };
                let Some((name, after)) = piece.split_once('}').filter(|(name, _)| is_name(name))
                else {
                    replaced.extend(["${", piece]);
                    continue;
                };
                let value = self.setting(&format!("hivevar:{name}")).or_else(|| self.setting(name));
                let unknown = || {
                    Error::invalid(format!(
                        "${{{name}}} has no value; give it one with --hivevar, --hiveconf or SET"
                    ))
                };
                replaced.extend([&value.ok_or_else(unknown)?, after]);
                found_any = true;
                if replaced.len() > TEXT_BYTES_MAX {
                    return Err(Error::invalid(
                        "with its variables replaced, a statement may have at most 4 MiB",
                    ));
                }
            }
            if !found_any {
                return Ok(replaced);
            }
            text = replaced;
        }
        Err(Error::invalid(format!(
            "variables may name each other at most {DEPTH_MAX} deep; does one name itself?"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_nest_and_unknown_or_endless_ones_are_errors() {
        let mut variables = Variables::default();
        for (name, value) in [
            ("hivevar:day", "17"),
            ("table", "t_${day}"),
            ("hivevar:t_17", "x"),
            ("self", "${self}${self}"),
        ] {
            variables.set(name, value).unwrap();
        }
        assert_eq!(
            variables.substitute("${hiveconf:table} ${t_${day}} '${' $x").unwrap(),
            "t_17 x '${' $x"
        );
        assert!(
            variables
                .substitute("'${hivevar:dya}'")
                .unwrap_err()
                .message
                .starts_with("${hivevar:dya} has no value")
        );
        assert!(variables.substitute("${self}").is_err());
    }
}
