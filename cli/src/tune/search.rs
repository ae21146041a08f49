//! Finds the fastest of hundreds of candidates without timing them all.
//!
//! Every kernel and tile width is sampled. Then, one at a time, the untimed candidate is tried that
//! lies nearest to a fast one. The best few meet in interleaved heats.

use std::collections::BTreeMap;

use anyhow::Result;
use fastrand::Rng;
use ggml_rs_ops::matmul::Choice;

use super::rig::{Check, Contender, Rig, interleave};
use crate::statistics::median;

/// The candidates that are timed: fewer for a slow matmul, as many as would take this long in all.
const EFFORT_MICROS: f64 = 60_000.0;
const TRIALS: std::ops::RangeInclusive<usize> = 32..=96;
/// One trial in this many is spent on sampling.
const SAMPLED_SHARE: usize = 3;
/// How much slower a candidate is expected to be than a timed one, for each parameter that differs.
const STEP: f64 = 1.06;
const FINALISTS: usize = 8;
/// A compiled kernel that has been wrong or has crashed this often gets no more trials.
const STRIKES: usize = 2;

struct Search<'a> {
    rig: &'a mut dyn Rig,
    tokens: usize,
    /// Each untimed candidate, and the least time that its neighbours lead one to expect.
    open: Vec<(Choice, f64)>,
    timed: Vec<(Choice, f64)>,
    failed: Vec<Choice>,
}

/// The fastest that is right among `candidates` and `leads`, which are tried first.
pub fn fastest(
    rig: &mut dyn Rig,
    tokens: usize,
    leads: &[Choice],
    candidates: &[Choice],
) -> Result<Option<Choice>> {
    let open = candidates.iter().map(|&choice| (choice, f64::INFINITY)).collect();
    let mut search = Search { rig, tokens, open, timed: Vec::new(), failed: Vec::new() };
    leads.iter().try_for_each(|&lead| search.try_out(lead))?;
    search.sample()?;
    while search.trials() < search.budget() || search.timed.is_empty() {
        let Some(&(next, _)) = search.open.iter().min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
        search.try_out(next)?;
    }
    search.hold_heats()
}

/// The compiled kernel that a choice runs. Its other parameters only change the launch.
pub(super) fn instance(choice: Choice) -> (String, Option<u32>) {
    let width = choice.parameters().into_iter().find(|(name, _)| *name == "tokens");
    (choice.name(), width.map(|(_, tokens)| tokens))
}

impl Search<'_> {
    fn trials(&self) -> usize {
        self.timed.len() + self.failed.len()
    }

    fn budget(&self) -> usize {
        let best = self.timed.iter().map(|timed| timed.1).fold(f64::INFINITY, f64::min);
        ((EFFORT_MICROS / best) as usize).clamp(*TRIALS.start(), *TRIALS.end())
    }

    fn try_out(&mut self, choice: Choice) -> Result<()> {
        self.open.retain(|open| open.0 != choice);
        let strikes = self.failed.iter().filter(|&&failed| instance(failed) == instance(choice));
        if strikes.count() >= STRIKES || self.timed.iter().any(|timed| timed.0 == choice) {
            return Ok(());
        }
        let Some(micros) = self.rig.time(self.tokens, Contender::Ours(choice), Check::Spots)?
        else {
            self.failed.push(choice);
            return Ok(());
        };
        let (name, parameters) = (choice.name(), choice.parameters());
        for (other, hope) in self.open.iter_mut().filter(|open| open.0.name() == name) {
            let steps = other.parameters().iter().zip(&parameters).filter(|(a, b)| a != b).count();
            *hope = hope.min(micros * STEP.powi(steps as i32));
        }
        self.timed.push((choice, micros));
        Ok(())
    }

    /// Draws from each instance in turn, at least once.
    fn sample(&mut self) -> Result<()> {
        let mut shuffled: Vec<_> = self.open.iter().map(|open| open.0).collect();
        Rng::with_seed(self.tokens as u64).shuffle(&mut shuffled);
        let mut instances = BTreeMap::<_, Vec<_>>::new();
        shuffled.into_iter().for_each(|c| instances.entry(instance(c)).or_default().push(c));
        loop {
            instances.values_mut().filter_map(Vec::pop).try_for_each(|c| self.try_out(c))?;
            let is_spent = self.trials() >= self.budget() / SAMPLED_SHARE;
            if is_spent || instances.values().all(Vec::is_empty) {
                return Ok(());
            }
        }
    }

    /// The slower half leaves after each heat. The first timings, which were not interleaved and
    /// flatter those that were lucky, no longer count.
    fn hold_heats(mut self) -> Result<Option<Choice>> {
        self.timed.sort_by(|a, b| a.1.total_cmp(&b.1));
        let mut field: Vec<_> = self.timed.iter().take(FINALISTS).map(|timed| timed.0).collect();
        while field.len() > 1 {
            let entrants: Vec<_> =
                field.iter().map(|&c| (Contender::Ours(c), Check::Done)).collect();
            // Each heat takes equally long, so the closer ones have more rounds.
            let times = interleave(self.rig, self.tokens, &entrants, 2 * FINALISTS / field.len())?;
            let results = field.iter().zip(times).filter_map(|(&c, t)| Some((c, median(&t?))));
            let mut results: Vec<_> = results.collect();
            results.sort_by(|a, b| a.1.total_cmp(&b.1));
            field = results.iter().take(field.len() / 2).map(|result| result.0).collect();
        }
        Ok(field.pop())
    }
}
