//! What the search needs of a device. Tests put a made-up one in its place.

use std::fmt;

use anyhow::Result;
use ggml_rs_ops::matmul::Choice;
use ggml_rs_tuning::query::Offer;
use serde::{Deserialize, Serialize};

/// Something that can compute a matmul. It prints as the rule that forces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Ours(Choice),
    Stock,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ours(choice) => choice.fmt(f),
            Self::Stock => f.write_str("stock"),
        }
    }
}

/// How much of a result is compared with the reference before a contender is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Check {
    /// Nothing: it has been checked with this many tokens.
    Done,
    /// A few rows.
    Spots,
    /// As `bench` does.
    Whole,
}

/// One matmul on one device, with any number of tokens. An error ends the work on that matmul.
pub trait Rig {
    /// The default and the candidates.
    fn offer(&mut self, tokens: usize) -> Result<Offer>;

    /// Microseconds for one matmul, or `None` if the contender refuses it, is wrong or crashes.
    fn time(&mut self, tokens: usize, contender: Contender, check: Check) -> Result<Option<f64>>;
}

/// Each contender's times, one for each round; `None` for one that failed in any.
///
/// They take turns, and every other round is in reverse, so that a card which warms up or slows
/// down favours none. `check` applies to the first round.
pub fn interleave(
    rig: &mut dyn Rig,
    tokens: usize,
    contenders: &[(Contender, Check)],
    rounds: usize,
) -> Result<Vec<Option<Vec<f64>>>> {
    let mut times = vec![Some(Vec::new()); contenders.len()];
    for round in 0..rounds {
        let mut order: Vec<_> = contenders.iter().zip(&mut times).collect();
        if round % 2 == 1 {
            order.reverse();
        }
        for (&(contender, check), slot) in order {
            let Some(own) = slot else { continue };
            match rig.time(tokens, contender, if round == 0 { check } else { Check::Done })? {
                Some(micros) => own.push(micros),
                None => *slot = None,
            }
        }
    }
    Ok(times)
}
