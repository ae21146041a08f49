//! The tiny random model, whose right text is whatever the CPU backend makes of it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Card, Llama, Printed, given_path, succeed};

/// Long enough for matmuls to be offloaded. Each token after it leads the next best by 0.5 or more,
/// so rounding cannot change the text.
pub const PROMPT: &str = "the tiny model is offered a line";
pub const GENERATED_TOKENS: usize = 6;

pub fn model() -> Result<PathBuf> {
    Ok(given_path("GGML_RS_TEST_TINY_MODELS")?.join("model.gguf"))
}

pub fn adapter() -> Result<PathBuf> {
    Ok(given_path("GGML_RS_TEST_TINY_MODELS")?.join("lora.gguf"))
}

/// `count` words, which depend on `seed`.
pub fn tokens(seed: usize, count: usize) -> Vec<i32> {
    (0..count).map(|index| 300 + ((seed * 131 + index * 37) % 700) as i32).collect()
}

/// Adds the arguments with which `llama-completion` continues the prompt.
pub fn complete(command: &mut Command) -> Result<&mut Command> {
    command.arg("-m").arg(model()?).args(["-p", PROMPT, "-n", &GENERATED_TOKENS.to_string()]);
    Ok(command.args(["--temp", "0", "-c", "256", "-t", "1", "-no-cnv"]))
}

/// Checks that a program printed the CPU's continuation of the prompt.
pub fn expect_text(printed: &Printed) -> Result<()> {
    let mut on_cpu = Llama::Pinned.command("llama-completion", Card::main())?;
    let expected = succeed(complete(on_cpu.env_remove("GGML_BACKEND_PATH"))?)?.stdout;
    let expected = words(&expected);
    ensure!(expected.len() == GENERATED_TOKENS, "the CPU wrote {expected:?}");
    ensure!(words(&printed.stdout) == expected, "the words are not {expected:?}: {printed}");
    Ok(())
}

fn words(text: &str) -> Vec<&str> {
    text.trim().split(" w").skip(1).collect()
}
