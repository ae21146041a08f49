//! What `bench` and `tune` measure alike. To keep the cache cold, one graph holds copies of an op,
//! each with its own inputs, as a model's layers have.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ggml_rs_tuning::case::Case;
use serde::{Deserialize, Serialize};
use sysinfo::System;

const ROTATE_MEGABYTES: u32 = 200;
const TIMEOUT_SECONDS: u32 = 60;
const MAX_COPIES: f64 = 64.0;
/// Bounds the copies of a case that holds far more than it reads.
const MAX_HELD_BYTES: f64 = 4e9;

#[derive(clap::Args, Clone, Copy, Serialize, Deserialize)]
pub struct Method {
    /// The memory over which inputs rotate, which should be several times the card's cache
    #[arg(long, value_name = "MB", default_value_t = ROTATE_MEGABYTES)]
    rotate: u32,
    /// Give up on a measurement after this long [default: 60, and 600 for a whole model]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
}

impl Method {
    pub fn timeout(&self) -> Duration {
        self.timeout_or(TIMEOUT_SECONDS)
    }

    pub fn timeout_or(&self, seconds: u32) -> Duration {
        Duration::from_secs(self.timeout.unwrap_or(seconds).into())
    }

    /// The copies to rotate over, as far as half of the device's `memory` holds them.
    pub fn copies(&self, case: Case, memory: usize) -> usize {
        let wanted = (f64::from(self.rotate) * 1e6 / case.bytes_read()).ceil();
        let room = MAX_HELD_BYTES.min(memory as f64 / 2.0);
        wanted.min(room / case.bytes_held()).clamp(1.0, MAX_COPIES) as usize
    }
}

/// Refuses a case whose inputs and results the host cannot hold for the reference. A device may hold
/// them in the same memory, so they are counted twice.
pub fn require_host_memory(cases: impl IntoIterator<Item = Case>) -> Result<()> {
    let mut system = System::new().context("cannot tell how much memory the host has")?;
    system.refresh_memory();
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    let free = system.available_memory().min(limit) as f64;
    for case in cases {
        let needed = 2.0 * case.bytes_held();
        ensure!(
            needed <= free,
            "{case} needs {:.1} GB of host memory, and {:.1} GB are available; choose smaller sizes",
            needed / 1e9,
            free / 1e9
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_standard_case_rotates_over_enough_memory_or_has_the_most_copies() {
        let method = Method { rotate: ROTATE_MEGABYTES, timeout: None };
        for case in ggml_rs_tuning::case::standard() {
            let copies = method.copies(case, 80 << 30) as f64;
            assert!(copies == MAX_COPIES || copies * case.bytes_read() >= 200e6, "{case}");
        }
    }
}
