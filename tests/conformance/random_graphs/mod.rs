//! Random model-like graphs, through ggml's scheduler, against the CPU.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::harness::{Card, Llama, Suite, native, plugin_command, succeed};

const ON_A_SIMULATOR: u32 = 60;
const ON_A_CARD: u32 = 5000;

pub fn register(suite: &mut Suite) {
    for &card in Card::of_each_vendor() {
        suite.test(&format!("alone::{card}"), move || run(card, "never"));
    }
    suite.test("beside_stock", || run(Card::main(), "auto"));
}

fn run(card: Card, delegate: &str) -> Result<()> {
    let is_simulated = matches!(card, Card::Simulated(_));
    let has_stand_in = is_simulated && delegate == "auto";
    let folder = if has_stand_in { native::stock_backend()? } else { tempfile::tempdir()? };
    fs::write(folder.path().join("model.h"), include_str!("model.h"))?;
    let program = native::program(folder.path(), include_str!("main.cpp"))?;

    let mut command: Command = plugin_command(program, card)?;
    command.current_dir(Llama::Pinned.folder()?).env("GGML_RS_DELEGATE", delegate);
    // Each variant draws graphs of its own.
    let first = 1000 * (card.vendor().bytes().chain(delegate.bytes()).map(u32::from).sum::<u32>());
    let (size, count) = if is_simulated { ("small", ON_A_SIMULATOR) } else { ("large", ON_A_CARD) };
    command.args([&card.device(), size, &first.to_string(), &count.to_string()]);
    // About one graph in a thousand magnifies the rounding of activations to 8 bits past the limit.
    if !is_simulated {
        let has_stock = Llama::Pinned.folder()?.join("libggml-cuda.so").exists();
        command.arg(if has_stock { "CUDA0" } else { "CPU" });
    }
    let printed = succeed(&mut command)?;
    println!("{}", printed.stdout);
    ensure!(printed.stderr.contains("nodes: ours="), "{printed}");
    Ok(())
}
