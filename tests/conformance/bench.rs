//! `ggml-rs bench`, on cases so small that their times mean nothing.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::harness::{Card, Counters, Llama, Printed, Suite, given_path, plugin_command, run};

pub fn register(suite: &mut Suite) {
    suite.test("compares_ours_with_stock", compares);
    suite.test("a_crash_spares_the_other_cases::conda", survives_a_crash);
    suite.test("measuring_nothing_fails", measures_nothing);
}

/// What it printed, and the cases of its JSON file.
fn bench(llama: Llama, arguments: &str) -> Result<(Printed, Value)> {
    let json = tempfile::NamedTempFile::new()?;
    let mut command = plugin_command(given_path("GGML_RS_TEST_CLI")?, Card::main())?;
    command.arg("bench").arg("--host").arg(llama.folder()?).arg("--json").arg(json.path());
    let printed = run(command.args(["--timeout", "600"]).args(arguments.split(' ')))?;
    let report: Value = serde_json::from_reader(json).unwrap_or_default();
    Ok((printed, report["cases"].clone()))
}

fn compares() -> Result<()> {
    let (printed, cases) = bench(
        Llama::Pinned,
        "--stock-device CPU --case top_k:9x2:3:flat --case swiglu:q8_0:32x3:1",
    )?;
    ensure!(printed.status.success() && printed.stdout.contains("2 right, 0 refused"), "{printed}");
    for case in [&cases[0], &cases[1]] {
        let micros = |side: &str| case[side]["micros"].as_f64().unwrap_or(f64::NAN);
        let ratio = case["ratio"].as_f64().unwrap_or(f64::NAN);
        ensure!((ratio * micros("ours") / micros("stock") - 1.0).abs() < 1e-9, "{case}");
    }
    let loads = printed.plugin_lines().iter().filter(|line| line.starts_with("RS-CUDA0: ")).count();
    ensure!(loads == 1, "only our side may load the plugin: {printed}");
    ensure!(Counters::read(&printed)?.of("fused", "SWIGLU") > 0, "{printed}");
    Ok(())
}

/// The older host aborts on a format that it does not know.
fn survives_a_crash() -> Result<()> {
    let (printed, cases) =
        bench(Llama::Conda, "--device CPU --no-stock --case mul_mat:f8_e4m3,f16:8x2:1")?;
    ensure!(!printed.status.success() && printed.stdout.contains("crashed"), "{printed}");
    ensure!(
        cases[0]["ours"]["status"] == "failed" && cases[1]["ours"]["status"] == "ok",
        "{cases}"
    );
    Ok(())
}

/// Rows of 2^29 weights are too long for any of the kernels.
fn measures_nothing() -> Result<()> {
    let (printed, cases) = bench(Llama::Pinned, "--no-stock --case mul_mat:q1_0:536870912x1:1")?;
    ensure!(!printed.status.success() && cases[0]["ours"]["status"] == "refused", "{printed}");
    let (printed, _) = bench(Llama::Pinned, "--filter no_such_op")?;
    ensure!(!printed.status.success() && printed.stderr.contains("no case matches"), "{printed}");
    Ok(())
}
