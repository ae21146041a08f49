//! `ggml-rs tune` on a whole model, and the plugin and `run` obeying what it writes. The times mean
//! nothing here, so the tests write the verdicts that they need.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use ggml_rs_core::Architecture;
use regex_lite::Regex;

use crate::harness::{Card, Llama, Suite, Tool, succeed, tiny};
use crate::tool::expect;

const TURING: Card = Card::Simulated(Architecture::Cuda(75));

pub fn register(suite: &mut Suite) {
    suite.on_cuda_simulator("the_plugin_and_run_obey_what_won", beside_stock);
    suite.on_cuda_simulator("run_carries_on_if_tuning_fails", failed_tuning);
    suite.on_cuda_simulator("run_tunes_once_and_tune_fits_a_small_card", once);
}

/// `run` on a program that shows whether it has the plugin.
fn run_echo(tool: &Tool, arguments: &str) -> Result<Command> {
    let mut command = tool.hostless("run --tune -- sh -c")?;
    command
        .arg("echo plugin=$GGML_BACKEND_PATH.")
        .arg("sh")
        .args(arguments.split(' '))
        .arg(tiny::model()?);
    Ok(command)
}

fn beside_stock() -> Result<()> {
    let tool = Tool::beside_stock(TURING)?;
    let tune = || succeed(tool.tune("--tokens 1 -d 8")?.arg("-m").arg(tiny::model()?));
    let printed = tune()?;
    expect(&printed, &["Steps of 1: ", "handing some nodes to CUDA0", "tg32"])?;
    ensure!(!printed.stdout.contains("logits are wrong"), "{printed}");
    expect(&tune()?, &["The whole model is done"])?;

    let path = tool.profile()?;
    let text = fs::read_to_string(&path)?.replace(", run = \"stock\", steps", ", steps");
    let shares = |rules: &str| -> Result<[Option<f64>; 2]> {
        let rules = format!("rules = \"{rules}\"");
        fs::write(&path, &*Regex::new(r#"rules = ".*""#)?.replace(&text, rules))?;
        let mut bench = tool.command("bench -p 2 -n 2 -d 0 -r 1 -t 1")?;
        let (_, report) = tool.json(bench.arg("-m").arg(tiny::model()?))?;
        Ok([0, 1].map(|test| report["tests"][test]["nodes"]["delegated"].as_f64()))
    };
    let [one_token, untuned] = shares("all: ours")?;
    ensure!(one_token == Some(0.0) && untuned > Some(0.9), "{one_token:?} and {untuned:?}");
    let [attention, _] = shares("attention: stock; all: ours")?;
    ensure!(attention > Some(0.0) && attention < Some(0.1), "{attention:?}");
    let explained = succeed(tool.command("explain")?.arg("-m").arg(tiny::model()?))?;
    expect(&explained, &["in steps of 1, first `attention: stock; all: ours`"])?;

    expect(&succeed(&mut run_echo(&tool, "-m")?)?, &[".so."])?;
    fs::write(&path, text.replace(", steps = [", ", run = \"stock\", steps = ["))?;
    expect(&succeed(&mut run_echo(&tool, "-m")?)?, &["plugin=.", "leaving the plugin out"])?;
    expect(&succeed(&mut run_echo(&tool, "--device RS-CUDA0 -m")?)?, &[".so."])
}

fn run_completion(tool: &Tool) -> Result<Command> {
    let mut command = tool.hostless("run --tune --")?;
    tiny::complete(command.arg(Llama::Pinned.folder()?.join("llama-completion")))?;
    Ok(command)
}

fn failed_tuning() -> Result<()> {
    let printed = succeed(run_completion(&Tool::new(TURING)?)?.env("GGML_RS_PROFILE", "off"))?;
    expect(&printed, &["Tuning it now", "nowhere to put a profile", "carrying on untuned"])?;
    tiny::expect_text(&printed)
}

fn once() -> Result<()> {
    // Searching for kernels at 512 tokens would take the simulator an hour, so the profile has them.
    let tool = Tool::new(TURING)?;
    succeed(tool.tune("--tokens 1 --matmuls-only")?.arg("-m").arg(tiny::model()?))?;
    let text = fs::read_to_string(tool.profile()?)?;
    let one_token = Regex::new(r#"tokens = "1"(, kernel = "[^"]*")?"#)?;
    fs::write(tool.profile()?, &*one_token.replace_all(&text, r#"tokens = "1-512""#))?;

    for is_first in [true, false] {
        let printed = succeed(&mut run_completion(&tool)?)?;
        for steps in ["Steps of 17-32: ", "Steps of 33-64: ", "Steps of 65-: "] {
            ensure!(printed.stderr.contains(steps) == is_first, "{printed}");
        }
        ensure!(!printed.stderr.contains("computed nothing"), "{printed}");
        tiny::expect_text(&printed)?;
    }

    fs::write(tool.profile()?, text)?;
    let mut on_a_small_card = tool.tune("--tokens 1 -d 8")?;
    on_a_small_card.env("GGML_RS_SIMULATOR_MEMORY", "1").arg("-m").arg(tiny::model()?);
    expect(&succeed(&mut on_a_small_card)?, &["holds the model with -ngl", "Steps of 1: "])
}
