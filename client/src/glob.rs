use globset::GlobBuilder;
use kerf_protocol::namenode::Status;
use kerf_protocol::{Error, Path, Result};

use crate::Client;

impl Client {
    /// What matches `pattern`, by path. Each name may hold `*`, `?`, `[a-z]`, `[^a]` and `{a,b}`;
    /// a backslash makes the next character plain. No match at all is an error.
    pub async fn glob(&self, pattern: &Path) -> Result<Vec<Status>> {
        let is_pattern = |name: &str| name.contains(['*', '?', '[', '{', '\\']);
        if !pattern.names().any(is_pattern) {
            return Ok(vec![self.status(pattern).await?]);
        }
        let mut matches = vec![self.status(&Path::root()).await?];
        for name in pattern.names() {
            let glob = GlobBuilder::new(name).backslash_escape(true).empty_alternates(true).build();
            let glob =
                glob.map_err(|error| Error::invalid(format!("`{pattern}': {}", error.kind())))?;
            let matcher = glob.compile_matcher();
            for parent in std::mem::take(&mut matches).iter().filter(|found| found.is_directory) {
                if is_pattern(name) {
                    let entries = self.list(&parent.path).await?.into_iter();
                    matches.extend(entries.filter(|entry| matcher.is_match(entry.path.name())));
                } else {
                    matches.extend(self.find(&parent.path.child(name)?).await?);
                }
            }
        }
        if matches.is_empty() { Err(Error::no_such_path(pattern)) } else { Ok(matches) }
    }
}
