//! An installation, and `ggml-rs run` and `doctor` in it, as a new user meets them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::ptr;

use anyhow::{Context, Result, ensure};
use ggml_rs_core::Architecture;
use tempfile::TempDir;

use crate::harness::{
    Card, Counters, Llama, Printed, Suite, Tool, given_path, native, plugin_command, run, succeed,
    tiny,
};

pub fn register(suite: &mut Suite) {
    suite.on_cuda_simulator("the_archive_runs_a_model_wherever_it_is_unpacked", archive);
    suite.on_cuda_simulator("an_installation_runs_a_model_after_a_move", installation);
    suite.on_cuda_simulator("run::any_program_gets_the_settings", any_program);
    suite.on_cuda_simulator("run::no_gpu_is_an_error", no_gpu);
    suite.on_cuda_simulator("run::tuning_is_offered", offers_tuning);
    suite.on_cuda_simulator("doctor::names_each_problem_and_its_mend", problems);
    suite.on_cuda_simulator("doctor::follows_a_profile", follows_a_profile);
    suite.on_cuda_simulator("doctor::blames_the_true_cause", true_causes);
    suite.on_cuda_simulator("doctor::prints_commands_that_can_be_pasted", pasteable);
    for &card in Card::all() {
        suite.test(&format!("doctor::finds_all_well::{card}"), move || healthy(card));
    }
}

/// `ggml-rs` at `program`, left to find its own plugins.
fn tool_at(program: impl AsRef<OsStr>, card: Card) -> Result<Command> {
    let mut command = plugin_command(program, card)?;
    command.env_remove("GGML_BACKEND_PATH").env_remove("LLAMA_ARG_DEVICE");
    Ok(command)
}

pub fn tool(arguments: &[&str]) -> Result<Command> {
    let mut command = tool_at(given_path("GGML_RS_TEST_CLI")?, Card::main())?;
    command.args(arguments);
    Ok(command)
}

pub fn expect(printed: &Printed, texts: &[&str]) -> Result<()> {
    let all = printed.to_string();
    let missing = texts.iter().find(|text| !all.contains(*text));
    missing.map_or(Ok(()), |text| Err(anyhow::anyhow!("no `{text}` in: {all}")))
}

fn elsewhere() -> Result<TempDir> {
    Ok(tempfile::Builder::new().prefix("some where").tempdir()?)
}

/// Runs a model through the installation at `prefix`, on a host that ignores `GGML_BACKEND_PATH`
/// unless a device is named. The loader must take nothing of ours from any other place.
fn runs_a_model(prefix: &Path) -> Result<()> {
    let mut command = tool_at(prefix.join("bin/ggml-rs"), Card::main())?;
    command.args(["run", "--"]).arg(Llama::Conda.folder()?.join("llama-completion"));
    let printed = succeed(tiny::complete(command.current_dir("/").env("LD_DEBUG", "libs"))?)?;
    tiny::expect_text(&printed)?;
    ensure!(Counters::read(&printed)?.of("ours", "MUL_MAT") > 0, "{printed}");
    // The folder's name has a space, so the plugin is preloaded through a descriptor.
    let loaded =
        printed.stderr.lines().filter_map(|line| Some(line.split_once("calling init: ")?.1));
    let prefix = prefix.canonicalize()?;
    let is_stray =
        |file: &&str| file.contains("libggml-rs") && !Path::new(file).starts_with(&prefix);
    let strays: Vec<_> = loaded.filter(is_stray).collect();
    ensure!(strays.is_empty() && printed.stderr.contains(&*prefix.to_string_lossy()), "{strays:?}");
    Ok(())
}

