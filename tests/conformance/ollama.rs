//! The archive's plugin, installed into a copy of Ollama that serves on a port of its own.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::harness::daemon::Daemon;
use crate::harness::release::{Release, at_home, expect_agreement};
use crate::harness::{Card, Llama, Printed, Suite, given_path, native, run, succeed, tiny};
use crate::tool::expect;

const RECIPE: &str = "TEMPLATE {{ .Prompt }}
PARAMETER temperature 0
PARAMETER repeat_penalty 1
PARAMETER num_predict 3
PARAMETER num_ctx 256
PARAMETER num_thread 1
";
const OLD_GGML: &str = "void ggml_backend_buffer_init(void) {}";

pub fn register(suite: &mut Suite) {
    suite.test("smollm2_counts_in_its_llama_runner", llama_runner);
    suite.test("smollm2_counts_in_its_own_engine", own_engine);
    suite.on_cuda_simulator("its_own_backend_takes_what_we_delegate", delegation);
    suite.on_cuda_simulator("what_would_not_work_is_refused", refusals);
}

struct Ollama {
    release: Release,
}

impl Ollama {
    /// Ollama finds its backends from where its executable really lies, so links will not do.
    fn new() -> Result<Self> {
        let (release, prefix) = (Release::unpack()?, given_path("GGML_RS_TEST_OLLAMA")?);
        let parts = ["bin", "lib"].map(|part| prefix.join(part));
        succeed(Command::new("cp").arg("-a").args(parts).arg(release.home()))?;
        Ok(Self { release })
    }

    fn backends(&self) -> PathBuf {
        self.release.home().join("lib/ollama")
    }

    fn tool(&self, action: &str) -> Result<Printed> {
        run(&mut self.release.tool(&[action, "--ollama"])?)
    }

    /// Has `ollama run` count with SmolLM2, where `ollama ps` must say. Returns the server's log.
    fn count(&self, settings: &[(&str, &str)], processor: &str) -> Result<Printed> {
        let home = self.release.home();
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let ollama = |arguments: &[&str]| {
            let mut command = at_home(home, &home.join("bin/ollama"))?;
            command.args(arguments).env("OLLAMA_HOST", &address).env("OLLAMA_NO_CLOUD", "1");
            command.env("OLLAMA_MODELS", home.join("models")).envs(settings.iter().copied());
            anyhow::Ok(command)
        };
        let is_ready = |server: &Daemon| server.log().contains("vram-based default context");
        let server = Daemon::start(&mut ollama(&["serve"])?, is_ready)?;
        let model = given_path("GGML_RS_TEST_MODEL")?;
        fs::write(home.join("Modelfile"), format!("FROM {model:?}\n{RECIPE}"))?;
        let ask = || {
            succeed(&mut ollama(&["create", "local"])?)?;
            let text = succeed(&mut ollama(&["run", "local", "One, two, three,"])?)?;
            ensure!(text.stdout.trim() == "four, five", "{text}");
            expect(&succeed(&mut ollama(&["ps"])?)?, &[processor])
        };
        let (outcome, log) = (ask(), server.stop()?);
        outcome.map_err(|error| error.context(log.to_string()))?;
        ensure!(!log.complains(), "{log}");
        Ok(log)
    }
}

