//! Answers the command-line tool, which finds this through the registry's `get_proc_address`.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use ggml_rs_core::{Architecture, Caps};
use ggml_rs_dispatch::{Policy, Rules};
use ggml_rs_ffi::{Graph, raw};
use ggml_rs_kernels_common::{Target, Vendor};
use ggml_rs_tuning::Text;
use ggml_rs_tuning::case::Case;
use ggml_rs_tuning::explain::{Report, joined, typical_caps};
use ggml_rs_tuning::query::{Ask, Description, Hostless, NAME, Offer, Reply, Request};
use ggml_rs_tuning::store::default_policy;
use serde_json::{Value, to_value};

use super::backend;
use super::gpu::gpus;
use crate::card::{Card, c_string};
use crate::graph::rounds::rounds;
use crate::profile::{Tuning, usage};
use crate::{counters, error, lock, machine};

/// Set before the first question.
pub static VENDOR: OnceLock<Vendor> = OnceLock::new();

pub static HOSTLESS: Hostless = Hostless { api_version: 0, ask };

pub(super) unsafe extern "C" fn get_proc_address(
    _: *mut raw::Registry,
    name: *const c_char,
) -> *mut c_void {
    // SAFETY: ggml's contract.
    let is_ours = unsafe { CStr::from_ptr(name) }.to_bytes() == NAME.as_bytes();
    if is_ours { ask as Ask as *mut c_void } else { ptr::null_mut() }
}

unsafe extern "C" fn ask(
    subject: *mut c_void,
    request: *const c_char,
    reply: Reply,
    context: *mut c_void,
) {
    // SAFETY: the contract of `Ask`.
    let answer = error::contain(|| unsafe { answer(subject, CStr::from_ptr(request)) });
    let answer = answer
        .map_err(|panic| panic.to_string())
        .and_then(|answer| answer.map_err(|error| format!("{error:#}")));
    let answer = c_string(&serde_json::to_string(&answer).unwrap_or_default());
    // SAFETY: as above.
    unsafe { reply(context, answer.as_ptr()) }
}

/// # Safety
/// `subject` is as [`Ask`] says.
unsafe fn answer(subject: *mut c_void, request: &CStr) -> Result<Value> {
    Ok(match serde_json::from_slice(request.to_bytes())? {
        Request::Machine => to_value(machine::describe(*VENDOR.wait()))?,
        Request::Describe { device } => to_value(describe(card(&device)?))?,
        Request::Nodes { device } => {
            counters::start();
            to_value(lock(&card(&device)?.counters).nodes())?
        }
        Request::ExplainDevice { device, cases } => to_value(explain(card(&device)?, &cases))?,
        Request::ExplainArchitecture { architecture, cases } => {
            to_value(explain_typical(architecture.0, &cases)?)?
        }
        Request::Offer { device, case, rules } => {
            let info = card(&device)?.device.info();
            let defaults = default_policy(&info.description, &info.caps);
            to_value(Offer::new(
                case.0,
                &Policy { rules: rules.parse::<Rules>()?.strict(), ..defaults },
            )?)?
        }
        Request::Force { rules, alternative } => {
            ensure!(!subject.is_null(), "there is no backend to force");
            let rules = rules.parse::<Rules>()?.strict();
            let change = |it: &mut Policy| (it.rules, it.alternative) = (rules, alternative);
            // SAFETY: the caller's promise.
            unsafe { backend::steer(subject.cast(), change) };
            Value::Null
        }
        Request::Trial { device, rules } => to_value(card(&device)?.trial.begin(rules.parse()?))?,
        Request::Rounds { device } => {
            ensure!(!subject.is_null(), "there is no graph to plan");
            let card = card(&device)?;
            // SAFETY: the caller's promise.
            let graph = unsafe { Graph::new(card.host, subject.cast()) };
            to_value(rounds(&graph, &card.tuning.policy)?)?
        }
    })
}

fn card(name: &str) -> Result<&'static Card> {
    let mut cards = gpus().iter().map(|gpu| &gpu.card);
    cards.find(|card| card.to_string() == name).with_context(|| format!("{name} is not ours"))
}

fn stock_name(card: &Card) -> Option<String> {
    card.stock().map(|stock| stock.foreign.name().to_owned())
}

fn describe(card: &Card) -> Description {
    let Tuning { identity, found, .. } = &card.tuning;
    Description {
        identity: identity.clone(),
        path: found.path.clone(),
        profile: found.profile.clone().ok().flatten().map(Text),
        stock: stock_name(card),
    }
}

fn explain(card: &Card, cases: &[Text<Case>]) -> Report {
    let Tuning { identity, found, policy, target, .. } = &card.tuning;
    Report {
        device: Some(format!("{card} ({})", identity.device)),
        stock: stock_name(card),
        profile_advice: joined(found.advice(Some(identity))),
        ..Report::new(cases, policy, found, &|kernel| usage(*target, kernel))
    }
}

fn explain_typical(architecture: Architecture, cases: &[Text<Case>]) -> Result<Report> {
    let targets = VENDOR.wait().targets;
    let code = architecture.best_of(targets.iter().map(|target| target.architecture));
    let target = targets.iter().find(|target| Some(target.architecture) == code);
    let target =
        target.with_context(|| format!("it was built for {} only", Target::names(targets)))?;
    let caps =
        Caps { spilling: target.spilling, ..typical_caps(architecture, target.architecture) };
    Report::typical(cases, &caps, &|kernel| usage(Some(target), kernel))
}
