//! The wheel, installed by pip outside the checkout, under llama-cpp-python with no GPU backend.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::harness::release::at_home;
use crate::harness::{Card, Counters, Llama, Suite, given_path, native, run, succeed};
use crate::tool::expect;

pub fn register(suite: &mut Suite) {
    suite.test("the_manuals_example_runs_smollm2", example);
    suite.on_cuda_simulator("the_exception_names_the_cause", exceptions);
}

struct Installation {
    home: TempDir,
    python: PathBuf,
}

impl Installation {
    fn new() -> Result<Self> {
        let home = tempfile::Builder::new().prefix("some one").tempdir()?;
        let script = "import sys; print(sys.executable, end='')";
        let python = succeed(Command::new("python3").args(["-c", script]))?.stdout.into();
        let mut pip = Command::new(&python);
        pip.args(["-m", "pip", "install", "--no-index", "--find-links"]);
        pip.arg(given_path("GGML_RS_TEST_DIST")?).arg("--target").arg(home.path());
        succeed(pip.arg("ggml-rs-cuda").env("PIP_REQUIRE_VIRTUALENV", "false"))?;
        // The pinned host looks for its CPU backend in the working directory.
        let cpu = "libggml-cpu.so";
        symlink(Llama::Pinned.folder()?.join(cpu), home.path().join(cpu))?;
        Ok(Self { home, python })
    }

    fn python(&self, script: &str) -> Result<Command> {
        let mut command = at_home(self.home.path(), &self.python)?;
        command.args(["-B", "-c", script]).env("PYTHONPATH", given_path("GGML_RS_TEST_PYTHON")?);
        command.env("LLAMA_CPP_LIB_PATH", Llama::Pinned.folder()?);
        Ok(command)
    }
}

fn example() -> Result<()> {
    let manual = include_str!("../../docs/programs.md");
    let example = manual.split("```python\n").nth(1).and_then(|rest| rest.split("```").next());
    let example = example.context("docs/programs.md has no Python")?;
    let installation = Installation::new()?;
    let home = installation.home.path();
    symlink(given_path("GGML_RS_TEST_MODEL")?, home.join("model.gguf"))?;

    let printed = succeed(&mut installation.python(&format!("{example}print(ggml_rs.enable())"))?)?;
    ensure!(
        printed.stdout.starts_with(&format!(" four, five\n['{}'", Card::main().device())),
        "{printed}"
    );
    let counters = Counters::read(&printed)?;
    ensure!(counters.total("refused") == 0 && counters.of("fused", "SWIGLU") > 0, "{printed}");

    ensure!(home.join("ggml_rs/py.typed").exists());
    let sums = fs::read_to_string(given_path("GGML_RS_TEST_DIST")?.join("SHA256SUMS"))?;
    ensure!(sums.contains("_x86_64.whl"), "{sums}");
    let mut doctor = at_home(home, &home.join("bin/ggml-rs"))?;
    doctor.args(["doctor", "--host"]).arg(Llama::Pinned.folder()?).env("PYTHONPATH", home);
    expect(&succeed(&mut doctor)?, &["ggml_rs/lib/libggml-rs-cuda.so"])
}

fn exceptions() -> Result<()> {
    // The plugin's own line goes to standard error, so this shows what the exception holds.
    let script = "import ggml_rs\n\
                  try: ggml_rs.enable()\n\
                  except ggml_rs.UnavailableError as error: print(error)";
    let installation = Installation::new()?;
    let scratch = tempfile::tempdir()?;
    let causes = [
        ("PYTHONPATH", "".into(), "`pip install llama-cpp-python`"),
        ("CUDA_VISIBLE_DEVICES", "".into(), "the NVIDIA driver sees no GPU"),
        ("LD_PRELOAD", native::altered_layout(scratch.path())?, "is not supported"),
    ];
    for (name, value, cause) in causes {
        let printed = run(installation.python(script)?.env(name, value))?;
        ensure!(printed.status.success() && printed.stdout.contains(cause), "{name}: {printed}");
    }
    Ok(())
}
