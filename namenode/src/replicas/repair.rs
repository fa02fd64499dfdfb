//! The leader's plan to give every block its replicas: in two racks, off draining nodes, and
//! evenly spread.
//!
//! It sweeps over all blocks again and again, so no event can be missed. Nothing here has to be
//! right for the data to be safe: a datanode deletes a replica only when others have proved theirs.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use kerf_protocol::health::{Census, Chore};
use kerf_protocol::{BlockId, NodeId};

use super::{Datanodes, Known};
use crate::namespace::{BlockState, Namespace};

/// What one datanode may have under way, as the source or the target.
const BUSY_MEBIBYTES_MAX: u32 = 512;
/// A chore that shows no effect for this long is planned anew.
const CHORE_PATIENCE: Duration = Duration::from_secs(30);
/// The next sweep finds the blocks that did not fit.
const NEEDY_MAX: usize = 1 << 20;
/// A replica moves when its holder is fuller than another node by this part of the holder's load.
const IMBALANCE: f64 = 0.2;

pub struct Repair {
    /// A datanode that is silent for less counts as a holder, so a restart starts no copying.
    delay: Duration,
    /// Since when this namenode listens.
    started: Instant,
    cursor: Option<BlockId>,
    counting: Census,
    pub census: Census,
    /// By the number of live replicas, so that the blocks in most danger come first.
    needy: BTreeSet<(usize, BlockId)>,
    under_way: HashMap<BlockId, UnderWay>,
    busy_mebibytes: HashMap<NodeId, u32>,
}

struct UnderWay {
    node: NodeId,
    /// `None` for a trim.
    source: Option<NodeId>,
    mebibytes: u32,
    since: Instant,
}

enum Need<'a> {
    Copy { sources: Vec<&'a Known>, avoid_rack: Option<&'a str> },
    Trim { victim: &'a Known, keepers: Vec<&'a Known> },
    Move { sources: Vec<&'a Known>, target: &'a Known },
}

/// The cluster as of one moment.
struct Survey<'a> {
    nodes: &'a Datanodes,
    state: &'a Namespace,
    now: Instant,
    delay: Duration,
    /// Live, and not draining.
    serving: Vec<&'a Known>,
    /// Those, and the ones that may yet come back.
    counted: usize,
    has_racks: bool,
    emptiest: Option<&'a Known>,
}

impl Repair {
    pub fn new(delay: Duration, now: Instant) -> Self {
        let (counting, census, needy, under_way, busy_mebibytes) = Default::default();
        Self {
            delay,
            started: now,
            cursor: None,
            counting,
            census,
            needy,
            under_way,
            busy_mebibytes,
        }
    }

    pub fn chores(&self) -> u64 {
        self.under_way.len() as u64
    }

    /// Looks at up to `count` more blocks. Returns whether that ended a pass over all of them.
    pub fn sweep(
        &mut self,
        nodes: &Datanodes,
        state: &Namespace,
        count: usize,
        now: Instant,
    ) -> bool {
        let (survey, mut seen) = (Survey::new(nodes, state, self.delay, now), 0);
        for &(block, wishes) in state.blocks_after(self.cursor).take(count) {
            (self.cursor, seen) = (Some(block), seen + 1);
            if wishes.replication == 0 {
                continue;
            }
            let live = nodes.good_holders(block).filter(|known| known.is_live(now)).count();
            self.counting.blocks += 1;
            self.counting.missing += u64::from(live == 0);
            self.counting.under_replicated +=
                u64::from(live > 0 && live < nodes.known.len().min(wishes.replication.into()));
            let (rank, room) = match survey.need(block, wishes) {
                None => continue,
                Some(Need::Move { .. }) => (usize::MAX, NEEDY_MAX / 1024),
                // Blocks in danger are let in even when less urgent ones have filled the queue.
                Some(_) => (live, if live == 1 { 2 * NEEDY_MAX } else { NEEDY_MAX }),
            };
            if self.needy.len() < room {
                self.needy.insert((rank, block));
            }
        }
        if seen < count {
            (self.cursor, self.census) = (None, std::mem::take(&mut self.counting));
        }
        seen < count
    }

