//! Prints the history of jobs.

use indicatif::DecimalBytes;
use kerf_protocol::Result;
use kerf_protocol::job::{Report, State};
use serde_json::{Value, json};

use crate::terminal::{emit_line, local_time, printable};

const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S";

pub fn list(reports: &[Report], as_json: bool) -> Result<()> {
    if as_json {
        return emit_line(reports.iter().map(to_json).collect::<Value>());
    }
    reports.iter().try_for_each(|report| {
        let Report { id, owner, started_ms, .. } = report;
        let work: String = one_line(&report.description).chars().take(60).collect();
        emit_line(format!(
            "{id}  {:<9}  {}  {:>9}  {owner}  {work}",
            state(report),
            local_time(*started_ms, TIME_FORMAT),
            seconds(report)
        ))
    })
}

pub fn show(report: &Report, as_json: bool) -> Result<()> {
    if as_json {
        return emit_line(to_json(report));
    }
    let mut facts = vec![
        ("job", report.id.to_string()),
        ("work", one_line(&report.description)),
        ("owner", report.owner.clone()),
        ("state", state(report).to_owned()),
        ("started", local_time(report.started_ms, TIME_FORMAT)),
        ("took", seconds(report)),
        ("coordinator", format!("datanode-{}", report.coordinator)),
        ("runs", report.runs.to_string()),
        (
            "scanned",
            format!(
                "{} of {}",
                DecimalBytes(report.scanned_bytes),
                DecimalBytes(report.input_bytes)
            ),
        ),
    ];
    let (scans, local_scans) = scans(report);
    if let Some(percent) = (100 * local_scans).checked_div(scans) {
        facts.push((
            "locality",
            format!("{local_scans} of {scans} scan tasks were local ({percent}%)"),
        ));
    }
    for (number, stage) in (1..).zip(&report.stages) {
        let (finished, tasks, running, retries) =
            (stage.finished, stage.tasks, stage.running_on.len(), stage.retries);
        facts.push((
            "stage",
            format!(
                "{number}: {finished} of {tasks} tasks done, {running} running, {retries} retried"
            ),
        ));
    }
    match &report.state {
        State::Succeeded(summary) => {
            facts.push((
                "rows",
                format!("{} returned, {} written", summary.rows_returned, summary.rows_written),
            ));
            facts.extend(summary.notices.iter().map(|notice| ("note", notice.clone())));
        }
        State::Failed(error) => facts.push(("error", error.to_string())),
        State::Running | State::Killed => {}
    }
    facts.iter().try_for_each(|(name, value)| emit_line(format!("{name:<12} {}", printable(value))))
}

fn to_json(report: &Report) -> Value {
    let stages = report.stages.iter().map(|stage| {
        let running_on: Vec<String> = stage.running_on.iter().map(|node| format!("datanode-{node}")).collect();
        json!({"tasks": stage.tasks, "finished": stage.finished, "running_on": running_on, "retries": stage.retries})
    });
    let (summary, error) = match &report.state {
        State::Succeeded(summary) => (summary.clone(), None),
        State::Failed(error) => (Default::default(), Some(&error.message)),
        State::Running | State::Killed => Default::default(),
    };
    let (scans, local_scans) = scans(report);
    json!({
        "id": report.id.to_string(), "work": report.description, "owner": report.owner, "state": state(report), "error": error,
        "started_ms": report.started_ms, "elapsed_ms": report.elapsed_ms,
        "coordinator": format!("datanode-{}", report.coordinator), "runs": report.runs,
        "input_bytes": report.input_bytes, "scanned_bytes": report.scanned_bytes,
        "scans": scans, "local_scans": local_scans, "stages": stages.collect::<Value>(),
        "rows_returned": summary.rows_returned, "rows_written": summary.rows_written, "notes": summary.notices,
    })
}

/// All scan tasks, and the local ones.
fn scans(report: &Report) -> (u32, u32) {
    report
        .stages
        .iter()
        .fold((0, 0), |(all, local), stage| (all + stage.scans, local + stage.local_scans))
}

fn state(report: &Report) -> &'static str {
    match report.state {
        State::Running => "running",
        State::Succeeded(_) => "succeeded",
        State::Failed(_) => "failed",
        State::Killed => "killed",
    }
}

fn seconds(report: &Report) -> String {
    format!("{:.2} s", report.elapsed_ms as f64 / 1e3)
}

fn one_line(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}
