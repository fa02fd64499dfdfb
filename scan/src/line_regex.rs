//! Finds the groups of a regex that matches a whole line.
//!
//! A log's regex is a row of runs such as `\S+` and `[^"]*` that hardly ever step back. Taking
//! each run in one search is ten times as fast as a general engine, which gets the other cases:
//! lines that are not ASCII, rarer constructs, and whatever steps back too often.

use std::ops::Range;

use kerf_protocol::Result;
use memchr::{memchr, memrchr};
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

use crate::columns::Span;
use crate::java_regex::{JavaRegex, translate};

const UNSET: usize = usize::MAX;

pub(crate) struct LineRegex {
    general: JavaRegex,
    program: Option<Vec<Step>>,
    /// The start and the end of each group.
    slots: Vec<usize>,
    choices: Vec<Choice>,
}

enum Step {
    Literal(Box<[u8]>),
    Run(Box<Run>),
    Save(usize),
    /// Tries the first step, and then the second.
    Fork(usize, usize),
    Jump(usize),
    Start,
    End,
}

struct Run {
    members: [bool; 256],
    /// The bytes of a line that are no members, if there is at most one.
    only_outsider: Option<Option<u8>>,
    min: usize,
    max: usize,
    greedy: bool,
    /// The byte that must come next, if there is such a one.
    follower: Option<u8>,
}

enum Choice {
    Resume {
        step: usize,
        at: usize,
    },
    /// The run at this step may also end at these places.
    Ends {
        step: usize,
        ends: Range<usize>,
    },
    Restore {
        slot: usize,
        value: usize,
    },
}

impl LineRegex {
    pub fn new(pattern: &str) -> Result<Self> {
        let general = JavaRegex::whole(pattern)?;
        let (translated, possessive) = translate(pattern);
        let syntax = regex_syntax::parse(&translated).ok().filter(|_| !possessive);
        let slots = vec![UNSET; 2 * general.groups()];
        Ok(Self {
            general,
            program: syntax.and_then(|syntax| program(&syntax)),
            slots,
            choices: Vec::new(),
        })
    }

    /// Adds a span for each group, if the line matches.
    pub fn groups(&mut self, text: &[u8], line: Range<usize>, out: &mut Vec<Span>) -> Result<bool> {
        let bytes = &text[line.clone()];
        let span = |group: Option<Range<usize>>| {
            group.map_or(Span::Null, |group| {
                Span::At(line.start + group.start..line.start + group.end)
            })
        };
        if let Some(matches) = bytes.is_ascii().then(|| self.run(bytes)).flatten() {
            let groups = self.slots.as_chunks().0.iter().filter(|_| matches);
            out.extend(groups.map(|&[start, end]| span((end != UNSET).then_some(start..end))));
            return Ok(matches);
        }
        // A stand-in of the same length for each stray byte keeps the offsets true.
        let chunks = bytes.utf8_chunks();
        let valid: String =
            chunks.flat_map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len()]]).collect();
        let groups = self.general.groups_at(&valid, 0)?;
        out.extend(groups.iter().flatten().skip(1).cloned().map(span));
        Ok(groups.is_some())
    }

    /// `None` if it gives up.
    fn run(&mut self, line: &[u8]) -> Option<bool> {
        let Self { program, slots, choices, .. } = self;
        let program = program.as_ref()?;
        slots.fill(UNSET);
        choices.clear();
        let (mut step, mut at, mut steps_back) = (0, 0, 0..256);
        loop {
            let holds = match program.get(step) {
                None => return Some(true),
                Some(Step::Literal(literal)) => {
                    at += literal.len();
                    at <= line.len()
                        && literal
                            .iter()
                            .zip(&line[at - literal.len()..])
                            .all(|(one, other)| one == other)
                }
                Some(Step::Run(run)) => {
                    let ends = at + run.min..at + run.longest(&line[at..]) + 1;
                    run.choose(line, ends, step, choices).map(|end| at = end).is_some()
                }
                Some(&Step::Save(slot)) => {
                    choices.push(Choice::Restore {
                        slot,
                        value: std::mem::replace(&mut slots[slot], at),
                    });
                    true
                }
                Some(&Step::Fork(first, second)) => {
                    choices.push(Choice::Resume { step: second, at });
                    step = first;
                    continue;
                }
                Some(&Step::Jump(target)) => {
                    step = target;
                    continue;
                }
                Some(Step::Start) => at == 0,
                Some(Step::End) => at == line.len(),
            };
            step += 1;
            if holds {
                continue;
            }
            steps_back.next()?;
            (step, at) = loop {
                match choices.pop() {
                    None => return Some(false),
                    Some(Choice::Restore { slot, value }) => slots[slot] = value,
                    Some(Choice::Resume { step, at }) => break (step, at),
                    Some(Choice::Ends { step, ends }) => {
                        if let Step::Run(run) = &program[step]
                            && let Some(end) = run.choose(line, ends, step, choices)
                        {
                            break (step + 1, end);
                        }
                    }
                }
            };
        }
    }
}

