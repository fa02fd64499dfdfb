use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// An absolute path in the cluster, with no empty, `.` or `..` name, and within the limits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Path(String);

impl Path {
    pub const DEPTH_MAX: usize = 256;
    pub const NAME_BYTES_MAX: usize = 255;

    pub fn root() -> Self {
        Self("/".to_owned())
    }

    /// Where a user's relative paths start.
    pub fn home(user: &str) -> Result<Self> {
        Self::root().child("user")?.child(user)
    }

    /// Reads `text` as a shell in this directory would.
    pub fn resolve(&self, text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::invalid("a path cannot be empty"));
        }
        if text.split_once(":/").is_some_and(|(scheme, _)| !scheme.contains('/')) {
            let text = crate::job::without_keys(text);
            return Err(Error::invalid(format!(
                "`{text}': only paths in this cluster are supported; leave out the scheme and host, or list the host under `authorities`"
            )));
        }
        let start = if text.starts_with('/') { Self::root() } else { self.clone() };
        text.split('/').try_fold(start, |path, name| match name {
            "" | "." => Ok(path),
            ".." => Ok(path.parent().unwrap_or(path)),
            name => path.child(name),
        })
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        let path = format!("{}/{name}", self.0.trim_end_matches('/'));
        let fault = if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) {
            "not a valid name".to_owned()
        } else if name.len() > Self::NAME_BYTES_MAX {
            format!("a name may have at most {} bytes", Self::NAME_BYTES_MAX)
        } else if self.depth() >= Self::DEPTH_MAX {
            format!("a path may have at most {} levels", Self::DEPTH_MAX)
        } else {
            return Ok(Self(path));
        };
        Err(Error::invalid(format!("`{path}': {fault}")))
    }

    /// `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        match self.0.rsplit_once('/')? {
            (_, "") => None,
            ("", _) => Some(Self::root()),
            (parent, _) => Some(Self(parent.to_owned())),
        }
    }

    /// The last name; empty for the root.
    pub fn name(&self) -> &str {
        self.names().next_back().unwrap_or("")
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|name| !name.is_empty())
    }

    pub fn depth(&self) -> usize {
        self.names().count()
    }

    /// Whether this is `ancestor` or lies below it.
    pub fn is_within(&self, ancestor: &Self) -> bool {
        let mut names = self.names();
        ancestor.names().all(|name| names.next() == Some(name))
    }

    /// Where this is once `top`, which it lies within, has moved.
    pub fn moved(&self, top: &Self, to: &Self) -> Result<Self> {
        self.names().skip(top.depth()).try_fold(to.clone(), |path, name| path.child(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Path {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::root().resolve(&text)
    }
}

impl std::str::FromStr for Path {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::root().resolve(text)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_as_a_shell_does() {
        let home = Path::home("etl").unwrap();
        for (text, want) in [
            ("in/a.log", "/user/etl/in/a.log"),
            ("/g//2015/./05/../04/", "/g/2015/04"),
            ("../../..", "/"),
            ("/t/at=10:/x", "/t/at=10:/x"),
        ] {
            assert_eq!(home.resolve(text).unwrap().as_str(), want);
        }
    }

    #[test]
    fn refuses_other_file_systems_and_what_is_past_the_limits() {
        for text in ["", "s3://b/k", "file:/x", "hdfs://old/x", &"x".repeat(256), &"/x".repeat(257)]
        {
            assert!(Path::root().resolve(text).is_err(), "{text}");
        }
    }

    #[test]
    fn containment_goes_by_whole_names() {
        let path = |text: &str| text.parse::<Path>().unwrap();
        assert!(path("/a/b").is_within(&path("/a")));
        assert!(path("/a").is_within(&Path::root()));
        assert!(!path("/ab").is_within(&path("/a")));
    }
}
