use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use kerf_protocol::namenode::{Content, Operation};
use kerf_protocol::{LeaseId, Path, Result};

use crate::terminal::emit_line;

const DIRECTORIES: usize = 100;

/// Each caller waits for its answer before it makes its next call.
pub async fn run(files: usize, callers: usize) -> Result<()> {
    let (client, root) =
        (crate::cluster::connect().await?, super::new_directory().parse::<Path>()?);
    for directory in 0..DIRECTORIES {
        client.make_directories(&root.child(&format!("d{directory}"))?).await?;
    }
    let call = async |step: &str, number: usize| {
        let name = |suffix| root.resolve(&format!("d{}/f{number}{suffix}", number % DIRECTORIES));
        match step {
            "create" => {
                let content = Content { replication: 3, blocks: Vec::new() };
                let create = Operation::CreateFile {
                    path: name("")?,
                    lease: LeaseId::default(),
                    content,
                    overwrite: false,
                };
                client.transact(vec![create]).await.map(drop)
            }
            "stat" => client.status(&name("")?).await.map(drop),
            "rename" => client.rename(&name("")?, &name(".old")?).await,
            _ => client.delete(&name(".old")?).await,
        }
    };
    let measure = async {
        for step in ["create", "stat", "rename", "delete"] {
            let started = Instant::now();
            stream::iter(0..files)
                .map(|number| call(step, number))
                .buffer_unordered(callers)
                .try_collect::<()>()
                .await?;
            emit_line(format!("{step} {:.0}/s", files as f64 / started.elapsed().as_secs_f64()))?;
        }
        Ok(())
    };
    let measured: Result<()> = measure.await;
    measured.and(client.delete(&root).await)
}
