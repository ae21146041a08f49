//! The tiny model's logits for a prompt, 200 decode steps and parallel sequences, as
//! `tools/compare_logits.cpp` finds them.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use regex_lite::Regex;

use crate::harness::{Card, Counters, Llama, Suite, given_path, plugin_command, succeed, tiny};

/// The CPU converts its activations to 8 bits too, and differently. That costs about 1.5%.
const MOST_PERCENT: f64 = 3.0;

pub fn register(suite: &mut Suite) {
    suite.test(&format!("are_the_cpus_and_the_same_without_replay::{}", Card::main()), compare);
}

fn build(program: &Path) -> Result<()> {
    let (source, host) = (given_path("GGML_RS_TEST_HOST_SOURCE")?, Llama::Pinned.folder()?);
    let file = program.with_extension("cpp");
    std::fs::write(&file, include_str!("../../tools/compare_logits.cpp"))?;
    let mut compiler = Command::new("c++");
    compiler.arg("-std=c++17").arg(file).arg("-o").arg(program);
    compiler.arg("-I").arg(source.join("include")).arg("-I").arg(source.join("ggml/include"));
    compiler.arg("-L").arg(&host).arg(format!("-Wl,-rpath,{}", host.display()));
    succeed(compiler.args(["-lllama", "-lggml", "-lggml-base"])).map(drop)
}

fn compare() -> Result<()> {
    let (folder, card) = (tempfile::tempdir()?, Card::main());
    let program = folder.path().join("compare_logits");
    build(&program)?;
    let run = |device: &str, replay| {
        let mut command = plugin_command(&program, card)?;
        // ggml looks for the CPU backend in the working directory.
        command.current_dir(Llama::Pinned.folder()?).env("GGML_RS_REPLAY", replay);
        succeed(command.arg(tiny::model()?).arg(device).arg(folder.path().join("reference")))
    };
    run("CPU", "off")?;
    let (replayed, direct) = (run(&card.device(), "on")?, run(&card.device(), "off")?);
    ensure!(replayed.stdout == direct.stdout, "{}and\n{}", replayed.stdout, direct.stdout);

    let errors = Regex::new(r"error ([\d.]+)%")?;
    let errors = errors.captures_iter(&replayed.stdout).filter_map(|found| found[1].parse().ok());
    ensure!(errors.filter(|error: &f64| *error < MOST_PERCENT).count() == 3, "{}", replayed.stdout);
    // A decode step is one graph, and all but the first are replayed. So are the parallel ones.
    let counters = Counters::read(&replayed)?;
    ensure!(counters.total("graphs") == 205 && counters.total("replayed") >= 200, "{counters:?}");
    Ok(())
}
