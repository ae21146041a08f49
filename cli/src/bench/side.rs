//! One side of the comparison, seen from the parent: a worker that is replaced when it fails.

use std::process::Command;

use anyhow::Result;
use ggml_rs_client::case::Case;
use ggml_rs_tuning::Text;

use super::measure::Outcome;
use super::worker::Identity;
use crate::method::Method;
use crate::target::Target;
use crate::worker::{Worker, command};

pub struct Side {
    command: Command,
    method: Method,
    identity: Identity,
    worker: Option<Worker>,
}

impl Side {
    pub fn start(target: &Target, delegates: bool, method: Method) -> Result<Self> {
        let mut command = command("bench-worker", target)?;
        command.env("GGML_RS_DELEGATE", if delegates { "auto" } else { "never" });
        let (worker, identity) = Worker::start(&mut command)?;
        Ok(Self { command, method, identity, worker: Some(worker) })
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn measure(&mut self, case: Case) -> Outcome {
        self.try_measure(case).unwrap_or_else(Outcome::failed)
    }

    fn try_measure(&mut self, case: Case) -> Result<Outcome> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => Worker::start::<Identity>(&mut self.command)?.0,
        };
        let outcome: Outcome = worker.ask(&(Text(case), self.method), self.method.timeout())?;
        // After a fault the driver may fail every later call, so that worker is not used again.
        self.worker = outcome.fault().is_none().then_some(worker);
        Ok(outcome)
    }
}
