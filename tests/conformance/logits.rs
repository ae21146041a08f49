//! The tiny model's logits for a prompt, 200 decode steps and parallel sequences, as
//! `tools/compare_logits.cpp` finds them; and those of recurrent models over a long text.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use crate::harness::{Card, Counters, Llama, Suite, given_path, plugin_command, succeed, tiny};

/// The CPU converts its activations to 8 bits too, and differently. That costs about 1.5%.
const MOST_PERCENT: f64 = 3.0;

/// A model of each kind of recurrent layer, and the op that it must run on our kernels.
const RECURRENT: [(&str, &str); 8] = [
    ("qwen35", "GATED_DELTA_NET"),
    ("kimi-linear", "GATED_DELTA_NET"),
    ("mamba", "SSM_SCAN"),
    ("mamba2", "SSM_SCAN"),
    ("lfm2", "SSM_CONV"),
    ("rwkv6", "RWKV_WKV6"),
    ("rwkv6qwen2", "GATED_LINEAR_ATTN"),
    ("rwkv7", "RWKV_WKV7"),
];

pub fn register(suite: &mut Suite) {
    suite.test(&format!("are_the_cpus_and_the_same_without_replay::{}", Card::main()), compare);
    for (name, op) in RECURRENT {
        suite.on_request(&format!("hold_over_2000_tokens::{name}"), move || long_text(name, op));
    }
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

    ensure!(phases_within(&replayed.stdout, MOST_PERCENT)? == 3, "{}", replayed.stdout);
    // A decode step is one graph, and all but the first two are replayed. So are the parallel ones.
    let counters = Counters::read(&replayed)?;
    ensure!(counters.total("graphs") == 205 && counters.total("replayed") >= 198, "{counters:?}");
    Ok(())
}

fn phases_within(report: &str, percent: f64) -> Result<usize> {
    let errors = Regex::new(r"error ([\d.]+)%")?;
    let errors = errors.captures_iter(report).filter_map(|found| found[1].parse().ok());
    Ok(errors.filter(|error: &f64| *error < percent).count())
}

/// The weights are random and in F32.
fn write_model(name: &str, folder: &Path) -> Result<PathBuf> {
    if name.starts_with("rwkv") {
        let mut write = Command::new("python3");
        write.env("PYTHONPATH", given_path("GGML_RS_TEST_PYTHON")?);
        write.args(["-B", "-c", include_str!("rwkv_model.py"), name]);
        succeed(write.arg(folder.join("model.gguf")))?;
    } else {
        let mut write = Llama::Pinned.command("test-llama-archs", Card::main())?;
        write.env_remove("GGML_BACKEND_PATH").args(["-a", &format!("^{name}$"), "-s", "1", "-o"]);
        succeed(write.arg(folder))?;
    }
    Ok(std::fs::read_dir(folder)?.next().context("no model was written")??.path())
}

fn long_text(name: &str, op: &str) -> Result<()> {
    let (folder, card) = (tempfile::tempdir()?, Card::main());
    let model = write_model(name, folder.path())?;
    let program = folder.path().join("compare_logits");
    build(&program)?;
    let run = |device: &str| {
        let mut command = plugin_command(&program, card)?;
        command.current_dir(Llama::Pinned.folder()?).arg(&model).arg(device);
        succeed(command.arg(folder.path().join("reference")).arg("2000"))
    };
    run("CPU")?;
    let printed = run(&card.device())?;
    println!("{name}:\n{}", printed.stdout);
    ensure!(phases_within(&printed.stdout, 1.0)? == 2, "{}", printed.stdout);
    let counters = Counters::read(&printed)?;
    ensure!(counters.total("refused") == 0 && counters.of("ours", op) > 0, "{printed}");
    Ok(())
}