    /// Gives datanodes chores for the neediest blocks, as far as they have room for more.
    pub fn dispatch(&mut self, nodes: &mut Datanodes, state: &Namespace, now: Instant) {
        self.settle(nodes, now);
        // Until then, a datanode that has not reported may only be slow.
        if now < self.started + self.delay {
            return self.needy.clear();
        }
        let (survey, mut chores) = (Survey::new(nodes, state, self.delay, now), Vec::new());
        let mut idle = survey.serving.iter().filter(|known| self.is_idle(known)).count();
        let mut waiting = Vec::new();
        while idle > 0
            && waiting.len() < 16 * survey.serving.len() + 1024
            && let Some((rank, block)) = self.needy.pop_first()
        {
            let wishes = state.block(block).filter(|_| !self.under_way.contains_key(&block));
            let Some((wishes, need)) =
                wishes.and_then(|wishes| Some((wishes, survey.need(block, wishes)?)))
            else {
                continue;
            };
            let Some((node, source, chore)) = self.assign(&survey, block, wishes, need) else {
                waiting.push((rank, block));
                continue;
            };
            let mebibytes = wishes.mebibytes.into();
            for involved in [node].into_iter().chain(source) {
                *self.busy_mebibytes.entry(involved.node()).or_default() += mebibytes;
                idle = idle.saturating_sub(usize::from(
                    !self.is_idle(involved) && !state.is_draining(involved.node()),
                ));
            }
            self.under_way.insert(
                block,
                UnderWay {
                    node: node.node(),
                    source: source.map(Known::node),
                    mebibytes,
                    since: now,
                },
            );
            chores.push((node.node(), block, chore));
        }
        // If nothing could be done for these, the sweep brings them back, behind the ones that wait.
        self.needy.extend(waiting.into_iter().filter(|_| !self.under_way.is_empty()));
        for (node, block, chore) in chores {
            nodes.known.entry(node).and_modify(|known| known.orders.chores.push((block, chore)));
        }
    }

    /// Forgets the chores that are done, or that will not be.
    fn settle(&mut self, nodes: &Datanodes, now: Instant) {
        self.busy_mebibytes.clear();
        self.under_way.retain(|block, chore| {
            let is_holder = |known: &Known| known.node() == chore.node;
            let holds = nodes.good_holders(*block).any(is_holder);
            let is_open = if chore.source.is_some() {
                !holds
            } else {
                holds || nodes.damaged_holders(*block).any(is_holder)
            };
            let goes_on = is_open
                && now < chore.since + CHORE_PATIENCE
                && nodes.known.get(&chore.node).is_some_and(|known| known.is_live(now));
            for node in [chore.node].into_iter().chain(chore.source).filter(|_| goes_on) {
                *self.busy_mebibytes.entry(node).or_default() += chore.mebibytes;
            }
            goes_on
        });
    }

    fn busy_mebibytes(&self, known: &Known) -> u32 {
        self.busy_mebibytes.get(&known.node()).copied().unwrap_or(0)
    }

    fn is_idle(&self, known: &Known) -> bool {
        self.busy_mebibytes(known) < BUSY_MEBIBYTES_MAX
    }

    /// Who does it, and from whom it reads.
    fn assign<'a>(
        &self,
        survey: &Survey<'a>,
        block: BlockId,
        wishes: BlockState,
        need: Need<'a>,
    ) -> Option<(&'a Known, Option<&'a Known>, Chore)> {
        let locations =
            |nodes: &[&Known]| nodes.iter().map(|known| known.datanode.location).collect();
        let (mut sources, target) = match need {
            Need::Trim { victim, keepers } => {
                return self
                    .is_idle(victim)
                    .then(|| (victim, None, Chore::Trim(locations(&keepers))));
            }
            Need::Move { sources, target } => {
                // The loads that were reported do not show the moves under way.
                let mebibytes = self.busy_mebibytes(target) + u32::from(wishes.mebibytes);
                survey.is_worth_moving(&sources, target, mebibytes).then_some((sources, target))?
            }
            Need::Copy { sources, avoid_rack } => {
                let lacks = |known: &Known| {
                    survey.nodes.good.of(block).all(|holder| holder != known.node())
                };
                let (before, after) =
                    survey.serving.split_at(rand::random_range(0..=survey.serving.len()));
                let mut targets = after
                    .iter()
                    .chain(before)
                    .filter(|known| known.has_room() && self.is_idle(known) && lacks(known));
                let elsewhere = targets.clone().find(|known| Some(&*known.site.rack) != avoid_rack);
                let is_short = sources.len() < wishes.replication.into();
                (sources, *elsewhere.or_else(|| targets.next().filter(|_| is_short))?)
            }
        };
        sources.sort_by_key(|known| self.busy_mebibytes(known));
        (self.is_idle(sources[0]) && self.is_idle(target))
            .then(|| (target, Some(sources[0]), Chore::Copy(locations(&sources))))
    }
}

