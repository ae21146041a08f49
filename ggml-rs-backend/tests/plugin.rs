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
    for (headers, libraries) in [
        (given("GGML_RS_TEST_HOST_SOURCE").join("ggml/include"), given("GGML_RS_TEST_HOST")),
        (conda.join("include"), conda.join("lib")),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("transfers");
        run(compiler("transfers.c", &headers, &libraries).arg("-o").arg(&program));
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
    let (text, log) = run(llama_completion().arg("--list-devices").env("GGML_RS_DELEGATE", "no"));
    assert!(!text.contains("RS-CUDA0"), "{text}");
    let line = "warning: no RS-CUDA devices: GGML_RS_DELEGATE is \"no\", but must be auto or never";
    assert_eq!(our_lines(&log), [line]);
}

/// Generates text beside the stand-in stock backend, and returns the last line of counts.
fn generate_beside_stock(delegate: &str) -> String {
    // ggml looks for its CUDA backend in the working directory too.
    let folder = tempfile::tempdir().unwrap();
    let ggml = given("GGML_RS_TEST_HOST_SOURCE").join("ggml");
    run(compiler("stock.c", &ggml.join("include"), &given("GGML_RS_TEST_HOST"))
        .args(["-shared", "-fPIC", "-Wl,--no-undefined", "-lcuda", "-o"])
        .arg(folder.path().join("libggml-cuda.so"))
        .args([
            Path::new("-I"),
            &ggml.join("src"),
            Path::new("-L"),
            &given("GGML_RS_TEST_SIMULATOR"),
        ]));

    let (text, log) = run(llama_completion()
        .current_dir(folder.path())
        .envs([("GGML_RS_LOG", "info"), ("GGML_RS_DELEGATE", delegate)])
        .args([
            "--device", "RS-CUDA0", "-ngl", "4", "-c", "256", "-t", "1", "-n", "4", "--temp", "0",
        ])
        .args(["-no-cnv", "--no-warmup", "-p", "The capital of France is", "-m"])
        .arg(given("GGML_RS_TEST_MODEL")));
    assert!(text.starts_with("The capital of France is Paris. Paris is"), "{text}");
    let lines = our_lines(&log);
    assert!(!lines.iter().any(|l| l.starts_with("error") || l.starts_with("warning")), "{log}");
    lines.last().unwrap().to_string()
}

fn count(line: &str, name: &str) -> u64 {
    let value = line.split([' ', ';']).find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {line}")).parse().unwrap()
}

#[test]
fn a_model_runs_on_our_products_and_delegated_slices_in_one_recording() {
    let line = generate_beside_stock("auto");
    for name in ["ours", "fused", "delegated", "replayed"] {
        assert!(count(&line, name) > 0, "{line}");
    }
    assert_eq!(count(&line, "refused"), 0, "{line}");
}

#[test]
fn never_means_that_nothing_is_delegated() {
    let line = generate_beside_stock(" Never");
    assert_eq!(count(&line, "delegated"), 0, "{line}");
    assert!(count(&line, "ours") > 0 && count(&line, "refused") > 0, "{line}");
}
