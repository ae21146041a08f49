//! The hardware's ceilings, and how close a time comes to them.

use anyhow::{Result, bail};
use ggml_rs_client::case::Case;
use serde::Serialize;

/// Measured ceilings, by a part of the device's description: a kernel that only reads memory, and
/// cuBLAS in BF16. The PCIe and NVL models of the H100 have other limits and other names.
const KNOWN: [(&str, Limits); 1] =
    [("H100 80GB HBM3", Limits { peak_tbps: Some(3.16), peak_tflops: Some(795.0) })];

#[derive(clap::Args, Clone, Copy, Default, Serialize)]
pub struct Limits {
    /// The card's memory bandwidth in TB/s [default: built in for the H100]
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    peak_tbps: Option<f64>,
    /// The card's dense 16-bit matrix rate in TFLOP/s [default: built in for the H100]
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    peak_tflops: Option<f64>,
}

fn parse_rate(text: &str) -> Result<f64> {
    match text.trim().parse::<f64>() {
        Ok(rate) if rate > 0.0 && rate.is_finite() => Ok(rate),
        _ => bail!("expected a positive number"),
    }
}

/// A speed, in the unit of the resource that bounds the case.
#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    pub value: f64,
    pub unit: &'static str,
    /// The fraction of the ceiling, where that is known.
    pub share_of_limit: Option<f64>,
}

impl Limits {
    /// Where the ceilings are unknown, this many operations per byte make a case compute-bound.
    /// It picks only the unit.
    const TYPICAL_FLOPS_PER_BYTE: f64 = 250.0;

    /// Fills in what the user left out, if the card is a known one.
    pub fn or_known(self, description: &str) -> Self {
        let known = KNOWN
            .iter()
            .find(|(name, _)| description.contains(name))
            .map_or_else(Self::default, |entry| entry.1);
        Self {
            peak_tbps: self.peak_tbps.or(known.peak_tbps),
            peak_tflops: self.peak_tflops.or(known.peak_tflops),
        }
    }

    pub fn rate(self, case: Case, micros: f64) -> Rate {
        let bytes = case.bytes_read() + case.bytes_written();
        let balance = self
            .peak_tflops
            .zip(self.peak_tbps)
            .map_or(Self::TYPICAL_FLOPS_PER_BYTE, |(flops, bytes)| flops / bytes);
        let (work, unit, peak) = if case.flops() > balance * bytes {
            (case.flops(), "TFLOP/s", self.peak_tflops)
        } else {
            (bytes, "TB/s", self.peak_tbps)
        };
        let value = work / micros / 1e6;
        Rate { value, unit, share_of_limit: peak.map(|peak| value / peak) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(card: &str, spec: &str, micros: f64) -> Rate {
        Limits::default().or_known(card).rate(ggml_rs_client::case::parse(spec).unwrap()[0], micros)
    }

    #[test]
    fn the_bounding_resource_gives_the_unit_and_the_share() {
        let decode = rate("NVIDIA H100 80GB HBM3", "mul_mat:q4_K:4096x14336:1", 21.7);
        assert_eq!((decode.unit, (decode.value * 10.0).round()), ("TB/s", 15.0));
        assert_eq!((decode.share_of_limit.unwrap() * 100.0).round(), 48.0);
        let prefill = rate("NVIDIA H100 80GB HBM3", "swiglu:q4_K:5120x17408:4096", 3114.6);
        assert_eq!((prefill.unit, prefill.value.round()), ("TFLOP/s", 469.0));
    }

    #[test]
    fn an_unknown_card_has_no_share() {
        assert!(rate("NVIDIA H100 PCIe", "top_k:8192x1:2048", 10.0).share_of_limit.is_none());
    }
}
