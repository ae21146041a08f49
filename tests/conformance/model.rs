//! A real model, generating through the plugin.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::harness::{Card, Counters, Llama, Printed, Suite, given_path, succeed};

/// Six tokens, so that the prompt takes the tensor-core kernels and the rest the matrix-vector ones.
const PROMPT: &str = "One, two, three,";
const CONTINUATION: &str = " four, five";
const GENERATED_TOKENS: u64 = 3;
const LAYERS: u64 = 30;
/// Query, key, value, output, gate, up and down.
const WEIGHTS_PER_LAYER: u64 = 7;

pub fn register(suite: &mut Suite) {
    for llama in Llama::ALL {
        suite.test(&format!("smollm2_counts::{llama}::{}", Card::main()), move || generates(llama));
    }
}

/// Has SmolLM2 count on from three.
pub fn counting_command(llama: Llama, card: Card) -> Result<Command> {
    let mut command = llama.command("llama-completion", card)?;
    command.arg("-m").arg(given_path("GGML_RS_TEST_MODEL")?);
    command.args([
        "-p",
        PROMPT,
        "-n",
        &GENERATED_TOKENS.to_string(),
        "--temp",
        "0",
        "-c",
        "256",
        "-t",
        "1",
    ]);
    command.args(["-no-cnv", "--no-warmup"]);
    Ok(command)
}

pub fn expect_counting(printed: &Printed) -> Result<()> {
    ensure!(printed.stdout.trim() == format!("{PROMPT}{CONTINUATION}"), "wrong text: {printed}");
    Ok(())
}

fn generates(llama: Llama) -> Result<()> {
    let card = Card::main();
    let printed = succeed(counting_command(llama, card)?.args(["--device", &card.device()]))?;
    expect_counting(&printed)?;
    let counters = Counters::read(&printed)?;
    let layer_runs = LAYERS * GENERATED_TOKENS;
    ensure!(counters.of("refused", "MUL_MAT") == 0, "products were refused: {counters:?}");
    ensure!(
        counters.of("ours", "MUL_MAT") >= WEIGHTS_PER_LAYER * layer_runs,
        "too few products were ours: {counters:?}"
    );
    ensure!(
        counters.of("fused", "SWIGLU") == layer_runs,
        "not every SWIGLU was fused: {counters:?}"
    );
    Ok(())
}
