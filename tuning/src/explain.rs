//! What a policy does with some cases, and why. These structs are the JSON of `ggml-rs explain`.

use anyhow::Result;
use ggml_rs_core::{Architecture, Caps, Kernel};
use ggml_rs_dispatch::{Decision, Policy, Source};
use ggml_rs_ops::Op;
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::profile::Runner;
use crate::store::{Found, Location};
use crate::{Text, force};

/// The compiler's figures for each kernel, where they are known.
pub type Manifest<'a> = &'a dyn Fn(&Kernel) -> Option<Usage>;

/// The explanations for one card.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The card's name, unless it is a typical one.
    pub device: Option<String>,
    /// The code that runs on it.
    pub architecture: Text<Architecture>,
    /// The profile that is in use.
    pub profile: Option<String>,
    /// Why the one that was found is not.
    pub profile_fault: Option<String>,
    /// What is out of date in the one that is in use.
    pub profile_advice: Option<String>,
    /// The device that nodes are delegated to.
    pub stock: Option<String>,
    /// The ops of a model of which some nodes run on the CPU, if that was looked into.
    pub cpu_ops: Option<Vec<String>>,
    /// One for each case.
    pub cases: Vec<Explanation>,
}

/// The fate of one case.
#[derive(Serialize, Deserialize)]
pub struct Explanation {
    /// The case.
    pub case: Text<Case>,
    /// What becomes of it.
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// Whether we have a kernel for a case.
#[derive(Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    /// We do.
    Planned {
        /// The kernel and its parameters.
        kernel: String,
        /// Where that choice comes from.
        source: String,
        /// Who computes it beside a stock backend.
        run: Text<Runner>,
        /// Why they do.
        reason: String,
        /// A rule that cannot apply, and the values that could.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unmet_rule: Option<String>,
        /// The kernel instances, in the order of their launch.
        launches: Vec<Instance>,
        /// Those that would have been chosen if they did not spill.
        passed_over: Vec<Instance>,
    },
    /// We do not.
    Refused {
        /// Why not.
        reason: String,
    },
}

/// One compiled kernel.
#[derive(Serialize, Deserialize)]
pub struct Instance {
    /// Its C++ name.
    pub name: String,
    /// `None` without a plugin that was built for the architecture.
    pub usage: Option<Usage>,
}

/// What one thread of a kernel needs.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Usage {
    pub registers: u32,
    pub local_bytes: u32,
    pub spilled_bytes: u32,
}

impl Report {
    /// Explains `cases` for a card that is not there, under this process's settings.
    ///
    /// # Errors
    /// If those are malformed.
    pub fn typical(cases: &[Text<Case>], caps: &Caps, manifest: Manifest) -> Result<Self> {
        let found = Found::at(&Location::from_env(), None, caps);
        let policy = Policy { rules: force::from_env()?, ..found.policy("", caps) };
        Ok(Self::new(cases, &policy, &found, manifest))
    }

    /// Explains `cases` under `policy`, whose profile is `found`.
    pub fn new(cases: &[Text<Case>], policy: &Policy, found: &Found, manifest: Manifest) -> Self {
        let explain = |&case: &Text<Case>| Explanation {
            case,
            outcome: outcome(&*case.0.op(), policy, found, manifest),
        };
        let used = found.path.as_ref().filter(|_| matches!(found.profile, Ok(Some(_))));
        Self {
            device: None,
            architecture: Text(policy.caps.architecture),
            profile: used.map(|path| path.display().to_string()),
            profile_fault: found.profile.as_ref().err().map(ToString::to_string),
            profile_advice: joined(found.advice(None)),
            stock: None,
            cpu_ops: None,
            cases: cases.iter().map(explain).collect(),
        }
    }
}

/// A typical `card` that runs `code`, which may have been built for an earlier one.
pub fn typical_caps(card: Architecture, code: Architecture) -> Caps {
    let like = if card.require_support().is_ok() { card } else { code };
    Caps { architecture: code, ..Caps::typical(like) }
}

/// Pieces of advice as [`Report::profile_advice`] has them, one on each line.
pub fn joined(advice: Vec<String>) -> Option<String> {
    (!advice.is_empty()).then(|| advice.join("\n"))
}

fn outcome(op: &dyn Op, policy: &Policy, found: &Found, manifest: Manifest) -> Outcome {
    let decision = match policy.decide(op) {
        Ok(decision) => decision,
        Err(refusal) => return Outcome::Refused { reason: refusal.to_string() },
    };
    let instance = |kernel: &Kernel| Instance { name: kernel.to_string(), usage: manifest(kernel) };
    let ideal = Policy { caps: Caps { spilling: &[], ..policy.caps.clone() }, ..policy.clone() };
    let ideal = ideal.decide(op).map(|decision| decision.plan.kernels()).unwrap_or_default();
    let kernels = decision.plan.kernels();
    Outcome::Planned {
        kernel: match decision.plan.choice {
            Some(choice) => choice.to_string(),
            None => kernels.iter().map(|kernel| kernel.function).collect::<Vec<_>>().join(", "),
        },
        source: source(&decision),
        run: Text(Runner(decision.plan.standing)),
        reason: reason(&decision, found).into(),
        unmet_rule: match (decision.unmet, op.downcast()) {
            (Some(rule), Some(op)) => {
                Some(format!("`{rule}` cannot apply; these could: {}", policy.valid_choices(op)))
            }
            _ => None,
        },
        launches: kernels.iter().map(instance).collect(),
        passed_over: ideal.iter().filter(|k| policy.caps.spills(k)).map(instance).collect(),
    }
}

/// An entry that was written by hand, or for another model of card, has no times.
fn reason(decision: &Decision, found: &Found) -> &'static str {
    let is_untimed = match (decision.source, &found.profile) {
        (Source::Entry(_, entry), Ok(Some(profile))) if entry.standing.is_some() => {
            profile.records.iter().any(|record| record.entry == *entry && record.micros.is_none())
        }
        _ => false,
    };
    if is_untimed { "the profile says so, with no times" } else { decision.plan.reason.text() }
}

fn source(decision: &Decision) -> String {
    match (decision.source, decision.plan.evidence) {
        (Source::Rule(rule), _) => format!("GGML_RS_FORCE: {rule}"),
        (Source::Entry(table, entry), _) => format!("{}:{}", table.origin, entry.line),
        (Source::BuiltIn, Some(evidence)) => format!("built in, {evidence}"),
        (Source::BuiltIn, None) => "built in".into(),
    }
}