fn listing(folder: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(folder)?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

fn llama_runner() -> Result<()> {
    let ollama = Ollama::new()?;
    expect(&ollama.tool("install")?, &["go to the CPU", "Restart Ollama"])?;
    let log = ollama.count(&[], "100% GPU")?;
    expect(&log, &["llama_model_loader", &format!("name={}", Card::main().device())])?;
    expect_agreement(ollama.release.home(), &["MUL_MAT", "ROPE", "RMS_NORM", "SWIGLU"])
}

fn own_engine() -> Result<()> {
    let ollama = Ollama::new()?;
    let before = listing(&ollama.backends())?;
    let settings = [("OLLAMA_NEW_ENGINE", "1"), ("OLLAMA_FLASH_ATTENTION", "1")];
    for _ in 0..2 {
        expect(&ollama.tool("install")?, &["Installed to"])?;
    }
    expect(&ollama.count(&settings, "100% GPU")?, &["--ollama-engine --model"])?;
    expect_agreement(ollama.release.home(), &["MUL_MAT", "FLASH_ATTN_EXT", "SET_ROWS"])?;

    expect(&ollama.tool("uninstall")?, &["Removed from"])?;
    ensure!(listing(&ollama.backends())? == before, "Ollama's folder has changed");
    ollama.count(&settings, "100% CPU").map(drop)
}

/// From 0.30 on, Ollama runs llama.cpp's server with the first backend of the chosen folder in
/// `GGML_BACKEND_PATH`. The pinned host and the stand-in for stock play those parts.
fn delegation() -> Result<()> {
    let (release, stock) = (Release::unpack()?, native::stock_backend()?);
    let (home, backends) = (release.home(), release.home().join("lib/ollama"));
    for file in
        ["bin/ollama", "lib/ollama/cuda_v12/libggml-cuda.so", "lib/ollama/cuda_v13/libcublas.so"]
    {
        fs::create_dir_all(home.join(file).with_file_name(""))?;
        fs::write(home.join(file), "")?;
    }
    fs::copy(stock.path().join("libggml-cuda.so"), backends.join("cuda_v13/libggml-cuda.so"))?;
    symlink(Llama::Pinned.folder()?.join("libggml-base.so.1"), backends.join("libggml-base.so.1"))?;
    expect(&succeed(&mut release.tool(&["install", "--ollama"])?)?, &["Ollama's cuda_v13"])?;
    let own = backends.join("rs_cuda");
    ensure!(listing(&own)? == ["libcublas.so", "libggml-cuda.so", "stock.so"]);

    let llama = || {
        let mut command = Llama::Pinned.command("llama-completion", Card::main())?;
        command
            .env("GGML_BACKEND_PATH", own.join("libggml-cuda.so"))
            .env_remove("GGML_RS_DELEGATE");
        anyhow::Ok(command)
    };
    let devices = succeed(llama()?.arg("--list-devices"))?;
    ensure!(devices.stdout.matches("CUDA0: ").count() == 1, "{devices}");
    let printed = succeed(tiny::complete(llama()?.env("GGML_RS_FORCE", "stock"))?)?;
    tiny::expect_text(&printed)?;
    expect(&printed, &["RS-CUDA0 delegates to CUDA0", "delegated: MUL_MAT"])?;

    fs::remove_dir_all(backends.join("cuda_v13"))?;
    let devices = succeed(llama()?.arg("--list-devices"))?;
    ensure!(!devices.stdout.contains("CUDA0"), "{devices}");
    expect(&devices, &["stock.so did not load", "install --ollama` again"])
}

fn refusals() -> Result<()> {
    let ollama = Ollama::new()?;
    let (backends, before) = (ollama.backends(), listing(&ollama.backends())?);
    let refuses = |printed: Printed, texts: &[&str]| {
        ensure!(printed.status.code() == Some(1), "{printed}");
        expect(&printed, texts)
    };
    refuses(ollama.tool("uninstall")?, &["no plugin is installed in"])?;
    let elsewhere = run(&mut ollama.release.tool(&["install", "--ollama", "~/nowhere"])?)?;
    refuses(elsewhere, &["no program", "--ollama /path/to/bin/ollama"])?;

    fs::write(backends.join("libggml-cuda.so"), "")?;
    refuses(ollama.tool("install")?, &["would use the card twice", "lib/ollama/cuda,"])?;
    fs::remove_file(backends.join("libggml-cuda.so"))?;

    let core = backends.join("libggml-base.so.0.0.0");
    fs::copy(native::library(ollama.release.home(), "old.so", OLD_GGML, &[])?, core)?;
    refuses(ollama.tool("install")?, &["does not support this Ollama"])?;
    ensure!(listing(&backends)? == before, "a refusal has left something");
    Ok(())
}
