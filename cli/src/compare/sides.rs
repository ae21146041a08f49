//! The two sides of a comparison, seen from the parent. One worker lives at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use ggml_rs_tuning::force;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::heat::{Heat, Outcome};
use super::logits::Agreement;
use super::plan::{Plan, Test};
use super::result::{Comparison, Row};
use super::worker::{Devices, ModelFacts, Request, Runs};
use crate::locate::setting;
use crate::target::Target;
use crate::worker::{Worker, command};

const LOG: &str = "GGML_RS_LOG";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Ours,
    Stock,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Ours { "ours" } else { "stock" })
    }
}

pub struct Sides<'a> {
    target: &'a Target,
    plan: &'a Plan,
    worker: Option<(Side, Worker)>,
    /// Each side's, once it has been started. Ours is first, as it names stock's.
    devices: [Option<Devices>; 2],
    model: Option<ModelFacts>,
    /// The nodes of our side's graph, by the tokens of a step.
    nodes: BTreeMap<usize, u64>,
    folder: TempDir,
}

impl<'a> Sides<'a> {
    pub fn new(target: &'a Target, plan: &'a Plan) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a folder for logits; set TMPDIR")?;
        let (worker, devices, model, nodes) = Default::default();
        Ok(Self { target, plan, worker, devices, model, nodes, folder })
    }

    pub fn model(&self) -> Result<&ModelFacts> {
        self.model.as_ref().context("the model has not been loaded")
    }

    /// Ours and stock's, once both have [read the text](Self::read_text).
    pub fn logits_files(&self) -> [PathBuf; 2] {
        [Side::Ours, Side::Stock].map(|side| self.folder.path().join(side.to_string()))
    }

    pub fn nodes_in_a_step(&self, test: Test) -> Option<u64> {
        self.nodes.get(&test.step).copied()
    }

    /// Has `side` read the text in steps of every size, and keep its logits.
    pub fn read_text(&mut self, side: Side) -> Result<()> {
        let tests = self.plan.tests.iter().copied().chain(self.plan.long).collect();
        let file = self.logits_files()[side as usize].clone();
        let nodes = self.ask(side, &Request::Read { tests, file })?;
        if side == Side::Ours {
            self.nodes = nodes;
        }
        Ok(())
    }

    /// The inner error is that there was no room.
    pub fn time(&mut self, side: Side, test: Test) -> Result<Result<Runs, String>> {
        self.ask(side, &Request::Time(test))
    }

    /// Loads the model on our side, and tells what that computes on.
    pub fn load_ours(&mut self) -> Result<Devices> {
        self.worker = Some((Side::Ours, self.start(Side::Ours)?));
        self.devices[Side::Ours as usize].clone().context("there is no device")
    }

    /// Readies our side for [heats](Self::heat) of up to `step` tokens, after `depth` others.
    pub fn fill(&mut self, depth: usize, step: usize) -> Result<()> {
        self.ask(Side::Ours, &Request::Fill { depth, step })
    }

    pub fn heat(&mut self, heat: Heat) -> Result<Outcome> {
        self.ask(Side::Ours, &Request::Heat(heat))
    }

    pub(super) fn conclude(
        self,
        tests: Vec<Row>,
        logits: Agreement,
        notes: Vec<String>,
    ) -> Result<Comparison> {
        let ([ours, stock], setup) = (self.devices, self.plan.setup.clone());
        let ((ours, stock), model) =
            ours.zip(stock).zip(self.model).context("nothing was measured")?;
        Ok(Comparison { setup, model: model.description, ours, stock, tests, logits, notes })
    }

    fn ask<T: DeserializeOwned>(&mut self, side: Side, request: &Request) -> Result<T> {
        let mut worker = match self.worker.take().filter(|worker| worker.0 == side) {
            Some((_, worker)) => worker,
            None => self.start(side).with_context(|| side.to_string())?,
        };
        let answer = worker.ask(request, self.plan.timeout).with_context(|| side.to_string())?;
        self.worker = Some((side, worker));
        Ok(answer)
    }

    fn start(&mut self, side: Side) -> Result<Worker> {
        let target = match side {
            Side::Ours => self.target.clone(),
            Side::Stock => {
                let rivals = self.devices[Side::Ours as usize].as_ref().map(|it| it.rivals.clone());
                let device = self.plan.stock_devices.clone().or(rivals);
                Target { plugins: Vec::new(), device, ..self.target.clone() }
            }
        };
        let mut command = command("model-worker", &target)?;
        if !self.plan.obeys_user_rules {
            command.env_remove(force::VARIABLE);
        }
        if setting(LOG).is_none() {
            // The report names the devices, and a warning needs no repeating.
            command.env(LOG, if self.devices[side as usize].is_none() { "warn" } else { "error" });
        }
        let (mut worker, devices) = Worker::start(&mut command)?;
        self.devices[side as usize] = Some(devices);
        let model = worker.ask(&self.plan.setup, self.plan.timeout).map_err(|cause| {
            anyhow!(
                "{cause:#}; if the card is too small for it, put less there with -ngl or -ncmoe"
            )
        })?;
        self.model = Some(model);
        Ok(worker)
    }
}
