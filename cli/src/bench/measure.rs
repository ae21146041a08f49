//! The method: how one case is timed and checked on one device.

use std::time::Instant;

use anyhow::{Result, ensure};
use ggml_rs_client::case::Case;
use ggml_rs_client::workload::Workload;
use ggml_rs_client::{Context, Device};
use serde::{Deserialize, Serialize};

use crate::method::Method;
use crate::statistics::median;

const WARM_UPS: usize = 4;
const TIMED_RUNS: usize = 15;

#[derive(Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    /// The results were right. `micros` is for one copy.
    Ok { micros: f64, error: f64, copies: usize },
    /// `supports_op` said no.
    Refused,
    /// The results were wrong, so there is no time to report.
    Wrong { reason: String },
    /// The device reported an error, crashed or hung.
    Failed { reason: String },
}

impl Outcome {
    pub fn failed(error: anyhow::Error) -> Self {
        Self::Failed { reason: format!("{error:#}") }
    }

    pub fn micros(&self) -> Option<f64> {
        match self {
            Self::Ok { micros, .. } => Some(*micros),
            _ => None,
        }
    }

    pub fn fault(&self) -> Option<&str> {
        match self {
            Self::Wrong { reason } | Self::Failed { reason } => Some(reason),
            _ => None,
        }
    }
}

pub fn measure(device: Device, case: Case, method: Method) -> Result<Outcome> {
    let (needed, total) = (case.bytes_held(), device.free_and_total_memory().1 as f64);
    ensure!(
        needed <= total,
        "needs {:.1} GB, but the device has {:.1} GB; choose smaller sizes",
        needed / 1e9,
        total / 1e9
    );

    let copies = method.copies(case, total as usize);
    let context = Context::new(device.host());
    let Some(workload) = Workload::new(&context, device, case, copies)? else {
        return Ok(Outcome::Refused);
    };
    // A new backend, so that no case inherits another's captured graphs or scratch memory.
    let backend = device.backend()?;
    for run in 1..=WARM_UPS {
        // Backends capture a graph after a run or two. What is checked must come from the replay.
        if run == WARM_UPS {
            workload.poison();
        }
        backend.compute(workload.graph())?;
    }
    let mut seconds = [0.0; TIMED_RUNS];
    for time in &mut seconds {
        let start = Instant::now();
        backend.compute(workload.graph())?;
        *time = start.elapsed().as_secs_f64();
    }
    let micros = median(&seconds) * 1e6 / copies as f64;

    Ok(match workload.check() {
        Ok(error) => Outcome::Ok { micros, error, copies },
        Err(error) => Outcome::Wrong { reason: format!("{error:#}") },
    })
}