impl Run {
    fn of(syntax: &Hir, min: u32, max: Option<u32>, greedy: bool) -> Option<Step> {
        let mut members = [false; 256];
        let mut add = |first: u32, last: u32| {
            (first..=last.min(127)).for_each(|byte| members[byte as usize] = true)
        };
        match syntax.kind() {
            HirKind::Class(Class::Unicode(class)) => {
                class.iter().for_each(|range| add(range.start().into(), range.end().into()))
            }
            HirKind::Literal(literal) if let [byte] = *literal.0 => add(byte.into(), byte.into()),
            _ => return None,
        }
        let mut outsiders =
            (0..128u8).filter(|byte| !members[usize::from(*byte)] && !b"\n\r".contains(byte));
        let only_outsider = Some(outsiders.next()).filter(|_| outsiders.next().is_none());
        let max = max.map_or(usize::MAX, |max| max as usize);
        Some(Step::Run(Box::new(Self {
            members,
            only_outsider,
            min: min as usize,
            max,
            greedy,
            follower: None,
        })))
    }

    #[inline(always)]
    fn longest(&self, rest: &[u8]) -> usize {
        let rest = &rest[..rest.len().min(self.max)];
        let end = match self.only_outsider {
            Some(outsider) => outsider.and_then(|outsider| memchr(outsider, rest)),
            None => rest.iter().position(|byte| !self.members[usize::from(*byte)]),
        };
        end.unwrap_or(rest.len())
    }

    /// Takes the best of the ends, and leaves the others as a choice.
    #[inline(always)]
    fn choose(
        &self,
        line: &[u8],
        ends: Range<usize>,
        step: usize,
        choices: &mut Vec<Choice>,
    ) -> Option<usize> {
        let best = if self.greedy { ends.clone().next_back() } else { ends.clone().next() }?;
        let end = match self.follower {
            Some(byte) if line.get(best) != Some(&byte) => {
                let candidates = &line[ends.start..ends.end.min(line.len())];
                ends.start
                    + if self.greedy {
                        memrchr(byte, candidates)
                    } else {
                        memchr(byte, candidates)
                    }?
            }
            _ => best,
        };
        if self.follower.is_none_or(|byte| self.members[usize::from(byte)]) {
            choices.push(Choice::Ends {
                step,
                ends: if self.greedy { ends.start..end } else { end + 1..ends.end },
            });
        }
        Some(end)
    }
}

fn program(syntax: &Hir) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    compile(syntax, &mut steps)?;
    steps.push(Step::End);
    let mut follower = None;
    for step in steps.iter_mut().rev() {
        match step {
            Step::Save(_) => {}
            Step::Literal(literal) => follower = literal.first().copied(),
            Step::Run(run) => run.follower = follower.take(),
            _ => follower = None,
        }
    }
    Some(steps)
}

fn compile(syntax: &Hir, steps: &mut Vec<Step>) -> Option<()> {
    match syntax.kind() {
        HirKind::Empty => {}
        HirKind::Literal(literal) => steps.push(Step::Literal(literal.0.clone())),
        HirKind::Class(_) => steps.push(Run::of(syntax, 1, Some(1), true)?),
        HirKind::Look(Look::Start) => steps.push(Step::Start),
        HirKind::Look(Look::End) => steps.push(Step::End),
        HirKind::Look(_) => return None,
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| compile(part, steps))?,
        HirKind::Capture(group) => {
            let slot = 2 * (group.index as usize - 1);
            steps.push(Step::Save(slot));
            compile(&group.sub, steps)?;
            steps.push(Step::Save(slot + 1));
        }
        HirKind::Alternation(options) => either(&Vec::from_iter(options), steps)?,
        HirKind::Repetition(Repetition { min, max, greedy, sub }) => {
            match (Run::of(sub, *min, *max, *greedy), min, max) {
                (Some(run), ..) => steps.push(run),
                (None, 0, Some(1)) if *greedy => either(&[sub, &Hir::empty()], steps)?,
                _ => return None,
            }
        }
    }
    Some(())
}

fn either(options: &[&Hir], steps: &mut Vec<Step>) -> Option<()> {
    let (last, others) = options.split_last()?;
    let mut jumps = Vec::new();
    for option in others {
        let fork = steps.len();
        steps.push(Step::Jump(UNSET));
        compile(option, steps)?;
        jumps.push(steps.len());
        steps.push(Step::Jump(UNSET));
        steps[fork] = Step::Fork(fork + 1, steps.len());
    }
    compile(last, steps)?;
    jumps.into_iter().for_each(|jump| steps[jump] = Step::Jump(steps.len()));
    Some(())
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_shortcut_finds_the_groups_that_the_general_engine_finds() {
        let pieces = [
            r"(\S+)",
            "([^,]*)",
            "(.*?)",
            "(.*)",
            " ",
            ",",
            "a",
            r"(\d{1,2})",
            r"(-|\d+)",
            "(?: (a+))?",
            "(a|a1|)",
            "[a1]+?",
            "^",
            "$",
            "(?i)(A*)",
        ];
        let (mut rng, mut matched) = (StdRng::seed_from_u64(4), 0);
        for _ in 0..400 {
            let pattern: String =
                (0..rng.random_range(1..6)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            let mut quick = LineRegex::new(&pattern).unwrap();
            assert!(quick.program.is_some(), "{pattern}");
            let mut general = LineRegex { program: None, ..LineRegex::new(&pattern).unwrap() };
            for _ in 0..60 {
                let line: Vec<u8> = (0..rng.random_range(0..7))
                    .map(|_| *b"a1 ,-".choose(&mut rng).unwrap())
                    .collect();
                let [got, want] = [&mut quick, &mut general].map(|regex| {
                    let mut spans = Vec::new();
                    (regex.groups(&line, 0..line.len(), &mut spans).unwrap(), spans)
                });
                assert_eq!(got, want, "{pattern} on {:?}", String::from_utf8_lossy(&line));
                matched += usize::from(got.0);
            }
        }
        assert!(matched > 2000, "{matched}");
    }
}
