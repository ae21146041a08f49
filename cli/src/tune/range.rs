//! Tunes one range of tokens.
//!
//! The search runs at the top of the range. Its pick then duels with the default and with stock at
//! both ends, in fresh rounds. Where the ends disagree, bisection finds the crossover.

use anyhow::{Context, Result};
use ggml_rs_dispatch::{Entry, Key, Tokens};
use ggml_rs_ops::matmul::Choice;
use ggml_rs_tuning::profile::Record;

use super::rig::{Check, Contender, Rig, interleave};
use super::search::fastest;
use super::verdict::{Duel, ROUNDS, Verdict};

/// Enough to place a crossover within an eighth of the range.
const BISECTIONS: usize = 3;
const ROUTED_TILED_TOKENS: usize = 8;

pub struct Task {
    pub key: Key,
    pub tokens: Tokens,
    pub has_stock: bool,
    /// A choice that did well nearby.
    pub hint: Option<Choice>,
}

/// Who meets in the duels.
struct Field {
    /// The default, unless it is the built-in one, which changes with the number of tokens.
    fixed_default: Option<Choice>,
    challenger: Option<Choice>,
    has_stock: bool,
}

/// Records that cover the task's range.
pub fn tune(rig: &mut dyn Rig, task: &Task) -> Result<Vec<Record>> {
    let Tokens { first, last } = task.tokens;
    let offer = rig.offer(last)?;
    let mut candidates: Vec<_> = offer.candidates.iter().map(|text| text.0).collect();
    // The last resort spends a whole tile on each routed token. With many it cannot win, and on a
    // small card one launch could outlast the driver's watchdog.
    if task.key.routing.is_some() && last > ROUTED_TILED_TOKENS {
        candidates.retain(|&choice| choice != Choice::Tiled);
    }
    let hint = task.hint.filter(|hint| candidates.contains(hint));
    let leads: Vec<_> = [offer.default.0].into_iter().chain(hint).collect();
    let field = Field {
        fixed_default: (!offer.is_built_in).then_some(offer.default.0),
        challenger: fastest(rig, last, &leads, &candidates)?.filter(|&c| c != offer.default.0),
        has_stock: task.has_stock,
    };

    let mut duels = vec![field.duel(rig, last)?];
    if first < last {
        duels.insert(0, field.duel(rig, first)?);
    }
    for _ in 0..BISECTIONS {
        let is_open = |[a, b]: &[Duel; 2]| a.tokens + 1 < b.tokens && !Verdict::agree(a, b);
        let Some(index) = duels.array_windows().position(is_open) else { break };
        let middle = duels[index].tokens.midpoint(duels[index + 1].tokens);
        duels.insert(index + 1, field.duel(rig, middle)?);
    }
    field.records(task, &duels)
}

impl Field {
    fn duel(&self, rig: &mut dyn Rig, tokens: usize) -> Result<Duel> {
        let default =
            self.fixed_default.map_or_else(|| rig.offer(tokens).map(|o| o.default.0), Ok)?;
        let entrants = [
            Some((Contender::Ours(default), Check::Spots)),
            // The default has passed the test suite; this very choice may never have run before.
            self.challenger.map(|choice| (Contender::Ours(choice), Check::Whole)),
            self.has_stock.then_some((Contender::Stock, Check::Spots)),
        ];
        let present: Vec<_> = entrants.into_iter().flatten().collect();
        let rounds = if present.len() > 1 { ROUNDS } else { 1 };
        let mut times = interleave(rig, tokens, &present, rounds)?.into_iter();
        let [default, challenger, stock] =
            entrants.map(|entrant| entrant.and_then(|_| times.next()?));
        Ok(Duel { tokens, default, challenger, stock })
    }

    fn records(&self, task: &Task, duels: &[Duel]) -> Result<Vec<Record>> {
        let mut records = Vec::<Record>::new();
        for (last, grounds) in pieces(duels) {
            let first = records.last().map_or(task.tokens.first, |r| r.entry.tokens.last + 1);
            if first > last {
                continue;
            }
            let verdict = Verdict::of(&grounds).context("no kernel gave right results")?;
            let entry = Entry {
                key: task.key,
                tokens: Tokens { first, last },
                choice: if verdict.takes_challenger { self.challenger } else { self.fixed_default },
                standing: verdict.standing,
                line: 0,
            };
            let inside = grounds.iter().rfind(|duel| duel.tokens <= last);
            let mut record = Record { entry, micros: inside.and_then(|duel| duel.micros(verdict)) };
            let is_alike = |old: &mut Record| {
                (old.entry.choice, old.entry.standing) == (entry.choice, entry.standing)
            };
            if let Some(old) = records.pop_if(is_alike) {
                record.entry.tokens.first = old.entry.tokens.first;
            }
            records.push(record);
        }
        Ok(records)
    }
}

/// The last token of each stretch, and the duels that speak for it. A stretch may be empty.
fn pieces(duels: &[Duel]) -> Vec<(usize, Vec<&Duel>)> {
    if let [only] = duels {
        return vec![(only.tokens, vec![only])];
    }
    let mut pieces = Vec::new();
    for [a, b] in duels.array_windows() {
        if Verdict::agree(a, b) {
            pieces.push((b.tokens, vec![a, b]));
        } else {
            pieces.extend([(a.tokens, vec![a]), (b.tokens - 1, vec![a, b]), (b.tokens, vec![b])]);
        }
    }
    pieces
}
