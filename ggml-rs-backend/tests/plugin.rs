//! The shipped plugin in real hosts, on the simulated driver.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

fn given(variable: &str) -> PathBuf {
    let value = env::var_os(variable);
    value.unwrap_or_else(|| panic!("{variable} is not set: run `cargo xtask test`")).into()
}

/// Runs `command` to success, and returns what it printed and what it logged.
fn run(command: &mut Command) -> (String, String) {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let [text, log] =
        [output.stdout, output.stderr].map(|b| String::from_utf8_lossy(&b).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{log}", output.status);
    (text, log)
}

/// A compiler command for one of this folder's C files, to be linked with a host's `libraries`.
fn compiler(source: &str, headers: &Path, libraries: &Path) -> Command {
    let mut command = Command::new("cc");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(source));
    command.arg("-I").arg(headers).arg("-L").arg(libraries).args(["-lggml", "-lggml-base"]);
    command.arg(format!("-Wl,-rpath,{}", libraries.display()));
    command
}

fn with_plugin(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("GGML_BACKEND_PATH", given("GGML_RS_TEST_PLUGIN"));
    command.env("LD_LIBRARY_PATH", given("GGML_RS_TEST_SIMULATOR"));
    command.env_remove("GGML_RS_DELEGATE").env_remove("GGML_RS_REPLAY").env_remove("GGML_RS_LOG");
    command
}

fn our_lines(log: &str) -> Vec<&str> {
    log.lines().filter_map(|line| Some(line.split_once("ggml-rs: ")?.1)).collect()
}

#[test]
fn buffers_copies_and_events_work_on_both_hosts() {
    let conda = given("GGML_RS_TEST_CONDA_HOST");
    for (headers, libraries, flags) in [
        (
            given("GGML_RS_TEST_HOST_SOURCE").join("ggml/include"),
            given("GGML_RS_TEST_HOST"),
            &["-DHAS_LISTS"][..],
        ),
        (conda.join("include"), conda.join("lib"), &[]),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("transfers");
        run(compiler("transfers.c", &headers, &libraries).args(flags).arg("-o").arg(&program));
        let (_, log) = run(&mut with_plugin(&program));
        let [device, failure] = our_lines(&log)[..] else { panic!("{log}") };
        assert!(device.starts_with("RS-CUDA0: "), "{log}");
        assert!(failure.ends_with("MiB: out of memory"), "{log}");
    }
}

fn llama_completion() -> Command {
    with_plugin(&given("GGML_RS_TEST_HOST").join("llama-completion"))
}

#[test]
fn a_bad_setting_is_named_and_offers_no_device() {
    let (text, log) = run(llama_completion().arg("--list-devices").env("GGML_RS_DELEGATE", "nope"));
    assert!(!text.contains("RS-CUDA0"), "{text}");
    let line =
        "warning: no RS-CUDA devices: GGML_RS_DELEGATE is \"nope\", but must be auto or never";
    assert_eq!(our_lines(&log), [line]);
}
