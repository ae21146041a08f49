//! What results should be, worked out in f64 and without any backend.

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

/// One exact result, with the size that its error is measured against.
///
/// A dot product can cancel to nearly zero while its rounding errors do not, so errors are relative
/// to the size that unrelated vectors of these lengths would give.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    value: f64,
    scale: f64,
}

impl Expected {
    /// The dot product of two rows.
    pub fn dot(weights: &[f32], activations: &[f32]) -> Self {
        assert_eq!(weights.len(), activations.len());
        let (mut value, mut weight_squares, mut activation_squares) = (0.0, 0.0, 0.0);
        for (&weight, &activation) in weights.iter().zip(activations) {
            let (weight, activation) = (f64::from(weight), f64::from(activation));
            value += weight * activation;
            weight_squares += weight * weight;
            activation_squares += activation * activation;
        }
        Self { value, scale: (weight_squares * activation_squares / weights.len() as f64).sqrt() }
    }

    /// `silu(self) * up`, with both errors carried through.
    pub fn swiglu(self, up: Self) -> Self {
        let sigmoid = 1.0 / (1.0 + (-self.value).exp());
        let silu = self.value * sigmoid;
        let slope = sigmoid + silu * (1.0 - sigmoid);
        let first_order = (slope * up.value * self.scale).hypot(silu * up.scale);
        // Where gate and up are both near zero, only the matmul of their errors is left.
        let second_order = Accuracy::EIGHT_BIT * self.scale * up.scale;
        Self { value: silu * up.value, scale: first_order + second_order }
    }

    /// The matmul with an exact value.
    pub fn times(self, factor: f32) -> Self {
        let factor = f64::from(factor);
        Self { value: self.value * factor, scale: self.scale * factor.abs() }
    }

    /// The sum with an exact value.
    pub fn plus(self, addend: f32) -> Self {
        Self { value: self.value + f64::from(addend), ..self }
    }
}

/// The relative errors of a set of results.
#[derive(Clone, Copy, Debug, Default)]
pub struct Accuracy {
    count: usize,
    squares: f64,
    worst: f64,
}

impl Accuracy {
    /// The RMS error allowed where activations may be rounded to 8 bits, which alone costs 0.5% to
    /// 0.8%. ggml's own tests allow 2.2%.
    pub const EIGHT_BIT: f64 = 0.02;
    /// How far past the RMS limit a single result may be.
    const OUTLIER_FACTOR: f64 = 3.0;

    /// Takes one more result into account.
    pub fn add(&mut self, actual: f32, expected: Expected) {
        let difference = (f64::from(actual) - expected.value).abs();
        let error = match difference {
            0.0 => 0.0,
            _ if difference.is_nan() => f64::INFINITY,
            _ => difference / expected.scale,
        };
        self.count += 1;
        self.squares += error * error;
        self.worst = self.worst.max(error);
    }

    /// The RMS error, if it is within `limit` and no single result is far outside.
    pub fn within(&self, limit: f64) -> Result<f64> {
        ensure!(self.count > 0, "no result was compared");
        let rms = (self.squares / self.count as f64).sqrt();
        ensure!(
            rms <= limit && self.worst <= limit * Self::OUTLIER_FACTOR,
            "RMS error {rms:.1e} and worst error {:.1e} in {} results, against a limit of {limit:.0e}",
            self.worst,
            self.count,
        );
        Ok(rms)
    }
}

/// Which of several equal values TOP_K must choose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ties {
    /// Those that come first: what ggml-rs promises.
    LowestIndex,
    /// Any: all that ggml promises.
    Any,
}

/// Checks that `indices` holds the `k` largest of each row of `columns` values.
pub fn check_top_k(
    values: &[f32],
    columns: usize,
    indices: &[i32],
    k: usize,
    ties: Ties,
) -> Result<()> {
    ensure!(values.len() / columns == indices.len() / k, "the row counts differ");
    values.par_chunks(columns).zip(indices.par_chunks(k)).enumerate().try_for_each(
        |(row, (values, indices))| {
            check_top_k_row(values, indices, ties)
                .map_err(|error| error.context(format!("row {row}")))
        },
    )
}

fn check_top_k_row(values: &[f32], indices: &[i32], ties: Ties) -> Result<()> {
    let mut chosen = vec![false; values.len()];
    for &index in indices {
        match usize::try_from(index).ok().and_then(|index| chosen.get_mut(index)) {
            None => bail!("index {index} is out of range"),
            Some(true) => bail!("index {index} appears twice"),
            Some(slot) => *slot = true,
        }
    }
    let beats = |a: usize, b: usize| {
        values[a] > values[b] || (ties == Ties::LowestIndex && values[a] == values[b] && a < b)
    };
    let weakest =
        indices.iter().map(|&index| index as usize).reduce(|a, b| if beats(a, b) { b } else { a });
    let weakest = weakest.expect("k is at least 1");
    if let Some(missed) = (0..values.len()).find(|&index| !chosen[index] && beats(index, weakest)) {
        bail!(
            "index {weakest} ({}) was chosen over {missed} ({})",
            values[weakest],
            values[missed]
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_k_check_rejects_each_kind_of_wrong_answer() {
        let passes = |indices: [i32; 2], ties| {
            check_top_k(&[1.0, 5.0, 3.0, 3.0], 4, &indices, 2, ties).is_ok()
        };
        assert!(passes([2, 1], Ties::LowestIndex));
        assert!(passes([1, 3], Ties::Any));
        assert!(!passes([1, 3], Ties::LowestIndex));
        for wrong in [[1, 0], [2, 3], [1, 1], [1, -1], [1, 4]] {
            assert!(!passes(wrong, Ties::Any), "{wrong:?}");
        }
    }

    #[test]
    fn one_bad_result_among_many_fails() {
        let expected = Expected::dot(&[1.0], &[2.0]);
        let mut good = Accuracy::default();
        assert!(good.within(Accuracy::EIGHT_BIT).is_err(), "nothing compared is not a pass");
        (0..10_000).for_each(|_| good.add(2.01, expected));
        assert!(good.within(Accuracy::EIGHT_BIT).is_ok());
        for bad in [2.2, f32::NAN, f32::INFINITY] {
            let mut accuracy = good;
            accuracy.add(bad, expected);
            assert!(accuracy.within(Accuracy::EIGHT_BIT).is_err(), "{bad}");
        }
    }
}
