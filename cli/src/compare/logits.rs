//! How closely two sides' logits agree.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

/// Rounding leaves right backends some thousandths of a nat apart, and hundredths where it changes
/// the choice of experts. A wrong kernel costs whole nats.
const MAX_DIVERGENCE: f64 = 0.5;

#[derive(Debug, Serialize)]
pub struct Agreement {
    /// The steps that were compared.
    pub steps: usize,
    /// Those after which both sides put the same token first.
    pub same_top: usize,
    /// The mean KL divergence of our distribution from stock's, in nats. NaN if a logit is.
    pub kl_divergence: f64,
    /// The RMS difference of the logits, relative to the RMS of stock's.
    pub rms_error: f64,
}

impl Agreement {
    /// Of our file and stock's, which hold rows of `width` logits.
    pub fn of_files(files: [PathBuf; 2], width: usize) -> Result<Self> {
        let [ours, stock] =
            files.map(|file| fs::read(file).map(|it| bytemuck::pod_collect_to_vec(&it)));
        let (ours, stock) = (ours?, stock?);
        ensure!(ours.len() == stock.len() && width > 0, "the two sides read different texts");
        Ok(Self::of(&ours, &stock, width))
    }

    pub(super) fn of(ours: &[f32], stock: &[f32], width: usize) -> Self {
        let rows = || ours.chunks(width).zip(stock.chunks(width));
        let (mut difference, mut size) = (0.0, 0.0);
        for (ours, stock) in allowed(ours, stock) {
            difference += (ours - stock).powi(2);
            size += stock.powi(2);
        }
        let steps = rows().count();
        Self {
            steps,
            same_top: rows().filter(|(ours, stock)| top(ours) == top(stock)).count(),
            kl_divergence: rows().map(divergence).sum::<f64>() / steps as f64,
            rms_error: (difference / size).sqrt(),
        }
    }

    /// Whether rounding can explain the difference.
    pub fn is_close(&self) -> bool {
        self.kl_divergence <= MAX_DIVERGENCE
    }
}

/// The pairs of logits, but for tokens that the model rules out on both sides.
fn allowed(ours: &[f32], stock: &[f32]) -> impl Iterator<Item = (f64, f64)> {
    let pairs = ours.iter().zip(stock).map(|(&ours, &stock)| (f64::from(ours), f64::from(stock)));
    pairs.filter(|&pair| pair != (f64::NEG_INFINITY, f64::NEG_INFINITY))
}

fn top(logits: &[f32]) -> usize {
    (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap_or(0)
}

fn divergence((ours, stock): (&[f32], &[f32])) -> f64 {
    let [our_sum, stock_sum] = [ours, stock].map(|logits| {
        let most = f64::from(logits[top(logits)]);
        most + logits.iter().map(|&logit| (f64::from(logit) - most).exp()).sum::<f64>().ln()
    });
    let term = |(ours, stock): (f64, f64)| {
        (stock - stock_sum).exp() * ((stock - stock_sum) - (ours - our_sum))
    };
    allowed(ours, stock).map(term).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_are_those_of_their_definitions() {
        // In the second row, stock gives 3/4 and 1/4, and we give 1/4 and 3/4.
        let (three, out) = (3f32.ln(), f32::NEG_INFINITY);
        let it = Agreement::of(
            &[0.0, three, out, 0.0, three, out],
            &[0.0, three, out, three, 0.0, out],
            3,
        );
        assert_eq!((it.steps, it.same_top), (2, 1));
        assert!((it.kl_divergence - 3f64.ln() / 4.0).abs() < 1e-6, "{it:?}");
        assert!((it.rms_error - 1.0).abs() < 1e-6, "{it:?}");
    }

    #[test]
    fn a_wrong_or_undefined_logit_is_not_close() {
        let is_close = |ours: [f32; 2]| Agreement::of(&ours, &[9.0, 1.0], 2).is_close();
        assert!(is_close([9.1, 0.9]) && is_close([1009.0, 1001.0]));
        for wrong in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -5.0] {
            assert!(!is_close([wrong, 1.0]), "{wrong}");
        }
    }
}
