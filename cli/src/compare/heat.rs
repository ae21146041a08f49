//! Times one loaded model under several sets of rules, which take turns. This runs in the worker.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use ggml_rs_client::Device;
use ggml_rs_client::llama::{Mark, Model, Session, SessionOptions};
use ggml_rs_tuning::query::{Choices, Request};
use serde::{Deserialize, Serialize};

use super::logits::Agreement;
use crate::statistics::median;

const LEAST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 12;
/// Backends run a graph directly, then record it, and from then on replay it.
const WARM_RUNS: usize = 3;
const TIMED_RUNS: usize = 3;
/// A step that takes longer gains nothing from a replay, and one run of it is steady enough.
const LONG_STEP: f64 = 0.05;

#[derive(Serialize, Deserialize)]
pub struct Heat {
    /// The tokens of the step that is timed.
    pub step: usize,
    /// Each contender's. The first sets the logits that the others must agree with.
    pub rules: Vec<String>,
    /// After this long, only the rounds that a result needs are begun.
    pub patience: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// Each contender's seconds in each round; `None` if its logits are wrong.
    pub times: Vec<Option<Vec<f64>>>,
    /// What the step's graph lets rules choose.
    pub choices: Choices,
}

/// A context that holds some text, so that attention has its share of a step.
pub struct Course<'m> {
    devices: &'m [Device],
    session: Session<'m>,
    start: Mark,
    /// What follows that text.
    tokens: Vec<i32>,
}

impl<'m> Course<'m> {
    /// For steps of up to all the `tokens`, after `context`.
    pub fn new(
        devices: &'m [Device],
        model: &'m Model,
        threads: u16,
        [context, tokens]: [Vec<i32>; 2],
    ) -> Result<Self> {
        let options =
            SessionOptions { tokens: context.len() + tokens.len(), threads, counts_nodes: false };
        let mut session = model.session(options)?.map_err(|cause| {
            anyhow!("{cause}; ask for a shorter context with -d, or for fewer layers with -ngl")
        })?;
        session.decode(&context)?;
        Ok(Self { devices, start: session.mark(context.len()), session, tokens })
    }

    pub fn run(&mut self, Heat { step, rules, patience }: &Heat) -> Result<Outcome> {
        let began = Instant::now();
        let (mut times, mut expected) = (Vec::new(), None);
        for rules in rules {
            self.obey(rules)?;
            self.time(*step)?;
            let logits = self.session.logits()?;
            let expected = expected.get_or_insert_with(|| logits.to_vec());
            times.push(Agreement::of(logits, expected, logits.len()).is_close().then(Vec::new));
        }
        // The first run of a graph loads its kernels.
        let is_long = self.time(*step)? > LONG_STEP;
        let choices = self.obey("")?;

        let is_wanted = |&round: &usize| round < LEAST_ROUNDS || began.elapsed() < *patience;
        let rounds = if rules.len() > 1 { MOST_ROUNDS } else { 0 };
        for round in (0..rounds).take_while(is_wanted) {
            let mut order: Vec<_> = rules.iter().zip(&mut times).collect();
            if round % 2 == 1 {
                order.reverse();
            }
            for (rules, times) in order {
                let Some(times) = times else { continue };
                self.obey(rules)?;
                let (warm, timed) = if is_long { (0, 1) } else { (WARM_RUNS, TIMED_RUNS) };
                let runs =
                    (0..warm + timed).map(|_| self.time(*step)).collect::<Result<Vec<_>>>()?;
                times.push(median(&runs[warm..]));
            }
        }
        self.obey("")?;
        Ok(Outcome { times, choices })
    }

    fn time(&mut self, step: usize) -> Result<f64> {
        self.session.return_to(&self.start)?;
        let began = Instant::now();
        self.session.decode(&self.tokens[..step])?;
        Ok(began.elapsed().as_secs_f64())
    }

    /// Gives the choices that were seen under the rules before.
    fn obey(&self, rules: &str) -> Result<Choices> {
        let mut choices = Choices::new();
        for device in self.devices {
            let request = Request::Trial { device: device.name(), rules: rules.into() };
            choices.extend(device.plugin().ask::<Choices>(&request)?);
        }
        Ok(choices)
    }
}
