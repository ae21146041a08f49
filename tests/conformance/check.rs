//! `ggml-rs check`, on sound kernels and on some that are broken on purpose.

use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::harness::{Card, Suite, Tool, run, succeed};

const BROKEN: &str = "GGML_RS_SIMULATOR_BROKEN";

pub fn register(suite: &mut Suite) {
    for &card in Card::of_each_warp() {
        // The simulator takes minutes over every matmul kernel, which the kernels' own tests run.
        let some = "check --family reduce,Triangular --timeout 600";
        let line = if matches!(card, Card::Real(_)) { "check" } else { some };
        suite.test(&format!("passes::{card}"), move || passes(card, line));
        suite.on_request(&format!("whole::{card}"), move || passes(card, "check --timeout 600"));
    }
    suite.on_cuda_simulator("outlasts_wrong_crashing_and_hanging_kernels", outlasts);
    suite.on_cuda_simulator("outlasts_a_kernel_that_a_whole_family_shares", outlasts_many);
    suite.on_cuda_simulator("names_the_run_in_which_it_was_stopped", stopped);
    suite.on_cuda_simulator("keeps_a_failed_kernel_from_tune", bars);
}

fn passes(card: Card, line: &str) -> Result<()> {
    let tool = Tool::new(card)?;
    let (printed, report) = tool.json(&mut tool.command(line)?)?;
    println!("{}", printed.stdout);
    let families = report["families"].as_array().map_or(&[][..], |it| it);
    let is_sound =
        |it: &Value| it["passed"].as_u64() > Some(0) && it["skipped"] == Value::Array(Vec::new());
    ensure!(families.len() >= 2 && families.iter().all(is_sound), "{report}");
    ensure!(report["card"]["driver"].is_string(), "{report}");
    let private = [tool.profiles(), env::current_dir()?];
    ensure!(private.iter().all(|path| !report.to_string().contains(&*path.to_string_lossy())));
    Ok(())
}

fn stored_report(tool: &Tool) -> Result<Value> {
    let file = fs::read_dir(tool.profiles())?
        .flatten()
        .find(|it| it.path().extension() == Some("json".as_ref()));
    Ok(serde_json::from_slice(&fs::read(file.context("there is no report")?.path())?)?)
}

fn outlasts() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let mut command = tool.command("check --family elementwise,copy,triangular --timeout 5")?;
    let printed =
        run(command.env(BROKEN, "idle:rs_sinusoids,crash:rs_cast_items,hang:rs_solve_lower"))?;
    for line in [
        "FAILED elementwise, ranges and constants: TIMESTEP_EMBEDDING: element [0, 0, 0, 0] is NaN",
        "FAILED copy, conversions: crashed",
        "FAILED triangular, a solution: no result after 5 s",
    ] {
        ensure!(printed.stdout.contains(line), "{printed}");
    }
    ensure!(
        !printed.status.success() && printed.stdout.matches("FAILED").count() == 3,
        "{printed}"
    );

    // A later run of one family mends its part of the report alone.
    succeed(&mut tool.command("check --family copy")?)?;
    let report = stored_report(&tool)?.to_string();
    ensure!(report.contains("no result after") && !report.contains("crashed"), "{report}");
    Ok(())
}

fn outlasts_many() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let mut command = tool.command("check --family matmul,triangular")?;
    let printed = run(command.env(BROKEN, "crash:rs_mat,crash:rs_convert,crash:rs_quantize"))?;
    let families = stored_report(&tool)?["families"].take();
    ensure!(families[0]["skipped"][0].is_string(), "{printed}");
    ensure!(families[1]["passed"].as_u64() > Some(0), "{printed}");
    Ok(())
}

fn stopped() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let mut command = tool.command("check --family triangular")?;
    let mut check = command.env(BROKEN, "hang:rs_solve_lower").stdout(Stdio::null()).spawn()?;
    let is_hung = || stored_report(&tool).is_ok_and(|it| it["stopped_in"]["case"] == "a solution");
    while check.try_wait()?.is_none() && !is_hung() {
        thread::sleep(Duration::from_millis(20));
    }
    check.kill()?;
    check.wait()?;
    let printed = succeed(&mut tool.command("check --family triangular")?)?;
    ensure!(printed.stderr.contains("stopped in triangular, a solution"), "{printed}");
    ensure!(stored_report(&tool)?["stopped_in"].is_null());
    Ok(())
}

fn bars() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let printed = run(tool
        .command("check --family grouped_matmul")?
        .env(BROKEN, "idle:rs_matmul_wgmma_Q4_K"))?;
    ensure!(printed.stdout.contains("FAILED"), "{printed}");
    let mut report = stored_report(&tool)?;
    let failed = report["families"][0]["failures"][0]["kernels"].take().to_string();
    // The kernel works again, so only the report can keep it out.
    succeed(&mut tool.tune("--case mul_mat:q4_K:512x512:64")?)?;
    let explained = succeed(&mut tool.command("explain --case mul_mat:q4_K:512x512:64")?)?.stdout;
    let barred = failed.split('"').find(|kernel| kernel.starts_with("matmul_wgmma<Q4_K"));
    ensure!(barred.is_some_and(|kernel| !explained.contains(kernel)), "{failed}\n{explained}");
    let untuned =
        succeed(&mut Tool::new(Card::main())?.command("explain --case mul_mat:q4_K:512x512:64")?)?;
    ensure!(barred.is_some_and(|kernel| untuned.stdout.contains(kernel)), "{failed}\n{untuned}");
    Ok(())
}
