//! The real [`Rig`]: a worker, which is replaced when a contender crashes or hangs it.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use ggml_rs_dispatch::Key;
use ggml_rs_tuning::case::{Case, MatmulCase};
use ggml_rs_tuning::query::{Description, Offer};
use ggml_rs_tuning::{Text, force, store};
use serde::de::DeserializeOwned;

use super::rig::{Check, Contender, Rig};
use super::worker::{Request, Trial};
use crate::check::report::Report;
use crate::method::Method;
use crate::output::notify;
use crate::target::Target;
use crate::worker::{Worker, command};

/// Each crash costs a restart, and so many in a row point at the card rather than the kernels.
const MOST_CRASHES: usize = 8;

pub struct Card<'a> {
    pub description: Description,
    /// The trials that were wrong or crashed.
    pub faults: usize,
    /// The kernels that have failed `ggml-rs check`.
    pub barred: BTreeSet<String>,
    method: Method,
    /// The rules that stand in for the defaults.
    defaults: &'a str,
    command: Command,
    worker: Option<Worker>,
    loaded: Option<Case>,
    crashes_in_a_row: usize,
}

/// A card at work on one matmul.
pub struct Bound<'c, 'a> {
    card: &'c mut Card<'a>,
    key: Key,
}

impl<'a> Card<'a> {
    pub fn open(target: &Target, method: Method, defaults: &'a str) -> Result<Self> {
        let mut command = command("tune-worker", target)?;
        // A rule of the user's could make the device refuse the matmuls.
        command.env_remove(force::VARIABLE);
        let (worker, description) = Worker::start(&mut command)?;
        // Later workers are asked nothing about the profile, and would repeat any warning.
        command.env(store::VARIABLE, "off");
        let worker = Some(worker);
        Ok(Self {
            barred: Report::last(&description).map(|it| it.suspects()).unwrap_or_default(),
            description,
            faults: 0,
            method,
            defaults,
            command,
            worker,
            loaded: None,
            crashes_in_a_row: 0,
        })
    }

    pub fn rig(&mut self, key: Key) -> Bound<'_, 'a> {
        Bound { card: self, key }
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => Worker::start::<Description>(&mut self.command)?.0,
        };
        let answer = worker.ask(request, self.method.timeout());
        self.worker = answer.is_ok().then_some(worker);
        self.loaded = self.loaded.filter(|_| answer.is_ok());
        answer
    }
}

impl Rig for Bound<'_, '_> {
    fn offer(&mut self, tokens: usize) -> Result<Offer> {
        let case = Text(Case::Matmul(MatmulCase { key: self.key, tokens }));
        let defaults = self.card.defaults.into();
        self.card.ask::<Offer>(&Request::Offer { case, defaults })?.without(&self.card.barred)
    }

    fn time(&mut self, tokens: usize, contender: Contender, check: Check) -> Result<Option<f64>> {
        let (card, case) = (&mut *self.card, Case::Matmul(MatmulCase { key: self.key, tokens }));
        if card.loaded != Some(case) {
            card.ask::<()>(&Request::Load { case: Text(case), method: card.method })?;
            card.loaded = Some(case);
        }
        let trial = card.ask(&Request::Time { rule: contender.to_string(), check });
        card.crashes_in_a_row = if trial.is_ok() { 0 } else { card.crashes_in_a_row + 1 };
        let fault = match trial {
            Ok(Trial::Micros(micros)) => return Ok(Some(micros)),
            Ok(Trial::Refused) => return Ok(None),
            Ok(Trial::Wrong(reason)) => format!("is wrong: {reason}"),
            Err(error) => format!("failed: {error:#}"),
        };
        card.faults += 1;
        notify(format_args!("warning: {case}: `{contender}` {fault}"));
        ensure!(
            card.crashes_in_a_row < MOST_CRASHES,
            "{MOST_CRASHES} trials in a row failed; `ggml-rs doctor` checks the card"
        );
        Ok(None)
    }
}
