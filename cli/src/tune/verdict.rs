//! Whether a challenger replaces the default, and whether either beats stock.

use ggml_rs_core::Standing;
use ggml_rs_tuning::profile::Micros;

use crate::statistics::median;

/// Rounds in a duel.
pub const ROUNDS: usize = 12;
/// A winner may lose one round in so many. By chance, an equal loses so few in one duel of fifty.
const ROUNDS_FOR_A_LOSS: usize = 6;
/// The least gain that counts, however quiet the card.
const MARGIN: f64 = 1.01;

/// Interleaved times with one number of tokens. `None` is for a contender that was absent or wrong.
pub struct Duel {
    pub tokens: usize,
    pub default: Option<Vec<f64>>,
    pub challenger: Option<Vec<f64>>,
    pub stock: Option<Vec<f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub takes_challenger: bool,
    /// `None` if stock was not timed.
    pub standing: Option<Standing>,
}

/// Whether `winner` is faster than `loser` by more than the noise. Counting rounds needs no model
/// of that noise, and a stall spoils only the round that it falls in.
pub fn beats(winner: &[f64], loser: &[f64]) -> bool {
    let gains: Vec<f64> = loser.iter().zip(winner).map(|(loser, winner)| loser / winner).collect();
    let losses = gains.iter().filter(|&&gain| gain <= 1.0).count();
    losses <= gains.len() / ROUNDS_FOR_A_LOSS && median(&gains) >= MARGIN
}

impl Duel {
    fn ours(&self, takes_challenger: bool) -> Option<&[f64]> {
        if takes_challenger { self.challenger.as_deref() } else { self.default.as_deref() }
    }

    /// Whether the challenger wins, or with `false` the default. Being right beats being wrong.
    fn is_won_by(&self, challenger: bool) -> bool {
        let loser = self.ours(!challenger);
        self.ours(challenger).is_some_and(|winner| loser.is_none_or(|loser| beats(winner, loser)))
    }

    /// The medians, with `verdict` obeyed.
    pub fn micros(&self, verdict: Verdict) -> Option<Micros> {
        Some(Micros {
            at: self.tokens,
            default: self.default.as_deref().map(median),
            ours: median(self.ours(verdict.takes_challenger)?),
            stock: self.stock.as_deref().map(median),
        })
    }
}

impl Verdict {
    /// What holds at all of `duels`: the challenger must win one and lose none, and our kernel must
    /// beat stock in each. `None` if the kernel that this leaves is wrong in any.
    pub fn of(duels: &[&Duel]) -> Option<Self> {
        let takes_challenger = duels.iter().any(|duel| duel.is_won_by(true))
            && !duels.iter().any(|duel| duel.is_won_by(false));
        let ours = duels.iter().map(|duel| duel.ours(takes_challenger));
        let wins = (ours.collect::<Option<Vec<_>>>()?.into_iter().zip(duels))
            .map(|(ours, duel)| Some(beats(ours, duel.stock.as_ref()?)));
        let standing =
            wins.collect::<Option<Vec<bool>>>().map(|wins| match wins.contains(&false) {
                true => Standing::Fallback,
                false => Standing::Preferred,
            });
        Some(Self { takes_challenger, standing })
    }

    /// Whether one verdict for both duels gives up nothing that either has shown.
    pub fn agree(a: &Duel, b: &Duel) -> bool {
        let Some(joint) = Self::of(&[a, b]) else { return false };
        [a, b].iter().filter_map(|&duel| Self::of(&[duel])).all(|own| {
            let is_ours = |verdict: Self| verdict.standing == Some(Standing::Preferred);
            (joint.takes_challenger || !own.takes_challenger) && (is_ours(joint) || !is_ours(own))
        })
    }
}
