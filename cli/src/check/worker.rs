//! The process in which `check` runs kernels.

use anyhow::{Context, Result};
use ggml_rs_client::{Backend, check};
use ggml_rs_tuning::query::{Description, Round};
use serde::{Deserialize, Serialize};

use crate::target::Target;
use crate::worker::{answer, request};

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub description: Description,
    /// The host's version.
    pub ggml: String,
}

/// With no round it is answered with the case's rounds, or with what keeps it from running. With one,
/// it is answered with what is wrong, if anything.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub family: String,
    pub case: usize,
    pub round: Option<Round>,
}

pub fn run(target: &Target) -> Result<()> {
    let open = || -> Result<(Backend, Greeting)> {
        let device = target.open()?;
        let greeting = Greeting { description: device.describe()?, ggml: device.host().version() };
        Ok((device.backend()?, greeting))
    };
    let (backend, greeting) = match open() {
        Ok(opened) => opened,
        Err(error) => return answer::<()>(Err(error)),
    };
    answer(Ok(greeting))?;
    let families: Vec<_> = ggml_rs_ops::cases().collect();
    while let Some(Request { family, case, round }) = request()? {
        let case = families.iter().find(|it| it.0 == family).and_then(|it| it.1.get(case));
        let case = case.context("there is no such case")?;
        match round {
            None => answer(check::rounds(&backend, case))?,
            Some(round) => answer(Ok(match check::run(&backend, case, round.alternative) {
                Ok(outcome) => outcome.err().map(|obstacle| format!("{obstacle:?}")),
                Err(error) => Some(format!("{error:#}")),
            }))?,
        }
    }
    Ok(())
}
