//! Lets `ggml-rs tune` change the rules under a loaded model, whose backends only llama.cpp holds.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use ggml_rs_dispatch::{Policy, Rules};
use ggml_rs_ffi::Graph;
use ggml_rs_ops::identify;
use ggml_rs_tuning::query::Choices;

use crate::graph::unit::has_work;
use crate::lock;

/// The rules that one card is being tried with.
#[derive(Default)]
pub struct Trial {
    /// How many have begun.
    number: AtomicU64,
    rules: Mutex<Rules>,
    choices: Mutex<Choices>,
}

impl Trial {
    /// Begins the next, and gives what the last one saw.
    pub fn begin(&self, rules: Rules) -> Choices {
        *lock(&self.rules) = rules;
        self.number.fetch_add(1, Ordering::Release);
        mem::take(&mut lock(&self.choices))
    }

    /// The rules, if a trial has begun since the one that `known` counts.
    pub fn news(&self, known: &mut u64) -> Option<Rules> {
        let number = self.number.load(Ordering::Acquire);
        (mem::replace(known, number) != number).then(|| lock(&self.rules).clone())
    }

    /// Notes the choices that `graph` offers, if there is a trial.
    pub fn observe(&self, graph: &Graph<'_>, policy: &Policy) {
        if self.number.load(Ordering::Relaxed) == 0 {
            return;
        }
        let nodes = graph.nodes().filter(|&it| has_work(it));
        for (family, op) in nodes.filter_map(|node| identify(node).ok()) {
            let Ok(plan) = op.plan(&policy.caps) else { continue };
            if plan.evidence.is_some() {
                let mut others = policy.main_functions(&*op);
                others.retain(|&other| Some(other) != plan.main_function());
                let mut choices = lock(&self.choices);
                choices
                    .entry(family.into())
                    .or_default()
                    .extend(others.into_iter().map(Into::into));
            }
        }
    }
}
