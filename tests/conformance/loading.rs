//! The plugin as a file, and what llama.cpp sees when it loads it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ggml_rs_client::Backend;

use crate::harness::{
    Card, Counters, Llama, Printed, Scene, Suite, given_path, native, plugin_command, run, succeed,
    tiny,
};
use crate::model;

pub fn register(suite: &mut Suite) {
    suite.test("only_the_entry_points_are_exported", exports);
    suite.test("an_altered_layout_is_refused", altered_layout);
    suite.on_cuda_simulator("the_python_recipe_works_beside_stock", python_recipe);
    suite.on_device("a_second_copy_comes_and_goes", second_copy);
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

fn altered_layout() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut command = Llama::Pinned.command("llama-completion", Card::main())?;
    tiny::complete(command.env("LD_PRELOAD", native::altered_layout(folder.path())?))?;
    let on_cpu = succeed(&mut command)?;
    tiny::expect_text(&on_cpu)?;
    let explains = |line: &str| line.contains("is not supported") && line.contains("; use a host");
    ensure!(matches!(on_cpu.plugin_lines()[..], [line] if explains(line)), "{on_cpu}");
    let insisting = run(command.args(["--device", &Card::main().device()]))?;
    ensure!(insisting.status.code() == Some(1), "{insisting}");
    Ok(())
}

/// Runs the manual's own example. ctypes keeps ggml out of the global scope.
fn python_recipe() -> Result<()> {
    let manual = include_str!("../../docs/running.md");
    let recipe = manual.split("```python\n").nth(1).and_then(|rest| rest.split("```").next());
    let recipe =
        recipe.context("docs/running.md has no Python")?.replace("Once upon a time", tiny::PROMPT);
    let stock = native::stock_backend()?;
    fs::copy(tiny::model()?, stock.path().join("model.gguf"))?;

    let mut command = plugin_command(given_path("GGML_RS_TEST_CLI")?, Card::main())?;
    command.args(["run", "--", "python3", "-B", "-c", &recipe]).current_dir(&stock);
    command.env("PYTHONPATH", given_path("GGML_RS_TEST_PYTHON")?);
    let printed = succeed(command.env("LLAMA_CPP_LIB_PATH", Llama::Pinned.folder()?))?;
    ensure!(Counters::read(&printed)?.of("fused", "SWIGLU") > 0, "{printed}");
    tiny::expect_text(&printed)
}

/// ggml opens every file that looks like a backend to ask for its score, and closes it again.
fn second_copy(backend: &Backend) -> Result<()> {
    let copy = tempfile::NamedTempFile::new()?;
    fs::copy(Card::main().plugin()?, &copy)?;
    // SAFETY: it is the plugin, and this is its entry point's signature.
    unsafe {
        let library = libloading::Library::new(copy.path())?;
        ensure!(library.get::<unsafe extern "C" fn() -> i32>("ggml_backend_score")?() > 0);
    }
    Scene::with(backend, |scene| {
        let values = scene.input(&[3])?;
        values.set(&[0.2f32, 0.5, 0.3]);
        let largest = values.top_k(1);
        scene.evaluate(largest)?;
        ensure!(largest.get::<i32>() == [1]);
        Ok(())
    })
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
