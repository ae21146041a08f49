//! Summaries of timings.

/// The value that `part` of `values` lie below, from 0 for the least to 1 for the greatest.
pub fn quantile(values: &[f64], part: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = part * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// The mean of `values`, and half the width of its 95% confidence interval if there are several.
pub fn mean_and_margin(values: &[f64]) -> (f64, Option<f64>) {
    /// Student's t for 2, 3, 4 and more values. The last errs on the wide side for any more.
    const T: [f64; 8] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31];
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let t = values.len().checked_sub(2).map(|index| T[index.min(T.len() - 1)]);
    (mean, t.map(|t| t * (variance / count).sqrt()))
}
