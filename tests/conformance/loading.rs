//! The plugin as a file, and what llama.cpp sees when it loads it.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::harness::{Card, Llama, Printed, Suite, given_path, succeed};
use crate::model;

pub fn register(suite: &mut Suite) {
    suite.test("only_the_entry_points_are_exported", exports);
    for llama in Llama::ALL {
        suite.test(&format!("device_is_listed::{llama}"), move || listed(llama));
        suite
            .test(&format!("driver_sees_no_gpu::{llama}"), move || not_listed(llama, Card::main()));
        suite.test(&format!("no_driver_means_no_device::{llama}"), move || {
            not_listed(llama, Card::Real("cuda"))
        });
        suite.test(&format!("no_driver_leaves_the_model_to_the_cpu::{llama}"), move || {
            generates_on_cpu(llama)
        });
    }
}

/// Any other symbol could collide with one of the host or of a second copy.
fn exports() -> Result<()> {
    let plugin = given_path("GGML_RS_TEST_PLUGIN")?;
    let printed = succeed(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(plugin))?;
    let names: Vec<_> = printed.stdout.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    ensure!(names == ["ggml_backend_init", "ggml_backend_score"], "exported: {names:?}");
    Ok(())
}

fn list_devices(llama: Llama, card: Card) -> Result<Command> {
    let mut command = llama.command("llama-completion", card)?;
    command.arg("--list-devices").env_remove("GGML_RS_LOG");
    Ok(command)
}

fn listed(llama: Llama) -> Result<()> {
    let printed = succeed(&mut list_devices(llama, Card::main())?)?;
    ensure!(printed.stdout.matches("RS-CUDA0:").count() == 1, "{printed}");
    let is_announcement = |line: &&str| line.starts_with("RS-CUDA");
    let log = printed.plugin_lines();
    ensure!(
        log.len() == printed.stdout.matches("RS-CUDA").count() && log.iter().all(is_announcement),
        "{printed}"
    );
    Ok(())
}

/// Runs a program with every GPU hidden, which stands in for a missing driver where there is one.
fn without_gpu(mut command: Command) -> Result<Printed> {
    let printed = succeed(command.env("CUDA_VISIBLE_DEVICES", "").env_remove("GGML_RS_LOG"))?;
    let says_why = matches!(printed.plugin_lines()[..], [line] if line.contains("NVIDIA driver"));
    ensure!(says_why, "expected one line that says why there is no device: {printed}");
    Ok(printed)
}

fn not_listed(llama: Llama, card: Card) -> Result<()> {
    let printed = without_gpu(list_devices(llama, card)?)?;
    ensure!(
        printed.stdout.contains("Available devices") && !printed.stdout.contains("RS-"),
        "{printed}"
    );
    Ok(())
}

fn generates_on_cpu(llama: Llama) -> Result<()> {
    let mut command = model::counting_command(llama, Card::Real("cuda"))?;
    // A host whose backends are linked in loads plugins only for an option that may name one.
    command.args(["--override-tensor", "no_such_tensor=CPU"]);
    model::expect_counting(&without_gpu(command)?)
}
