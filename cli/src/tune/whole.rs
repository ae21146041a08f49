//! The second part of `tune`: the whole model, at a few sizes of step.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use ggml_rs_client::llama::Placement;
use ggml_rs_core::text::yes_or_no;
use ggml_rs_dispatch::{Tokens, TunedModel};
use ggml_rs_tuning::draft::Draft;

use super::families::{self, ALL_STOCK, Freedom};
use super::note_backup;
use crate::arguments::count;
use crate::compare::heat::Heat;
use crate::compare::worker::Devices;
use crate::compare::{self, Plan, Setup, Sides, Test};
use crate::output::{self, notify};
use crate::progress::Progress;
use crate::target::Target;
use crate::{locate, model};

/// The sizes of step that are timed, each with those that it speaks for.
pub const STEPS: [(usize, Tokens); 6] = [
    (1, Tokens { first: 1, last: 1 }),
    (4, Tokens { first: 2, last: 8 }),
    (16, Tokens { first: 9, last: 16 }),
    // Our tiles widen after 16 and 32 tokens. These steps leave the wider ones much of their padding.
    (20, Tokens { first: 17, last: 32 }),
    (40, Tokens { first: 33, last: 64 }),
    (512, Tokens { first: 65, last: Tokens::NO_LIMIT }),
];
const DECODED_TOKENS: usize = 32;
/// A speed that differs from stock's by less than this share counts as the same.
const MARGIN: f64 = 0.01;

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
    /// The layers to put on the card; also -ngl [default: as many as fit]
    #[arg(long, alias = "gpu-layers", value_name = "N", allow_negative_numbers = true)]
    n_gpu_layers: Option<i32>,
    /// The first layers, whose experts stay in the host's memory; also -ncmoe
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    n_cpu_moe: u32,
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
        let matmuls = model::Matmuls::of(self.file)?;
        let weights = matmuls.weights();
        let known = draft.profile.model(&weights).cloned();
        let mut model = known.unwrap_or(TunedModel { weights, ..TunedModel::default() });
        if !self.again && self.steps.iter().all(|step| model.rules(step.0).is_some()) {
            notify(format_args!("The whole model is done; --again repeats it"));
            return Ok(());
        }

        let has_experts = matmuls.layers.iter().any(|layer| layer.key.routing.is_some());
        let (plan, devices) = match self.fit_and_search(target, has_experts, &mut model)? {
            Ok(fitted) => fitted,
            Err(cause) => {
                notify(format_args!("warning: only the matmuls are tuned: {cause:#}"));
                return store(draft, &model);
            }
        };
        let delegates = devices.delegates_to.is_some();
        store(draft, &model)?;
        if devices.rivals == "CPU" || !may_delegate() {
            return Ok(());
        }

        let comparison = compare::compare(target, &plan)?;
        output::show(&[], &comparison)?;
        let mut ratios = Vec::from_iter(comparison.tests.iter().map(|row| row.ratio));
        let is_wrong = !comparison.logits.is_close();
        if delegates && is_wrong {
            self.steps.iter().try_for_each(|step| set(&mut model, step.1, ALL_STOCK))?;
        } else if delegates {
            self.concede(target, plan, draft, &mut model, &mut ratios)?;
        }
        model.is_left_to_stock = is_wrong && !delegates || is_better_left(&ratios, delegates);
        if model.is_left_to_stock {
            let stock = &comparison.stock.device;
            output::show(&[], format_args!("`ggml-rs run` will leave this model to {stock}.\n"))?;
        }
        store(draft, &model)?;
        ensure!(
            comparison.logits.is_close(),
            "the logits disagree with stock's, so the model is left to stock; `ggml-rs check` may show why"
        );
        Ok(())
    }

    fn plan(&self, placement: Placement) -> Result<Plan> {
        let test = |step| if step == 1 { Test::decode(DECODED_TOKENS) } else { Test::prompt(step) };
        Ok(Plan {
            setup: Setup::new(self.file, placement, None)?,
            stock_devices: None,
            tests: self.steps.iter().map(|step| test(step.0)).collect(),
            long: None,
            rounds: if self.is_quick { 2 } else { 3 },
            patience: None,
            timeout: self.timeout,
            obeys_user_rules: false,
        })
    }

    /// Searches with as much of the model on the card as was asked for, or else as fits. The inner
    /// error is that it could not be loaded at all.
    fn fit_and_search(
        &self,
        target: &Target,
        has_experts: bool,
        model: &mut TunedModel,
    ) -> Result<Result<(Plan, Devices)>> {
        let Options { n_gpu_layers, n_cpu_moe, .. } = *self.options;
        let asked = Placement { gpu_layers: n_gpu_layers, cpu_moe_layers: n_cpu_moe };
        let smaller = asked.smaller(model::layer_count(self.file)?, has_experts);
        let mut first_cause = None;
        for placement in [asked].into_iter().chain(smaller) {
            let plan = self.plan(placement)?;
            let mut sides = Sides::new(target, &plan)?;
            match self.load(&mut sides) {
                Ok(devices) => {
                    if placement != asked {
                        notify(format_args!("The card holds the model with{placement}"));
                    }
                    model.name = Some(sides.model()?.description.clone());
                    self.search(&mut sides, devices.delegates_to.is_some(), model)?;
                    drop(sides);
                    return Ok(Ok((plan, devices)));
                }
                Err(cause) => first_cause = first_cause.or(Some(cause)),
            }
        }
        Ok(Err(first_cause.expect("what was asked for has been tried")))
    }

    /// Loads the model on our side, and fills its context.
    fn load(&self, sides: &mut Sides) -> Result<Devices> {
        let mut progress = Progress::new(2);
        progress.step(format_args!("loading the model"));
        let devices = sides.load_ours()?;
        let widest = self.steps.iter().map(|step| step.0).max().unwrap_or(1);
        let depth = self.options.n_depth.min(sides.model()?.trained_context.saturating_sub(widest));
        progress.step(format_args!("filling a context of {depth} tokens"));
        sides.fill(depth, widest)?;
        Ok(devices)
    }

    fn search(&self, sides: &mut Sides, delegates: bool, model: &mut TunedModel) -> Result<()> {
        // With no stock backend, earlier verdicts against it stand.
        let is_open = |step: &&(usize, Tokens)| delegates || model.rules(step.0).is_none();
        let open: Vec<_> = self.steps.iter().filter(is_open).collect();
        let mut progress = Progress::new(open.len());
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

    /// Delegates the steps that stock has won. That has a cost of its own, so they are timed again,
    /// and keep whichever way is faster.
    fn concede(
        &self,
        target: &Target,
        mut plan: Plan,
        draft: &mut Draft,
        model: &mut TunedModel,
        ratios: &mut [f64],
    ) -> Result<()> {
        let is_lost = |&index: &usize| ratios[index] < 1.0 - MARGIN;
        let lost: Vec<_> = (0..ratios.len()).filter(is_lost).collect();
        if lost.is_empty() {
            return Ok(());
        }
        let mut conceded = model.clone();
        lost.iter().try_for_each(|&index| set(&mut conceded, self.steps[index].1, ALL_STOCK))?;
        store(draft, &conceded)?;
        plan.tests = lost.iter().map(|&index| plan.tests[index]).collect();
        let again = compare::compare(target, &plan)?;

        let mut text = String::new();
        for (index, ratio) in lost.into_iter().zip(again.tests.iter().map(|row| row.ratio)) {
            let tokens = self.steps[index].1;
            if ratio > ratios[index] {
                ratios[index] = ratio;
                set(model, tokens, ALL_STOCK)?;
                text += &format!("Steps of {tokens} go back to stock, at {ratio:.2}x.\n");
            } else {
                text += &format!("Steps of {tokens} stay, as delegating them gives {ratio:.2}x.\n");
            }
        }
        output::show(&[], text)
    }
}

