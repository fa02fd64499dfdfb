//! Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use kerf_protocol::{Error, ErrorKind, Result};
use tokio::signal::unix::{SignalKind, signal};

/// What a shell reports for a program that a closed pipe has ended.
const BROKEN_PIPE_EXIT: i32 = 141;
/// Work that ends sooner shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(300);

pub fn emit(bytes: &[u8]) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            std::process::exit(BROKEN_PIPE_EXIT)
        }
        written => written.map_err(|error| Error::from(error).about("standard output")),
    }
}

pub fn emit_line(line: impl Display) -> Result<()> {
    emit(format!("{line}\n").as_bytes())
}

/// Says one line to the user. A closed standard error is no reason to stop.
pub fn tell(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&message.to_string()));
}

/// Spells out control characters, so that users' text cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let spell =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}

pub fn local_time(ms: u64, format: &str) -> String {
    let time = chrono::DateTime::from_timestamp_millis(ms as i64).unwrap_or_default();
    time.with_timezone(&chrono::Local).format(format).to_string()
}

/// Counts bytes or rows, if standard error is a terminal. It leaves no trace when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(verb: &'static str, total_bytes: u64) -> Self {
        Self::styled(
            verb,
            Some(total_bytes),
            "{prefix} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}",
        )
    }

    pub fn of_rows(verb: &'static str) -> Self {
        Self::styled(verb, None, "{prefix} {human_pos} rows, {per_sec:0}")
    }

    fn styled(verb: &'static str, total: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template);
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        Self(
            bar.with_style(style.expect("the template is valid"))
                .with_prefix(verb)
                .with_finish(ProgressFinish::AndClear),
        )
    }

    pub fn advance(&self, bytes: u64) {
        if self.0.is_hidden() && self.0.elapsed() > BAR_DELAY {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(bytes);
    }

    pub fn set(&self, bytes: u64, total_bytes: u64) {
        self.0.set_length(total_bytes);
        self.0.set_position(bytes);
        self.advance(0);
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

/// Drops `work` when the user interrupts it, so that its caller can tidy up.
pub async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = work => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Err(interrupted())
}

pub fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "interrupted")
}
