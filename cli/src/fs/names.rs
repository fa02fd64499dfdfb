//! mkdir, mv and rm.

use kerf_protocol::namenode::Operation;
use kerf_protocol::{Error, ErrorKind, Result};

use super::Shell;
use crate::terminal::emit_line;

impl Shell {
    pub(super) async fn mkdir(&self) -> Result<()> {
        for text in &self.call.operands {
            let make = async {
                self.client
                    .transact(vec![Operation::MakeDirectory {
                        path: self.client.resolve(text)?,
                        parents: self.has("p"),
                    }])
                    .await
            };
            self.tolerate(make.await)?;
        }
        Ok(())
    }

    pub(super) async fn mv(&self) -> Result<()> {
        let (sources, target) = self.sources_and_target();
        let sources = self.glob_all(sources).await?;
        let (target, inside) = self.target(target, sources.len()).await?;
        for source in sources {
            let rename = async {
                let to = if inside { target.child(source.path.name())? } else { target.clone() };
                self.client.transact(vec![Operation::Rename { from: source.path, to }]).await
            };
            self.tolerate(rename.await)?;
        }
        Ok(())
    }

    pub(super) async fn rm(&self) -> Result<()> {
        let recursive = self.has("r") || self.has("R");
        for pattern in &self.call.operands {
            let matches = match self.glob(pattern).await {
                Err(error) if error.kind == ErrorKind::NotFound && self.has("f") => continue,
                matches => self.tolerate(matches)?.unwrap_or_default(),
            };
            for found in matches {
                let delete = Operation::Delete {
                    path: found.path.clone(),
                    recursive,
                    missing_ok: self.has("f"),
                };
                if found.is_directory && !recursive {
                    self.report(&Error::is_directory(&found.path));
                } else if self.tolerate(self.client.transact(vec![delete]).await)?.is_some() {
                    emit_line(format!("Deleted {}", found.path))?;
                }
            }
        }
        Ok(())
    }
}