/// Whether a model with these speeds over stock's is better off without the plugin. Even a step that
/// is wholly delegated costs a little, which only a gain in another can repay.
fn is_better_left(ratios: &[f64], delegates: bool) -> bool {
    if delegates {
        ratios.iter().any(|&it| it < 1.0 - MARGIN) && ratios.iter().all(|&it| it < 1.0 + MARGIN)
    } else {
        ratios.iter().product::<f64>() < 1.0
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

#[cfg(test)]
mod tests {
    use super::{STEPS, is_better_left};

    #[test]
    fn one_step_speaks_for_each_number_of_tokens() {
        for tokens in 1..=4096 {
            assert_eq!(STEPS.iter().filter(|step| step.1.contains(tokens)).count(), 1, "{tokens}");
        }
        assert!(STEPS.iter().all(|(step, tokens)| tokens.contains(*step)));
    }

    #[test]
    fn the_plugin_stays_only_where_it_gains() {
        let verdicts = |ratios: [f64; 2]| [true, false].map(|it| is_better_left(&ratios, it));
        assert_eq!(verdicts([1.4, 0.9]), [false, false]);
        assert_eq!(verdicts([1.1, 0.5]), [false, true]);
        assert_eq!(verdicts([1.0, 0.97]), [true, true]);
        assert_eq!(verdicts([1.0, 0.995]), [false, true]);
    }
}
