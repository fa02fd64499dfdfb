//! Cuts a scan's files into ranges, and deals the ranges out to tasks in their order.

use std::ops::Range;

use kerf_client::DataFile;
use kerf_protocol::NodeId;
use kerf_scan::LINE_BYTES_MAX;
use serde::{Deserialize, Serialize};

/// Files are cut only at multiples of this, which are the starts of frames.
const GRAIN_BYTES: u64 = 1 << 20;
const TASK_BYTES_MAX: u64 = 256 << 20;
/// More tasks than slots even out nodes of different speed.
const TASKS_PER_SLOT: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub enum Parallelism {
    /// In one process: an equal share for each.
    Threads(usize),
    /// On a cluster: short tasks, whose blocks all lie on one node.
    Slots(usize),
}

/// How a file may be cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Cuts {
    Nowhere,
    AtLines,
    /// A reader takes the groups of rows that start in its range, and needs the file's footer.
    AtGroups,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    /// With only the blocks that the reader can touch.
    pub file: DataFile,
    pub range: Range<u64>,
    /// The nodes that hold the range, or the start of a file that is not cut. None for an object.
    pub holders: Vec<NodeId>,
    pub partition_values: Vec<String>,
    /// Its place among the scan's formats.
    pub format: usize,
}

/// Takes each file as one split. Returns at least one task, which may have nothing to read.
pub fn deal(files: Vec<(Split, Cuts)>, parallelism: Parallelism) -> Vec<Vec<Split>> {
    let total: u64 = files.iter().map(|(whole, _)| whole.file.bytes).sum();
    let (task_bytes, by_holder) = match parallelism {
        Parallelism::Threads(threads) => (total.div_ceil(threads as u64), false),
        Parallelism::Slots(slots) => {
            (total.div_ceil(slots as u64 * TASKS_PER_SLOT).min(TASK_BYTES_MAX), true)
        }
    };
    let task_bytes = task_bytes.max(1).next_multiple_of(GRAIN_BYTES);

    let mut tasks: Vec<Vec<Split>> = Vec::new();
    let (mut room, mut task_holders) = (0u64, Vec::new());
    for (mut whole, cuts) in files {
        let (blocks, mut block_start) = (std::mem::take(&mut whole.file.blocks), 0);
        for index in 0.. {
            let holders: Vec<NodeId> = blocks
                .get(index)
                .iter()
                .flat_map(|located| &located.holders)
                .map(|holder| holder.node)
                .collect();
            let block = blocks.get(index).filter(|_| cuts != Cuts::Nowhere);
            let (mut start, block_end) = (
                block_start,
                block.map_or(whole.file.bytes, |located| block_start + located.block.bytes),
            );
            while start < block_end {
                task_holders.retain(|node| holders.contains(node));
                if room == 0 || by_holder && task_holders.is_empty() && !holders.is_empty() {
                    tasks.push(Vec::new());
                    (room, task_holders) = (task_bytes, holders.clone());
                }
                let end = if cuts == Cuts::Nowhere {
                    block_end
                } else {
                    block_end.min(start + room.next_multiple_of(GRAIN_BYTES))
                };
                let mut split =
                    Split { range: start..end, holders: holders.clone(), ..whole.clone() };
                if cuts == Cuts::AtLines && block.is_some() {
                    let mut next_start = block_start;
                    let reachable = blocks[index..].iter().take_while(|located| {
                        let start = next_start;
                        next_start += located.block.bytes;
                        start <= end + LINE_BYTES_MAX as u64
                    });
                    (split.file.blocks, split.file.first_block_start) =
                        (reachable.cloned().collect(), block_start);
                } else {
                    split.file.blocks = blocks.clone();
                }
                tasks.last_mut().expect("there was room, or a task was added").push(split);
                (room, start) = (room.saturating_sub(end - start), end);
            }
            if block_end >= whole.file.bytes {
                break;
            }
            block_start = block_end;
        }
    }
    if tasks.is_empty() { vec![Vec::new()] } else { tasks }
}

#[cfg(test)]
mod tests {
    use kerf_protocol::BlockId;
    use kerf_protocol::datanode::Location;
    use kerf_protocol::namenode::{Block, File, LocatedBlock};
    use rand::prelude::*;

    use super::*;

    fn random_file(rng: &mut StdRng, number: usize) -> File {
        let (block_bytes, count) =
            (rng.random_range(1..=128) * GRAIN_BYTES, rng.random_range(0..9));
        let block = |index| {
            let bytes =
                if index + 1 == count { rng.random_range(1..=block_bytes) } else { block_bytes };
            let nodes = (0..5).choose_multiple(rng, 2).into_iter();
            let holders = nodes
                .map(|node| Location { node: NodeId(node), address: ([127, 0, 0, 1], 1).into() });
            LocatedBlock {
                block: Block { id: BlockId(index), bytes },
                holders: holders.collect(),
                damaged: false,
            }
        };
        File {
            path: format!("/{number}").parse().unwrap(),
            blocks: (0..count).map(block).collect(),
        }
    }

    #[test]
    fn the_ranges_tile_each_file_in_order_and_each_task_has_a_holder() {
        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let files: Vec<File> =
                (0..seed as usize % 6).map(|number| random_file(&mut rng, number)).collect();
            let cuts = [Cuts::AtLines, Cuts::AtGroups][seed as usize % 2];
            let whole = |file: &File| Split {
                file: file.clone().into(),
                range: 0..0,
                holders: Vec::new(),
                partition_values: Vec::new(),
                format: 0,
            };
            let inputs: Vec<_> = files.iter().map(|file| (whole(file), cuts)).collect();
            let (local, spread) = (
                deal(inputs.clone(), Parallelism::Threads(3)),
                deal(inputs, Parallelism::Slots(6)),
            );
            assert!(local.len() <= 3, "seed {seed}");
            for task in &spread {
                let holds_all =
                    |node| task.iter().all(|split| split.holders.contains(&NodeId(node)));
                assert!((0..5).any(holds_all), "seed {seed}");
            }
            for tasks in [local, spread] {
                let mut splits = tasks.iter().flatten().peekable();
                for file in &files {
                    let mut covered = 0;
                    while let Some(split) = splits.next_if(|split| split.file.uri.path == file.path)
                    {
                        assert_eq!(split.range.start, covered, "seed {seed}");
                        covered = split.range.end;
                        let needed = file.bytes().min(covered + LINE_BYTES_MAX as u64 + 1);
                        assert!(
                            split.file.first_block_start
                                + split
                                    .file
                                    .blocks
                                    .iter()
                                    .map(|located| located.block.bytes)
                                    .sum::<u64>()
                                >= needed,
                            "seed {seed}"
                        );
                    }
                    assert_eq!(covered, file.bytes(), "seed {seed}");
                }
            }
        }
    }
}
