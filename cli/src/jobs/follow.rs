//! Runs a job, and shows its progress, rows and notices.

use comfy_table::{Table, presets};
use kerf_client::{Client, JobListener};
use kerf_protocol::Result;
use kerf_protocol::job::{JobId, Summary, Work};

use crate::terminal::{Progress, emit, emit_line, interrupted, interruptible, printable, tell};

/// A longer result is drawn as several tables, so that it need not be held.
const TABLE_ROWS_MAX: usize = 5000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Bare,
    BareWithHeader,
    CsvWithHeader,
    /// Of escaped rows.
    Table,
}

struct Printer {
    style: Style,
    progress: Progress,
    /// For the bare style, until they are printed.
    columns: Option<Vec<String>>,
    table_rows: Vec<Vec<String>>,
    tables_drawn: usize,
}

/// An interrupt kills the job.
pub async fn follow(client: &Client, work: &Work, style: Style) -> Result<Summary> {
    let id = JobId::draw();
    let mut printer = Printer {
        style,
        progress: Progress::new("scan", 0),
        columns: None,
        table_rows: Vec::new(),
        tables_drawn: 0,
    };
    let outcome = interruptible(client.run_job(id, work, &mut printer)).await;
    printer.progress.clear();
    if outcome.as_ref().is_err_and(|error| *error == interrupted()) {
        // If it has not begun there is nothing to kill, and a second interrupt gives up.
        let _ = interruptible(client.kill_job(id)).await;
    }
    let summary = outcome?;
    printer.rows(&[])?;
    if !printer.table_rows.is_empty() || printer.tables_drawn == 0 {
        printer.draw_table()?;
    }
    summary.notices.iter().for_each(|notice| tell(format!("note: {notice}")));
    Ok(summary)
}

impl Printer {
    fn draw_table(&mut self) -> Result<()> {
        let Some(columns) = &self.columns else { return Ok(()) };
        let mut table = Table::new();
        table
            .load_preset(presets::ASCII_BORDERS_ONLY_CONDENSED)
            .set_header(columns.iter().map(|name| printable(name)));
        self.tables_drawn += 1;
        emit_line(table.add_rows(self.table_rows.drain(..)))
    }
}

impl JobListener for Printer {
    fn progress(&mut self, scanned_bytes: u64, input_bytes: u64) {
        self.progress.set(scanned_bytes, input_bytes);
    }

    fn columns(&mut self, names: Vec<String>) {
        self.columns = Some(names);
    }

    fn rows(&mut self, text: &[u8]) -> Result<()> {
        self.progress.clear();
        if self.style != Style::Table {
            match (self.columns.take(), self.style) {
                (Some(columns), Style::BareWithHeader) => emit_line(columns.join("\t"))?,
                (Some(columns), Style::CsvWithHeader) => {
                    csv::Writer::from_writer(std::io::stdout())
                        .write_record(columns)
                        .map_err(std::io::Error::from)?
                }
                _ => {}
            }
            return emit(text);
        }
        let shown = |cell: &str| {
            if cell == r"\N" { "NULL".to_owned() } else { printable(&cell.replace(r"\\", r"\")) }
        };
        for line in String::from_utf8_lossy(text).split_terminator('\n') {
            self.table_rows.push(line.split('\t').map(shown).collect());
            if self.table_rows.len() == TABLE_ROWS_MAX {
                self.draw_table()?;
            }
        }
        Ok(())
    }
}
