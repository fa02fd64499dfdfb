//! Runs a program over one partition's rows.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::error::Result as PlanResult;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use kerf_protocol::{Error, Result};
use kerf_scan::{LineSplitter, Scanner};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::mpsc::Sender;

use super::{Program, Stage};
use crate::environment::Environment;
use crate::failure::carry;
use crate::read::FILE_NAME;
use crate::text::file_rows;

const PIECE_BYTES: usize = 256 << 10;
const COMPLAINT_BYTES_KEPT: usize = 400;

/// Ends all that the program started, when the task ends or is cancelled.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// If the rows come with their file's name, each file gets a process of its own.
pub async fn run(
    stage: Arc<Stage>,
    mut input: SendableRecordBatchStream,
    environment: Arc<Environment>,
    partition: usize,
    results: Sender<PlanResult<RecordBatch>>,
) -> PlanResult<()> {
    let Program { command, arguments, environment: variables, .. } = &stage.program;
    let directory = prepare(&stage.program).map_err(carry)?;
    let file_of = |batch: &RecordBatch| {
        Some(batch.column_by_name(FILE_NAME)?.as_string::<i32>().iter().next()??.to_owned())
    };
    let mut next = input.try_next().await?;
    while let Some(file) = next.as_ref().map(file_of) {
        let mut child = Command::new("sh")
            .args(["-c", &format!("PATH=.:$PATH\n{command}")])
            .current_dir(directory.path())
            .env("mapreduce_task_partition", (environment.first_partition + partition).to_string())
            .envs(
                file.iter().flat_map(|file| {
                    [("mapreduce_map_input_file", file), ("map_input_file", file)]
                }),
            )
            .envs(variables.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let _group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let (mut to, from, complaints) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            while let Some(batch) =
                next.take_if(|batch| batch.num_rows() == 0 || file_of(batch) == file)
            {
                let lines =
                    file_rows(&batch.columns()[..arguments.len()], arguments, &stage.program.input)
                        .map_err(carry)?;
                // A program may stop reading early, as `head` does.
                if let Some(pipe) = &mut to
                    && pipe.write_all(&lines).await.is_err()
                {
                    to = None;
                }
                next = input.try_next().await?;
            }
            drop(to);
            PlanResult::Ok(())
        };
        let collect = async {
            collect(&stage, from.expect("it is piped"), &environment, &results).await.map_err(carry)
        };
        let ((), (), complaint) = tokio::try_join!(feed, collect, async {
            Ok(last_words(complaints.expect("it is piped")).await?)
        })?;
        let status = child.wait().await?;
        if !status.success() {
            return Err(carry(Error::invalid(format!(
                "the program `{command}' failed with {status}: {complaint}"
            ))));
        }
    }
    Ok(())
}

fn prepare(program: &Program) -> Result<tempfile::TempDir> {
    let directory = tempfile::Builder::new().prefix("kerf-task-").tempdir()?;
    for (name, bytes) in &program.files {
        kerf_protocol::Path::root().child(name)?;
        std::fs::File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o700)
            .open(directory.path().join(name))?
            .write_all(bytes)?;
    }
    Ok(directory)
}

async fn collect(
    stage: &Stage,
    mut from: impl AsyncRead + Unpin,
    environment: &Environment,
    results: &Sender<PlanResult<RecordBatch>>,
) -> Result<()> {
    let Program { command, output, results: columns, .. } = &stage.program;
    let mut scanner = Scanner::new(
        &format!("the output of `{command}'"),
        true,
        &output.clone().into(),
        columns,
        None,
    )?;
    let (mut splitter, mut piece) = (Some(LineSplitter::new(0..u64::MAX)), vec![0; PIECE_BYTES]);
    while let Some(mut lines) = splitter.take() {
        match from.read(&mut piece).await? {
            0 => lines.finish(|lines, offset| scanner.take(lines, offset))?,
            length => {
                splitter = lines
                    .feed(&piece[..length], |lines, offset| scanner.take(lines, offset))
                    .map(|()| Some(lines))?
            }
        }
        if scanner.is_full() || splitter.is_none() {
            let (batch, faults) = scanner.flush();
            environment.tally.lock().faults.add(faults);
            let batch = RecordBatch::try_new(stage.schema(), batch.columns().to_vec())
                .map_err(Error::invalid)?;
            results.send(Ok(batch)).await.map_err(Error::unavailable)?;
        }
    }
    Ok(())
}

async fn last_words(mut from: impl AsyncRead + Unpin) -> std::io::Result<String> {
    let mut kept = Vec::with_capacity(PIECE_BYTES / 16);
    while from.read_buf(&mut kept).await? > 0 {
        kept.drain(..kept.len().saturating_sub(COMPLAINT_BYTES_KEPT));
    }
    Ok(Vec::from_iter(String::from_utf8_lossy(&kept).split_whitespace()).join(" "))
}
