//! `tune --sweep`: the time of every candidate, for those who fit the built-in defaults.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use ggml_rs_tuning::case::{Case, MatmulCase};

use super::card::Card;
use super::rig::{Check, Contender, Rig, interleave};
use crate::statistics::median;

const ROUNDS: usize = 2;

/// Prints a tab-separated line for each contender of each matmul, the fastest first.
pub fn run(card: &mut Card, matmuls: impl Iterator<Item = MatmulCase>) -> Result<()> {
    let stock = card.description.stock.as_ref().map(|_| Contender::Stock);
    for matmul @ MatmulCase { key, tokens } in matmuls {
        let rig = &mut card.rig(key);
        let offer = rig.offer(tokens)?;
        let default = Contender::Ours(offer.default.0);
        let others = offer.candidates.iter().map(|text| Contender::Ours(text.0));
        let all =
            [default].into_iter().chain(others.filter(|&other| other != default)).chain(stock);
        let entrants: Vec<_> = all.map(|contender| (contender, Check::Spots)).collect();
        let times = interleave(rig, tokens, &entrants, ROUNDS)?.into_iter().zip(entrants);
        let mut results: Vec<_> = times.filter_map(|(t, (c, _))| Some((median(&t?), c))).collect();
        results.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (micros, contender) in results {
            let mark = if contender == default { "\tdefault" } else { "" };
            writeln!(stdout(), "{}\t{micros:.2}\t{contender}{mark}", Case::Matmul(matmul))?;
        }
    }
    ensure!(
        card.faults == 0,
        "{} candidates were wrong or failed; please report the warnings above",
        card.faults
    );
    Ok(())
}