fn load(known: &Known, added_bytes: f64) -> f64 {
    (known.site.used_bytes as f64 + added_bytes) / known.site.capacity_bytes.max(1) as f64
}

fn spans_racks<'a>(mut nodes: impl Iterator<Item = &'a Known>) -> bool {
    nodes.next().is_some_and(|first| nodes.any(|other| other.site.rack != first.site.rack))
}

impl<'a> Survey<'a> {
    fn new(nodes: &'a Datanodes, state: &'a Namespace, delay: Duration, now: Instant) -> Self {
        let mut survey = Self {
            nodes,
            state,
            now,
            delay,
            serving: Vec::new(),
            counted: 0,
            has_racks: false,
            emptiest: None,
        };
        let counted: Vec<&Known> =
            nodes.known.values().filter(|known| survey.counts(known)).collect();
        survey.counted = counted.len();
        survey.serving = counted.into_iter().filter(|known| known.is_live(now)).collect();
        survey.has_racks = spans_racks(survey.serving.iter().copied());
        let roomy = survey.serving.iter().copied().filter(|known| known.has_room());
        survey.emptiest = roomy.min_by(|one, other| load(one, 0.0).total_cmp(&load(other, 0.0)));
        survey
    }

    fn counts(&self, known: &Known) -> bool {
        (known.is_live(self.now) || self.now < known.heard + self.delay)
            && !self.state.is_draining(known.node())
    }

    fn need(&self, block: BlockId, wishes: BlockState) -> Option<Need<'a>> {
        let holders = Vec::from_iter(self.nodes.good_holders(block));
        let holders = holders.iter().copied();
        let live: Vec<&Known> = holders.clone().filter(|known| known.is_live(self.now)).collect();
        let first = *live.first()?;
        let wanted = self.counted.min(wishes.replication.into()).max(1);
        let counted = holders.filter(|known| self.counts(known));
        let is_in_one_rack = wanted > 1 && self.has_racks && !spans_racks(counted.clone());
        if counted.clone().count() < wanted || is_in_one_rack {
            let avoid_rack =
                is_in_one_rack.then(|| &*counted.clone().next().unwrap_or(first).site.rack);
            return Some(Need::Copy { sources: live, avoid_rack });
        }

        let mut keepers: Vec<&Known> =
            live.iter().copied().filter(|known| self.counts(known)).collect();
        let draining = live.iter().copied().find(|known| !self.counts(known));
        let unwanted = draining
            .or_else(|| self.nodes.damaged_holders(block).find(|known| known.is_live(self.now)));
        if keepers.len() < wanted {
            return None;
        }
        if let Some(victim) =
            unwanted.or_else(|| self.most_dispensable(&keepers).filter(|_| keepers.len() > wanted))
        {
            keepers.retain(|known| known.node() != victim.node());
            return Some(Need::Trim { victim, keepers });
        }
        let target = self
            .emptiest
            .filter(|target| keepers.iter().all(|known| known.node() != target.node()))?;
        self.is_worth_moving(&keepers, target, wishes.mebibytes.into())
            .then_some(Need::Move { sources: keepers, target })
    }

    /// The fullest holder without which the others are still in two racks.
    fn most_dispensable(&self, holders: &[&'a Known]) -> Option<&'a Known> {
        let others = |without: &Known| {
            let node = without.node();
            holders.iter().copied().filter(move |known| known.node() != node)
        };
        let is_needed = |known: &Known| {
            holders.len() > 2 && spans_racks(holders.iter().copied()) && !spans_racks(others(known))
        };
        holders
            .iter()
            .copied()
            .filter(|known| !is_needed(known))
            .max_by(|one, other| load(one, 0.0).total_cmp(&load(other, 0.0)))
    }

    /// A move is a copy, after which the most dispensable replica is trimmed.
    fn is_worth_moving(&self, holders: &[&'a Known], target: &'a Known, mebibytes: u32) -> bool {
        let bytes = f64::from(mebibytes) * f64::from(1 << 20);
        let gains = |giver: &&Known| load(giver, -bytes) * (1.0 - IMBALANCE) > load(target, bytes);
        holders.iter().any(gains)
            && self.most_dispensable(&[holders, &[target]].concat()).as_ref().is_some_and(gains)
    }
}
