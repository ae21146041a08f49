//! The model families that run on our kernels alone, as llama.cpp's `test-llama-archs` builds them:
//! tiny, with random weights. It compares their logits with the CPU's.

use anyhow::{Result, ensure};

use crate::harness::{Card, Counters, Llama, Suite, succeed};

/// Each with ops that must never run unfused in it. Llama's graph is also Mistral's, and is built
/// both with and without experts.
const FAMILIES: [(&str, &[&str]); 9] = [
    ("llama", &["RMS_NORM", "ARGSORT", "DIV"]),
    ("qwen2", &["RMS_NORM"]),
    ("qwen3", &["RMS_NORM", "ROPE"]),
    ("qwen3moe", &["RMS_NORM", "ROPE", "ARGSORT", "DIV"]),
    ("gemma3", &["RMS_NORM", "ROPE"]),
    ("phi3", &["RMS_NORM"]),
    ("gpt-oss", &["RMS_NORM", "ARGSORT"]),
    ("qwen35", &["SSM_CONV", "GATED_DELTA_NET"]),
    ("mamba2", &["SSM_CONV"]),
];

pub fn register(suite: &mut Suite) {
    // The vendors share these kernels and fusions, so they take turns.
    for (&card, (name, fused)) in Card::of_each_vendor().iter().cycle().zip(FAMILIES) {
        suite.test(&format!("{name}::{card}"), move || runs_wholly(name, fused, card));
    }
}

fn runs_wholly(name: &str, fused: &[&str], card: Card) -> Result<()> {
    let mut command = Llama::Pinned.command("test-llama-archs", card)?;
    // Every run saves its models under the same names.
    let folder = tempfile::tempdir()?;
    command.env("TMPDIR", folder.path());
    let printed =
        succeed(command.args(["-a", &format!("^{name}$"), "-s", "1", "-b", &card.device()]))?;
    let counters = Counters::read(&printed)?;
    ensure!(counters.total("refused") == 0, "some nodes ran on the CPU: {counters:?}");
    for op in fused {
        let count = counters.of("ours", op);
        ensure!(count > 0 && counters.of("fused", op) == count, "{op} ran unfused: {counters:?}");
    }
    Ok(())
}
