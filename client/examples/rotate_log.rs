//! Writes a log in two flushes, rotates it, and reads it back.
//!
//! usage: rotate_log CREDENTIALS NAMENODE...

use futures::TryStreamExt;
use kerf_client::{Client, Credentials, Error, WriteOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let credentials = arguments
        .next()
        .ok_or_else(|| Error::invalid("usage: rotate_log CREDENTIALS NAMENODE..."))?;
    let namenodes: Vec<_> = arguments.map(|address| address.parse()).collect::<Result<_, _>>()?;
    let client = Client::new(&namenodes, Credentials::load(credentials.as_ref())?)?;

    let (live, rotated) = (client.resolve("logs/app.log")?, client.resolve("logs/app.log.1")?);
    client.make_directories(&client.resolve("logs")?).await?;
    let mut log = client.append(&live, Some(WriteOptions::default())).await?;
    log.write(b"started\n").await?;
    log.flush().await?;
    client.rename(&live, &rotated).await?;
    log.write(b"stopped\n").await?;
    log.close().await?;

    let pieces: Vec<_> =
        client.read_range(client.open(&rotated).await?, 0..u64::MAX).try_collect().await?;
    print!("{}", String::from_utf8_lossy(&pieces.concat()));
    Ok(client.trash(&rotated).await?)
}
