//! What `bench` and `tune` measure alike. To keep the cache cold, one graph holds copies of an op,
//! each with its own inputs, as a model's layers have.

use std::time::Duration;

use ggml_rs_tuning::case::Case;
use serde::{Deserialize, Serialize};

const ROTATE_MEGABYTES: u32 = 200;
const MAX_COPIES: f64 = 64.0;
/// Bounds the copies of a case that holds far more than it reads.
const MAX_HELD_BYTES: f64 = 4e9;

#[derive(clap::Args, Clone, Copy, Serialize, Deserialize)]
pub struct Method {
    /// The memory over which inputs rotate, which should be several times the card's cache
    #[arg(long, value_name = "MB", default_value_t = ROTATE_MEGABYTES)]
    rotate: u32,
    /// Give up on a measurement after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Method {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    /// The copies to rotate over, as far as half of the device's `memory` holds them.
    pub fn copies(&self, case: Case, memory: usize) -> usize {
        let wanted = (f64::from(self.rotate) * 1e6 / case.bytes_read()).ceil();
        let room = MAX_HELD_BYTES.min(memory as f64 / 2.0);
        wanted.min(room / case.bytes_held()).clamp(1.0, MAX_COPIES) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_standard_case_rotates_over_enough_memory_or_has_the_most_copies() {
        let method = Method { rotate: ROTATE_MEGABYTES, timeout: 1 };
        for case in ggml_rs_tuning::case::standard() {
            let copies = method.copies(case, 80 << 30) as f64;
            assert!(copies == MAX_COPIES || copies * case.bytes_read() >= 200e6, "{case}");
        }
    }
}
