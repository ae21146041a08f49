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
    let hosts = Llama::ALL.map(|llama| (llama, Card::main()));
    let others = Card::of_each_vendor().iter().copied().chain(Card::sycl().into_iter().take(1));
    let vendors = others.filter(|card| card.vendor() != Card::main().vendor());
    for (llama, card) in vendors.map(|card| (Llama::Pinned, card)).chain(hosts) {
        suite.test(&format!("smollm2_counts::{llama}::{card}"), move || generates(llama, card));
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

fn generates(llama: Llama, card: Card) -> Result<()> {
    let mut command = counting_command(llama, card)?;
    command.env("GGML_RS_LOG", "info,ggml_rs_backend::graph::join=debug");
    let printed = succeed(command.args(["--device", &card.device()]))?;
    expect_counting(&printed)?;
    let counters = Counters::read(&printed)?;
    let layer_runs = LAYERS * GENERATED_TOKENS;
    ensure!(
        counters.total("refused") == 0 && counters.total("graphs") == GENERATED_TOKENS,
        "some nodes ran on the CPU: {counters:?}"
    );
    ensure!(
        counters.of("ours", "MUL_MAT") >= WEIGHTS_PER_LAYER * layer_runs,
        "too few matmuls were ours: {counters:?}"
    );
    // Keys join queries, and values join both, in the prompt's graph and in that of a token. Older
    // hosts cannot be asked to keep the queries so long.
    let joins = printed.stderr.matches("heads: joined 2 ops").count() as u64;
    let least = if llama == Llama::Pinned { 4 * LAYERS } else { 2 * LAYERS };
    ensure!(joins >= least, "only {joins} ops on heads were joined");
    // A token's norm, queries, keys and values are one launch, if the queries' ROPE could wait.
    let grouped = printed.stderr.matches("joined 4 ops: matvec_stationary").count() as u64;
    ensure!(llama != Llama::Pinned || grouped >= LAYERS, "only {grouped} layers were joined");
    // The ROPE of the keys goes with the write to the cache.
    for (op, least) in [("SWIGLU", layer_runs), ("RMS_NORM", 2 * layer_runs), ("ROPE", layer_runs)]
    {
        ensure!(counters.of("fused", op) >= least, "too few {op} were fused: {counters:?}");
    }
    Ok(())
}
