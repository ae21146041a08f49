//! The child process of one side. It greets with its [`Identity`], and measures each case named.

use anyhow::Result;
use ggml_rs_tuning::Text;
use serde::{Deserialize, Serialize};

use super::measure::measure;
use crate::target::Target;
use crate::worker::{answer, request};

/// What a worker measures on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub device: String,
    pub description: String,
    pub ggml: String,
}

pub fn run(target: &Target) -> Result<()> {
    let device = match target.open() {
        Ok(device) => device,
        Err(error) => return answer::<()>(Err(error)),
    };
    let ggml = device.host().version();
    answer(Ok(Identity { device: device.name(), description: device.description(), ggml }))?;
    while let Some((Text(case), method)) = request()? {
        answer(measure(device, case, method))?;
    }
    Ok(())
}
