//! A whole model on our device and on the stock one: speeds, logits, and whose nodes they were.
//!
//! A [`Plan`] goes in and a [`Comparison`] comes out. Nothing is printed but progress.
//!
//! Each side is a `worker` process, and only one lives at a time, since a card seldom holds a model
//! twice. The rounds go ours-stock, stock-ours, ours-stock, so a card that warms up favours neither,
//! and a side that ends one round starts the next with its model still loaded.

mod chart;
pub mod heat;
mod logits;
mod plan;
mod result;
mod sides;
mod table;
pub mod worker;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub use self::chart::chart;
use self::logits::Agreement;
pub use self::plan::{Plan, Setup, TIMEOUT_SECONDS, Test};
pub use self::result::{Comparison, Verdict};
use self::result::{Round, Row};
use self::sides::Side;
pub use self::sides::Sides;
use self::worker::Runs;
use crate::progress::Progress;
use crate::target::Target;

/// Filling a long context takes far longer than measuring in it.
const LONG_ROUNDS: usize = 2;
/// The rounds that a spread needs.
const LEAST_ROUNDS: usize = 2;
const FILLING: Duration = Duration::from_secs(4);
const DEPTHS: [usize; 2] = [1024, 16384];

/// A test, and what has been measured of it.
struct Track {
    test: Test,
    rounds: Vec<Round>,
    wanted: usize,
    /// Whether we chose its depth, and so may choose less.
    is_long: bool,
}

/// Compares the devices of `target` with `plan.stock_devices`, or else with stock's for the same cards.
pub fn compare(target: &Target, plan: &Plan) -> Result<Comparison> {
    let began = Instant::now();
    let long_rounds = plan.long.map_or(0, |_| plan.rounds.min(LONG_ROUNDS));
    let mut progress = Progress::new(2 * (1 + plan.tests.len() * plan.rounds + long_rounds));
    let mut sides = Sides::new(target, plan)?;
    let (mut tracks, mut notes) = (Vec::new(), Vec::new());
    let track = |test, wanted, is_long| Track { test, rounds: Vec::new(), wanted, is_long };
    tracks.extend(plan.tests.iter().map(|&test| track(test, plan.rounds, false)));

    for round in 0.. {
        let is_late = round >= LEAST_ROUNDS && plan.patience.is_some_and(|it| began.elapsed() > it);
        let is_open = |track: &&mut Track| {
            track.rounds.len() < track.wanted && (!is_late || track.rounds.is_empty())
        };
        let mut open: Vec<_> = tracks.iter_mut().filter(is_open).collect();
        if open.is_empty() {
            break;
        }
        let tests: Vec<_> = open.iter().map(|track| track.test).collect();
        let [ours, stock] = measure_round(&mut sides, round, &tests, &mut progress)?;
        for (track, runs) in open.iter_mut().zip(ours.into_iter().zip(stock)) {
            match runs {
                (Ok(ours), Ok(stock)) => track.rounds.push(Round { ours, stock }),
                (Err(cause), _) | (_, Err(cause)) => notes.extend(track.shorten(&cause)?),
            }
        }
        if let Some(test) = plan.long.filter(|_| round == 0) {
            let depth =
                long_depth(&tracks, sides.model()?.trained_context.saturating_sub(test.tokens()));
            tracks.push(track(Test { depth, ..test }, long_rounds, true));
        }
    }
    tracks.retain(|track| !track.rounds.is_empty());
    let row =
        |track: &Track| Row::new(track.test, &track.rounds, sides.nodes_in_a_step(track.test));
    let rows = tracks.iter().map(row).collect();
    let logits = Agreement::of_files(sides.logits_files(), sides.model()?.vocabulary_size)?;
    sides.conclude(rows, logits, notes)
}

/// Our runs of each test, and stock's. An inner error is that there was no room.
fn measure_round(
    sides: &mut Sides,
    round: usize,
    tests: &[Test],
    progress: &mut Progress,
) -> Result<[Vec<Result<Runs, String>>; 2]> {
    let mut results = [Vec::new(), Vec::new()];
    let order =
        if round.is_multiple_of(2) { [Side::Ours, Side::Stock] } else { [Side::Stock, Side::Ours] };
    for side in order {
        if round == 0 {
            progress.step(format_args!("{side}: loading the model and taking its logits"));
            sides.read_text(side)?;
        }
        for &test in tests {
            progress.step(format_args!("{side}: {test}, round {}", round + 1));
            results[side as usize].push(sides.time(side, test).with_context(|| test.to_string())?);
        }
    }
    Ok(results)
}

impl Track {
    /// After a side has had no room for it. Returns a note if the test is given up.
    fn shorten(&mut self, cause: &str) -> Result<Option<String>> {
        if !self.is_long {
            bail!("{}: {cause}; ask for fewer tokens, or for fewer layers with -ngl", self.test);
        }
        self.rounds.clear();
        if self.test.depth > DEPTHS[0] {
            self.test.depth /= 2;
            return Ok(None);
        }
        self.wanted = 0;
        Ok(Some(format!("The long context was left out: {cause}.")))
    }
}

/// The power of two that the slower side fills in about [`FILLING`], and that is within `room`.
fn long_depth(tracks: &[Track], room: usize) -> usize {
    let widest = tracks.iter().max_by_key(|track| track.test.step);
    let speed = widest.and_then(|track| {
        Some(track.rounds.first()?.speeds(track.test).into_iter().fold(f64::INFINITY, f64::min))
    });
    let filled = (speed.unwrap_or(0.0) * FILLING.as_secs_f64()) as usize;
    1 << filled.clamp(DEPTHS[0], DEPTHS[1]).min(room).max(1).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn track(test: Test, seconds: [f64; 2], is_long: bool) -> Track {
        let [ours, stock] = seconds.map(|seconds| Runs { seconds: vec![seconds], nodes: None });
        Track { test, rounds: vec![Round { ours, stock }], wanted: 2, is_long }
    }

    #[test]
    fn the_long_context_suits_the_slower_side_and_the_model() {
        let depth = |seconds, room| {
            let prompt = track(Test::prompt(512), seconds, false);
            long_depth(&[prompt, track(Test::decode(32), [9.0, 9.0], false)], room)
        };
        assert_eq!(depth([0.02, 0.05], 1 << 17), 16384);
        assert_eq!(depth([0.3, 0.1], 1 << 17), 4096);
        assert_eq!(depth([0.02, 10.0], 1 << 17), 1024);
        assert_eq!(depth([0.02, 0.05], 8192 - 32), 4096);
    }

    #[test]
    fn only_a_depth_that_we_chose_gives_way() {
        let test = Test { depth: 2048, ..Test::decode(32) };
        let mut long = track(test, [1.0, 1.0], true);
        assert_eq!(long.shorten("no room").unwrap(), None);
        assert_eq!((long.test.depth, long.rounds.len(), long.wanted), (1024, 0, 2));
        assert!(long.shorten("no room").unwrap().is_some() && long.wanted == 0);
        assert!(track(test, [1.0, 1.0], false).shorten("no room").is_err());
    }
}
