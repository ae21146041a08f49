//! The second part of `tune`: the whole model, at a few sizes of step.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use ggml_rs_core::text::yes_or_no;
use ggml_rs_dispatch::{Tokens, TunedModel};
use ggml_rs_tuning::draft::Draft;

use super::families::{self, ALL_STOCK, Freedom};
use super::note_backup;
use crate::arguments::count;
use crate::compare::heat::Heat;
use crate::compare::{self, Comparison, Plan, Setup, Sides, Test};
use crate::output::{self, notify};
use crate::progress::Progress;
use crate::target::Target;
use crate::{locate, model};

/// The sizes of step that are timed, each with those that it speaks for.
pub const STEPS: [(usize, Tokens); 4] = [
    (1, Tokens { first: 1, last: 1 }),
    (4, Tokens { first: 2, last: 8 }),
    (16, Tokens { first: 9, last: 64 }),
    (512, Tokens { first: 65, last: Tokens::NO_LIMIT }),
];
const DECODED_TOKENS: usize = 32;
/// Below this share of stock's speed in every round, a step is given back.
const LEAST_RATIO: f64 = 0.99;

#[derive(clap::Args)]
#[command(next_help_heading = "With a model")]
#[group(id = "whole_model", requires = "source")]
pub struct Options {
    /// Leave out the timing of the whole model, and so read only its header
    #[arg(long)]
    pub matmuls_only: bool,
    /// The tokens in the context while the families of ops are timed
    #[arg(short = 'd', long, value_name = "N", default_value_t = 2048, value_parser = count)]
    n_depth: usize,
    /// The layers to put on the card; also -ngl [default: all]
    #[arg(long, alias = "gpu-layers", value_name = "N", allow_negative_numbers = true)]
    n_gpu_layers: Option<i32>,
}

pub struct Job<'a> {
    pub options: &'a Options,
    pub file: &'a Path,
    /// Those of [`STEPS`] that are asked for.
    pub steps: Vec<(usize, Tokens)>,
    pub is_quick: bool,
    /// Whether what the profile has of the model may no longer hold.
    pub again: bool,
    pub trusts_kernels: bool,
    pub timeout: Duration,
}

impl Job<'_> {
    pub fn run(&self, target: &Target, draft: &mut Draft) -> Result<()> {
        let weights = model::Matmuls::of(self.file)?.weights();
        let known = draft.profile.model(&weights).cloned();
        let mut model = known.unwrap_or(TunedModel { weights, ..TunedModel::default() });
        if !self.again && self.steps.iter().all(|step| model.rules(step.0).is_some()) {
            notify(format_args!("The whole model is done; --again repeats it"));
            return Ok(());
        }
        let plan = self.plan()?;
        let mut sides = Sides::new(target, &plan)?;
        let devices = match sides.load_ours() {
            Ok(devices) => devices,
            Err(cause) => {
                notify(format_args!("warning: only the matmuls are tuned: {cause:#}"));
                return store(draft, &model);
            }
        };
        let delegates = devices.delegates_to.is_some();
        model.name = Some(sides.model()?.description.clone());
        self.search(&mut sides, delegates, &mut model)?;
        drop(sides);
        store(draft, &model)?;
        if devices.rivals == "CPU" || !may_delegate() {
            return Ok(());
        }

        let comparison = compare::compare(target, &plan)?;
        output::show(&[], &comparison)?;
        self.concede(&comparison, delegates, &mut model)?;
        store(draft, &model)?;
        ensure!(
            comparison.logits.is_close(),
            "the logits disagree with stock's, so the model is left to stock; `ggml-rs check` may show why"
        );
        Ok(())
    }

    fn plan(&self) -> Result<Plan> {
        let test = |step| if step == 1 { Test::decode(DECODED_TOKENS) } else { Test::prompt(step) };
        Ok(Plan {
            setup: Setup::new(self.file, self.options.n_gpu_layers, None)?,
            stock_devices: None,
            tests: self.steps.iter().map(|step| test(step.0)).collect(),
            long: None,
            rounds: if self.is_quick { 2 } else { 3 },
            patience: None,
            timeout: self.timeout,
            obeys_user_rules: false,
        })
    }

    fn search(&self, sides: &mut Sides, delegates: bool, model: &mut TunedModel) -> Result<()> {
        // With no stock backend, earlier verdicts against it stand.
        let is_open = |step: &&(usize, Tokens)| delegates || model.rules(step.0).is_none();
        let open: Vec<_> = self.steps.iter().filter(is_open).collect();
        let Some(widest) = open.iter().map(|step| step.0).max() else { return Ok(()) };
        let mut progress = Progress::new(1 + open.len());
        let depth = self.options.n_depth.min(sides.model()?.trained_context.saturating_sub(widest));
        progress.step(format_args!("filling a context of {depth} tokens"));
        sides.fill(depth, widest)?;

        let freedom = Freedom { delegates, trusts_kernels: self.trusts_kernels };
        let patience = Duration::from_millis(if self.is_quick { 1500 } else { 4000 });
        let mut text = String::new();
        for &(step, tokens) in open {
            progress.step(format_args!("the whole model, in steps of {step}"));
            let (rules, wrong) =
                families::search(freedom, |rules| sides.heat(Heat { step, rules, patience }))?;
            for rules in wrong {
                text += &format!(
                    "Steps of {step}: the logits are wrong under `{rules}`; please report that.\n"
                );
            }
            if delegates || !rules.is_empty() {
                set(model, tokens, &rules)?;
            }
            let outcome = if rules.is_empty() { "no rule gains" } else { &rules };
            text += &format!("Steps of {tokens}: {outcome}\n");
        }
        drop(progress);
        output::show(&[], text)
    }

    /// Gives stock what it has won.
    fn concede(&self, found: &Comparison, delegates: bool, model: &mut TunedModel) -> Result<()> {
        let is_wrong = !found.logits.is_close();
        let is_behind = found.tests.iter().map(|row| row.ratio).product::<f64>() < 1.0;
        model.is_left_to_stock = !delegates && (is_wrong || is_behind);
        if model.is_left_to_stock {
            let stock = &found.stock.device;
            output::show(&[], format_args!("`ggml-rs run` will leave this model to {stock}.\n"))?;
        }
        for (row, &(_, tokens)) in found.tests.iter().zip(&self.steps) {
            if delegates && (is_wrong || row.ratio_range[1] < LEAST_RATIO) {
                set(model, tokens, ALL_STOCK)?;
                output::show(&[], format_args!("Steps of {tokens} go back to stock.\n"))?;
            }
        }
        Ok(())
    }
}

fn set(model: &mut TunedModel, tokens: Tokens, rules: &str) -> Result<()> {
    model.steps.retain(|step| !step.0.overlaps(&tokens));
    model.steps.push((tokens, rules.parse()?));
    model.steps.sort_by_key(|step| step.0);
    Ok(())
}

fn store(draft: &mut Draft, model: &TunedModel) -> Result<()> {
    draft.add_all(&[], std::slice::from_ref(model)).map(note_backup)
}

/// Where the user forbids that, losing to stock says nothing of the model's usual speed.
fn may_delegate() -> bool {
    let value = locate::setting("GGML_RS_DELEGATE").unwrap_or_default();
    let word = value.to_string_lossy().trim().to_lowercase();
    word != "never" && yes_or_no(&word) != Some(false)
}
