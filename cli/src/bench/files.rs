use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use kerf_protocol::{Error, Result};
use rand::prelude::*;

use crate::demo::clicklog::ClickLog;
use crate::terminal::emit_line;

const SMALL_FILE_BYTES: usize = 10_000;

pub async fn run(bytes: u64, small_files: usize, rounds: u8, peer: Option<String>) -> Result<()> {
    crate::cluster::connect().await?.cluster().await?;
    let inputs = tempfile::tempdir()?;
    make_inputs(inputs.path(), bytes, small_files)?;
    let own = vec![std::env::current_exe()?.to_string_lossy().into_owned(), "fs".to_owned()];
    let shells: Vec<Vec<String>> = [own]
        .into_iter()
        .chain(peer.map(|peer| peer.split(' ').map(str::to_owned).collect()))
        .collect();

    let directory = super::new_directory();
    let steps = [
        ("put a log", format!("-put log {directory}")),
        ("read it back", format!("-cat {directory}/log")),
        ("put random bytes", format!("-put random {directory}")),
        ("put small files", format!("-put -t 16 small {directory}")),
        ("list a directory", format!("-ls {directory}")),
    ];
    let mut seconds = vec![vec![Vec::new(); shells.len()]; steps.len()];
    for (number, shell) in
        shells.iter().enumerate().cycle().take(shells.len() * usize::from(rounds))
    {
        let time = |arguments: &str| time(shell, arguments, inputs.path());
        time(&format!("-mkdir -p {directory}"))?;
        let timed = steps
            .iter()
            .zip(&mut seconds)
            .try_for_each(|((_, step), times)| time(step).map(|took| times[number].push(took)));
        timed.and(time(&format!("-rm -r -skipTrash {directory}")))?;
    }
    for ((title, _), mut times) in steps.iter().zip(seconds) {
        times.iter_mut().for_each(|rounds| rounds.sort_by(f64::total_cmp));
        let medians: Vec<f64> = times.iter().map(|rounds| rounds[rounds.len() / 2]).collect();
        let beside = medians
            .get(1)
            .map(|peer| format!("   peer {peer:7.3} s   ratio {:.1}", peer / medians[0]));
        emit_line(format!("{title:<18} kerf {:7.3} s{}", medians[0], beside.unwrap_or_default()))?;
    }
    Ok(())
}

/// No step pays for what an earlier one left unsynced.
fn time(shell: &[String], arguments: &str, directory: &Path) -> Result<f64> {
    rustix::fs::sync();
    let (started, mut command) = (Instant::now(), Command::new(&shell[0]));
    let output = command
        .args(&shell[1..])
        .args(arguments.split(' '))
        .current_dir(directory)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .output();
    let output = output.map_err(|error| Error::from(error).about(&shell[0]))?;
    match output.status.success() {
        true => Ok(started.elapsed().as_secs_f64()),
        false => Err(Error::invalid(format!(
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))),
    }
}

fn make_inputs(directory: &Path, bytes: u64, small_files: usize) -> Result<()> {
    let (mut log, mut lines, mut rng) =
        (ClickLog::new(bytes, rand::random()), Vec::new(), SmallRng::from_os_rng());
    let (mut text, mut random) = (
        std::fs::File::create(directory.join("log"))?,
        std::fs::File::create(directory.join("random"))?,
    );
    while log.fill(&mut lines).map(|()| !lines.is_empty())? {
        text.write_all(&lines)?;
        rng.fill_bytes(&mut lines);
        random.write_all(&lines)?;
    }
    std::fs::create_dir(directory.join("small"))?;
    lines.resize(SMALL_FILE_BYTES, 0);
    (0..small_files).try_for_each(|number| {
        rng.fill_bytes(&mut lines);
        Ok(std::fs::write(directory.join(format!("small/{number}")), &lines)?)
    })
}
