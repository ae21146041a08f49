//! `ggml-rs bench --model`: is this model faster with the plugin?

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use ggml_rs_client::llama::Placement;
use ggml_rs_core::text::{BadText, items, quoted};

use crate::arguments::count;
use crate::compare::{self, Comparison, Plan, Setup, TIMEOUT_SECONDS, Test, Verdict};
use crate::output::{self, Output};

const ROUNDS: u8 = 3;
/// So that the last round ends after about a minute.
const PATIENCE: Duration = Duration::from_secs(45);
const MAX_PROMPTS: usize = 32;

/// Named as llama-bench names them.
#[derive(clap::Args)]
#[command(next_help_heading = "With a model")]
#[group(id = "model_options", requires = "source")]
pub struct Options {
    /// The tokens of each prompt or step to time; 0 for none
    #[arg(short = 'p', long, value_name = "LIST", default_value = "512,4,16", value_parser = counts)]
    n_prompt: std::vec::Vec<usize>,
    /// The tokens to decode; 0 for none
    #[arg(short = 'n', long, value_name = "N", default_value_t = 32, value_parser = count)]
    n_gen: usize,
    /// The tokens of the long context; 0 for none [default: what the slower side fills in seconds]
    #[arg(short = 'd', long, value_name = "N", value_parser = count)]
    n_depth: Option<usize>,
    /// The layers to put on the card; also -ngl [default: all]
    #[arg(long, alias = "gpu-layers", value_name = "N", allow_negative_numbers = true)]
    n_gpu_layers: Option<i32>,
    /// The first layers, whose experts stay in the host's memory; also -ncmoe
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    n_cpu_moe: u32,
    /// The CPU's threads [default: its cores]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=512))]
    threads: Option<u16>,
    /// The turns that each side has [default: 3, or 2 if they are slow]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100))]
    rounds: Option<u8>,
    /// Also draw a chart in this file
    #[arg(long, value_name = "FILE", value_parser = output::parser(), value_hint = clap::ValueHint::FilePath)]
    svg: Option<Output>,
}

fn counts(text: &str) -> Result<Vec<usize>, BadText> {
    match items(text) {
        items if items.len() > MAX_PROMPTS => {
            Err(BadText(format!("the limit is {MAX_PROMPTS} sizes")))
        }
        items => items.into_iter().map(count).collect(),
    }
}

pub fn run(options: &super::Options, file: &Path) -> Result<()> {
    let Options { svg, rounds, n_gpu_layers, n_cpu_moe, threads, .. } = &options.model;
    let placement = Placement { gpu_layers: *n_gpu_layers, cpu_moe_layers: *n_cpu_moe };
    let (tests, long) = options.model.tests()?;
    let plan = Plan {
        setup: Setup::new(file, placement, *threads)?,
        stock_devices: options.stock_device.clone(),
        tests,
        long,
        rounds: rounds.unwrap_or(ROUNDS).into(),
        patience: rounds.is_none().then_some(PATIENCE),
        timeout: options.method.timeout_or(TIMEOUT_SECONDS),
        obeys_user_rules: true,
    };
    let comparison = compare::compare(&options.target.locate()?, &plan)?;

    // Whatever cannot be written, the rest is.
    let outputs = [&options.json, svg];
    let shown = output::show(&outputs, format_args!("{comparison}{}", advice(&comparison)));
    let json = options.json.as_ref().map_or(Ok(()), |file| file.write_json(&comparison));
    let chart = svg.as_ref().map_or(Ok(()), |file| file.write(&compare::chart(&comparison)));
    json.and(chart).and(shown)?;
    ensure!(
        comparison.logits.is_close(),
        "the logits disagree by more than rounding explains, so one side is wrong; \
         --stock-device CPU shows whether it is ours, and if so please report this output"
    );
    Ok(())
}

impl Options {
    /// The tests, and the one whose depth is left to us.
    fn tests(&self) -> Result<(Vec<Test>, Option<Test>)> {
        let decode = Test::decode(self.n_gen);
        let deep = self.n_depth.map(|depth| Test { depth, ..decode });
        let prompts = self.n_prompt.iter().copied().map(Test::prompt);
        let mut tests: Vec<_> =
            prompts.chain([decode]).chain(deep).filter(|it| it.tokens() > 0).collect();
        tests.sort_by_key(|test| test.rank());
        tests.dedup();
        ensure!(!tests.is_empty(), "there is nothing to measure; give -p or -n a number above 0");
        Ok((tests, (deep.is_none() && self.n_gen > 0).then_some(decode)))
    }
}

fn advice(Comparison { tests, ours, setup, .. }: &Comparison) -> String {
    let count = |verdict| tests.iter().filter(|row| row.verdict == verdict).count();
    let [faster, even, slower] = [Verdict::Faster, Verdict::Even, Verdict::Slower].map(count);
    let mut text = format!(
        "Ours is faster in {faster} of {} tests, slower in {slower}, and within the noise in {even}.\n",
        tests.len()
    );
    if faster < tests.len() && ours.device.starts_with("RS-") {
        let file = quoted(&setup.file);
        text += &format!("If you have not tuned this model, `ggml-rs tune -m {file}` may help.\n");
    }
    text
}