fn archive() -> Result<()> {
    let (dist, folder) = (given_path("GGML_RS_TEST_DIST")?, elsewhere()?);
    let vendor = Card::main().vendor();
    let name = format!("ggml-rs-{}-{vendor}-linux-x86_64", env!("CARGO_PKG_VERSION"));
    let sums = succeed(Command::new("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(&dist))?;
    expect(&sums, &[&name])?;
    let archive = dist.join(format!("{name}.tar.xz"));
    succeed(Command::new("tar").arg("-xf").arg(archive).current_dir(&folder))?;
    runs_a_model(&folder.path().join(name))
}

fn installation() -> Result<()> {
    let folder = elsewhere()?;
    let prefix = folder.path().join("prefix");
    succeed(Command::new("cp").arg("-r").arg(given_path("GGML_RS_TEST_PREFIX")?).arg(&prefix))?;
    runs_a_model(&prefix)
}

fn any_program() -> Result<()> {
    let script = "echo $LLAMA_ARG_DEVICE; echo $GGML_BACKEND_PATH; exit 7";
    let mut command = tool(&["run", "--vendor", "CUDA", "--", "sh", "-c", script])?;
    let printed = run(command.env("GGML_RS_SIMULATOR_CARDS", "2").env("LLAMA_ARG_DEVICE", " "))?;
    let expected = format!("RS-CUDA0,RS-CUDA1\n{}\n", Card::main().plugin()?.display());
    ensure!(printed.status.code() == Some(7) && printed.stdout == expected, "{printed}");

    let printed = run(&mut tool(&["run", "--", "no-such-program"])?)?;
    ensure!(printed.status.code() == Some(127), "{printed}");
    expect(&printed, &["cannot run `no-such-program`"])
}

fn no_gpu() -> Result<()> {
    let mut command = tool(&["run", "--vendor", "cuda", "--", "echo", "started"])?;
    let printed = run(command.env("CUDA_VISIBLE_DEVICES", ""))?;
    ensure!(printed.status.code() == Some(1) && printed.stdout.is_empty(), "{printed}");
    expect(&printed, &["no GPU to run on", "libggml-rs-cuda.so: the NVIDIA driver sees no GPU"])
}

/// A real model would take the simulator hours to tune, so the one that is named here is missing.
fn offers_tuning() -> Result<()> {
    let on = |architecture, flags: &[&str]| {
        let mut command = tool(&["run"])?;
        command.args(flags).arg(Llama::Pinned.folder()?.join("llama-completion"));
        command
            .args(["-m", "missing.gguf", "--version"])
            .env("GGML_RS_SIMULATOR_ARCH", architecture);
        anyhow::Ok(command)
    };
    let (hint, question) = ("is not tuned. `ggml-rs tune --device RS-CUDA0", "Tune it now?");
    expect(&succeed(&mut on("sm_75", &[])?)?, &[hint])?;
    for (command, typed, texts) in [
        (on("sm_75", &[])?, "\n", &[question][..]),
        (on("sm_75", &[])?, " Yes\n", &[question, "read missing.gguf", "carrying on untuned"]),
        (on("sm_75", &["--no-prompt"])?, "y\n", &[hint]),
        (on("sm_90", &[])?, "y\n", &[]),
    ] {
        let shown = on_terminal(command, typed)?;
        let possible = [hint, question, "read missing.gguf", "carrying on untuned"];
        let found: Vec<_> = possible.into_iter().filter(|text| shown.contains(text)).collect();
        ensure!(found == texts && shown.contains("version"), "{shown}");
    }
    Ok(())
}

fn follows_a_profile() -> Result<()> {
    let tool = Tool::new(Card::Simulated(Architecture::Cuda(75)))?;
    let doctor = || succeed(&mut tool.command("doctor")?);
    expect(&doctor()?, &["is unmeasured and has no profile", "mend: run `ggml-rs tune --host"])?;
    succeed(&mut tool.tune("--case mul_mat:f32:8x2:1")?)?;
    expect(&doctor()?, &[&format!("has the profile {}", tool.profile()?.display())])?;
    fs::write(tool.profile()?, "damaged")?;
    expect(&doctor()?, &["ignores a profile", "No problems"])
}

/// Runs `command` on a terminal where the user types `typed`, and returns what it shows.
fn on_terminal(mut command: Command, typed: &str) -> Result<String> {
    const END: &str = "the program has ended";
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the optional arguments are null, and on success both descriptors are new.
    let (mut ours, mut theirs) = unsafe {
        ensure!(
            libc::openpty(&mut ours, &mut theirs, ptr::null_mut(), ptr::null(), ptr::null()) == 0
        );
        (File::from_raw_fd(ours), File::from_raw_fd(theirs))
    };
    ours.write_all(typed.as_bytes())?;
    let status = command.stdin(theirs.try_clone()?).stderr(theirs.try_clone()?);
    ensure!(status.stdout(Stdio::null()).status()?.success());
    // Other tests' children may inherit the terminal, so its closing cannot mark the end.
    theirs.write_all(END.as_bytes())?;
    let mut shown = Vec::new();
    while !shown.ends_with(END.as_bytes()) {
        let mut byte = [0];
        ours.read_exact(&mut byte)?;
        shown.extend(byte);
    }
    Ok(String::from_utf8_lossy(&shown).into_owned())
}

fn healthy(card: Card) -> Result<()> {
    let mut command = tool_at(given_path("GGML_RS_TEST_CLI")?, card)?;
    command.args(["doctor", "--vendor", card.vendor()]).env("PATH", Llama::Pinned.folder()?);
    let computed = format!("{} computed 4 cases correctly", card.device());
    expect(
        &succeed(&mut command)?,
        &["glibc 2.", ", driver ", "ggml 1.0.0", &computed, "No problems"],
    )
}

fn problems() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (altered, text) = (native::altered_layout(folder.path())?, folder.path().join("text.so"));
    fs::write(&text, "no library")?;
    let cpu = Llama::Pinned.folder()?.join("libggml-cpu.so");
    let cases: [(_, &OsStr, &[_]); 10] = [
        ("CUDA_VISIBLE_DEVICES", "".as_ref(), &["sees no GPU (check CUDA_VISIBLE_DEVICES)"]),
        ("GGML_RS_SIMULATOR_DRIVER", "12040".as_ref(), &["CUDA 12.4", "(driver 580) or later"]),
        ("GGML_RS_SIMULATOR_ARCH", "sm_70".as_ref(), &["GGML_RS_CUDA_ARCHS"]),
        ("GGML_RS_REPLAY", "maybe".as_ref(), &["GGML_RS_REPLAY is \"maybe\""]),
        ("GGML_RS_SIMULATOR_FAULT", "launch:1".as_ref(), &["RS-CUDA0 failed", "injected fault"]),
        ("PATH", folder.path().as_ref(), &["no llama.cpp is on PATH", "--host"]),
        ("LD_PRELOAD", altered.as_ref(), &["104-byte graphs", "docs/install.md"]),
        ("GGML_BACKEND_PATH", "/no/such/file".as_ref(), &["GGML_BACKEND_PATH names /no/such/file"]),
        ("GGML_BACKEND_PATH", text.as_ref(), &["does not load", "file too short"]),
        ("GGML_BACKEND_PATH", cpu.as_ref(), &["libggml-cpu.so does not load"]),
    ];
    for (variable, value, texts) in cases {
        let mut command = tool(&["doctor"])?;
        command
            .env("GGML_BACKEND_PATH", Card::main().plugin()?)
            .env("PATH", Llama::Pinned.folder()?);
        let printed = run(command.env(variable, value))?;
        ensure!(printed.status.code() == Some(1), "{variable}: {printed}");
        expect(&printed, &[texts, &["PROBLEM", "mend: ", "found 1 problem"]].concat())
            .context(variable)?;
    }
    Ok(())
}

fn true_causes() -> Result<()> {
    // With every plugin installed, which all read the rule.
    let mut command = tool(&["doctor"])?;
    let printed = run(command.env("PATH", Llama::Pinned.folder()?).env("GGML_RS_FORCE", "mmq"))?;
    expect(&printed, &["GGML_RS_FORCE: in `mmq`", "correct that variable", "found 1 problem"])?;
    ensure!(!printed.stdout.contains("driver"), "{printed}");

    // llama-cpp-python once had ggml within libllama, and later in libraries with no version.
    for libraries in
        [&["libllama.so"][..], &["lib/libggml.so"], &["lib/libggml.so", "lib/libggml-base.so"]]
    {
        let package = tempfile::tempdir()?;
        fs::create_dir(package.path().join("lib"))?;
        fs::write(package.path().join("llama_cpp.py"), "")?;
        for library in libraries {
            let mut cc = Command::new("cc");
            succeed(cc.args(["-shared", "-xc", "/dev/null", "-o", library]).current_dir(&package))?;
        }
        let printed = run(tool(&["doctor", "--vendor", "cuda", "--host"])?.arg(package.path()))?;
        expect(
            &printed,
            &["is too old", "pip install --upgrade llama-cpp-python", "found 1 problem"],
        )?;
    }
    Ok(())
}

fn pasteable() -> Result<()> {
    let (tool, folder) =
        (Tool::new(Card::Simulated(Architecture::Cuda(75)))?, tempfile::tempdir()?);
    let host = folder.path().join("Ann's $(llama); cpp");
    symlink(Llama::Pinned.folder()?, &host)?;
    let printed = succeed(tool.hostless("doctor --host")?.arg(&host))?;
    let line = printed.stdout.split('`').find(|part| part.starts_with("ggml-rs tune"));
    let words = succeed(&mut tool.shell(&format!("printf '%s\\n' {}", line.context("no mend")?))?)?;
    ensure!(words.stdout.lines().nth(3) == host.to_str(), "{words}");
    Ok(())
}
