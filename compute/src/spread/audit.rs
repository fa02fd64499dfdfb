//! Proves that a result counts every row once, whatever the scheduler did after a failure.
//!
//! From the result backwards: each stage must have read, of each partition of the stage before
//! it, exactly one task, and all of that task's outputs once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use kerf_warehouse::Tally;

pub struct StageRecord {
    pub partitions: usize,
    /// If so, two tasks of one partition may yield different rows, here and in later stages.
    pub has_limit: bool,
    pub has_exchange: bool,
    /// By task.
    pub finished: BTreeMap<usize, Finished>,
}

pub struct Finished {
    pub partition: usize,
    /// Of its whole stage, at the time when it started.
    pub intakes: Arc<Vec<Intake>>,
    /// Those that have rows.
    pub outputs: BTreeSet<usize>,
    pub tally: Tally,
}

/// What one reader in a plan takes from one stage.
pub struct Intake {
    pub stage: usize,
    /// A task and one of its outputs.
    pub pieces: Vec<(usize, usize)>,
}

pub fn audit(stages: &BTreeMap<usize, StageRecord>, result: &Intake) -> Result<Tally, String> {
    let first_limited =
        stages.iter().find(|(_, stage)| stage.has_limit).map_or(usize::MAX, |(id, _)| *id);
    let (mut unchecked, mut seen_plans) = (vec![result], HashSet::new());
    let (mut counted, mut tally) = (HashMap::new(), Tally::default());
    while let Some(intake) = unchecked.pop() {
        let id = intake.stage;
        let stage = stages.get(&id).ok_or(format!("stage {id} never ran"))?;
        for (task, finished) in
            sources(stage, intake).map_err(|fault| format!("in stage {id}, {fault}"))?
        {
            match counted.insert((id, finished.partition), task) {
                None => tally.add(finished.tally.clone()),
                Some(other) if other != task && id >= first_limited => {
                    return Err(format!(
                        "in stage {id}, two runs of partition {} were mixed",
                        finished.partition
                    ));
                }
                Some(_) => {}
            }
            if seen_plans.insert(Arc::as_ptr(&finished.intakes)) {
                unchecked.extend(finished.intakes.iter());
            }
        }
    }
    Ok(tally)
}

/// The one task of each partition that the intake stands on.
fn sources<'a>(
    stage: &'a StageRecord,
    intake: &Intake,
) -> Result<Vec<(usize, &'a Finished)>, String> {
    if stage.has_exchange {
        return Err("rows were exchanged within a task".to_owned());
    }
    let mut taken: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
    for &(task, output) in &intake.pieces {
        if !taken.entry(task).or_default().insert(output) {
            return Err(format!("an output of task {task} was read twice"));
        }
    }
    let mut chosen = HashMap::new();
    for (task, outputs) in taken {
        let finished =
            stage.finished.get(&task).ok_or(format!("task {task} was read but never finished"))?;
        if !outputs.is_superset(&finished.outputs) {
            return Err(format!("an output of task {task} was left out"));
        }
        if chosen.insert(finished.partition, (task, finished)).is_some() {
            return Err(format!("partition {} was read twice", finished.partition));
        }
    }
    // A task without rows leaves nothing to read.
    for (task, finished) in
        stage.finished.iter().rev().filter(|(_, finished)| finished.outputs.is_empty())
    {
        chosen.entry(finished.partition).or_insert((*task, finished));
    }
    (0..stage.partitions)
        .map(|partition| {
            chosen.remove(&partition).ok_or(format!("partition {partition} was left out"))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Pieces = &'static [(usize, usize)];
    const WHOLE: Pieces = &[(0, 0), (0, 1), (1, 0), (1, 1)];
    const WHOLE_AFTER_RETRY: Pieces = &[(0, 0), (0, 1), (3, 0), (3, 1)];

    /// Stage 1 has partitions 0, 1 and an empty 2; task 3 ran partition 1 again. The two tasks of
    /// stage 2 read the given pieces of it. Returns the bytes scanned.
    fn audit_with(first: Pieces, second: Pieces, has_limit: bool) -> Result<u64, String> {
        let task = |partition, outputs: &[usize], pieces: Option<Pieces>| {
            let mut tally = Tally::default();
            tally.scanned_bytes = if pieces.is_none() { 100 } else { 0 };
            let intakes = Arc::new(Vec::from_iter(
                pieces.map(|pieces| Intake { stage: 1, pieces: pieces.to_vec() }),
            ));
            Finished { partition, intakes, outputs: outputs.iter().copied().collect(), tally }
        };
        let scans = [
            task(0, &[0, 1], None),
            task(1, &[0, 1], None),
            task(2, &[], None),
            task(1, &[0, 1], None),
        ];
        let sums = [task(0, &[0], Some(first)), task(1, &[1], Some(second))];
        let stages = BTreeMap::from([
            (
                1,
                StageRecord {
                    partitions: 3,
                    has_limit,
                    has_exchange: false,
                    finished: (0..).zip(scans).collect(),
                },
            ),
            (
                2,
                StageRecord {
                    partitions: 2,
                    has_limit: false,
                    has_exchange: false,
                    finished: (0..).zip(sums).collect(),
                },
            ),
        ]);
        audit(&stages, &Intake { stage: 2, pieces: vec![(0, 0), (1, 1)] })
            .map(|tally| tally.scanned_bytes)
    }

    #[test]
    fn a_retry_counts_once() {
        assert_eq!(audit_with(WHOLE, WHOLE, false), Ok(300));
        assert_eq!(audit_with(WHOLE, WHOLE_AFTER_RETRY, false), Ok(300));
    }

    #[test]
    fn every_way_to_lose_or_repeat_rows_is_caught() {
        let faults: [(Pieces, &str); 5] = [
            (&[(0, 0), (0, 1), (1, 0), (1, 1), (3, 0), (3, 1)], "partition 1 was read twice"),
            (&[(0, 0), (0, 1), (1, 0), (1, 1), (1, 1)], "an output of task 1 was read twice"),
            (&[(0, 0), (0, 1), (1, 0)], "an output of task 1 was left out"),
            (&[(0, 0), (0, 1)], "partition 1 was left out"),
            (&[(0, 0), (0, 1), (9, 0)], "task 9 was read but never finished"),
        ];
        for (pieces, fault) in faults {
            assert_eq!(audit_with(WHOLE, pieces, false), Err(format!("in stage 1, {fault}")));
        }
        assert!(audit_with(WHOLE, WHOLE_AFTER_RETRY, true).unwrap_err().contains("were mixed"));
    }
}
