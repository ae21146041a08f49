//! `ggml-rs explain`.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::harness::{Card, Llama, Suite, Tool, given_path, native, run, succeed, tiny};

/// Puts two ops that only training needs into every layer of a model.
const GRADIENTS: &str = r#"
    #include "ggml.h"
    typedef struct ggml_tensor* Tensor;
    Tensor ggml_swiglu_split(struct ggml_context* context, Tensor gate, Tensor up) {
        return ggml_rms_norm_back(context, ggml_silu_back(context, up, gate), up, 1e-5f);
    }"#;

pub fn register(suite: &mut Suite) {
    suite.test("a_model_on_this_card", a_model);
    suite.test("ops_on_the_cpu_are_listed_and_warned_of_once", ops_on_the_cpu);
    suite.test("an_architecture_needs_no_card_host_or_plugin", an_architecture);
    suite.test("an_override_is_shown_and_a_bad_one_named", an_override);
}

fn a_model() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let mut explain = tool.command("explain --tokens 1")?;
    let (printed, report) =
        tool.json(explain.arg("--model").arg(given_path("GGML_RS_TEST_MODEL")?))?;
    let cases = report["cases"].as_array().context("no cases")?;
    let names: Vec<_> = cases.iter().filter_map(|case| case["case"].as_str()).collect();
    let plain =
        ["576x192", "576x576", "576x49152", "1536x576"].map(|s| format!("mul_mat:q8_0:{s}:1"));
    ensure!(names[..4] == plain && names[4..] == ["swiglu:q8_0:576x1536:1"], "{printed}");
    ensure!(report["cpu_ops"].as_array().is_some_and(Vec::is_empty), "{printed}");
    for case in cases {
        let usage = &case["launches"][0]["usage"];
        // SYCL's kernels are compiled by the driver.
        let has_registers =
            usage["registers"].as_u64() > Some(0) || Card::main().vendor() == "sycl";
        ensure!(has_registers && usage["spilled_bytes"] == 0, "{case}");
        ensure!(
            printed.stdout.contains(case["kernel"].as_str().context("no kernel")?),
            "{printed}"
        );
    }
    Ok(())
}

fn ops_on_the_cpu() -> Result<()> {
    const OPS: [&str; 2] = ["RMS_NORM_BACK", "SILU_BACK"];
    let (tool, folder) = (Tool::new(Card::main())?, tempfile::tempdir()?);
    let library = native::library(folder.path(), "libgradients.so", GRADIENTS, &[])?;
    let preloads = env::join_paths([library, env!("DRAIN_LOG").into()])?;

    let mut completion = Llama::Pinned.command("llama-completion", Card::main())?;
    completion
        .env("LD_PRELOAD", &preloads)
        .env_remove("GGML_RS_DELEGATE")
        .env_remove("GGML_RS_LOG");
    let printed = succeed(tiny::complete(&mut completion)?)?;
    let names_all = |line: &&str| line.ends_with(&format!("slower: {}", OPS.join(", ")));
    ensure!(printed.plugin_lines().into_iter().filter(names_all).count() == 1, "{printed}");

    let mut explain = tool.command("explain --tokens 1")?;
    explain.env("LD_PRELOAD", &preloads).arg("--model").arg(tiny::model()?);
    let (printed, report) = tool.json(&mut explain)?;
    ensure!(report["cpu_ops"] == serde_json::json!(OPS), "{printed}");
    ensure!(printed.stdout.contains(&OPS.join(", ")), "{printed}");
    Ok(())
}

fn an_architecture() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let explain = |architecture| -> Result<Command> {
        let mut command = Command::new(given_path("GGML_RS_TEST_CLI")?);
        command.env_clear().args(["explain", "--arch", architecture]);
        command.args(["--case", "mul_mat:q4_K:4096x4096:512", "--case", "top_k:8192x1:40"]);
        Ok(command)
    };
    for (architecture, runner) in [("sm_90", "ours"), ("GFX906", "stock"), ("sycl16", "stock")] {
        let (printed, report) = tool.json(&mut explain(architecture)?)?;
        let cases = &report["cases"];
        ensure!(cases[0]["run"] == runner && cases[1]["run"] == "ours", "{printed}");
        ensure!(printed.stderr.contains("taking it that no kernel spills"), "{printed}");
    }
    for (card, kernel) in [("rtx2060", "matmul_imma<"), ("GTX 1660 Ti", "matmul_dot4<")] {
        let printed = succeed(&mut explain(card)?)?;
        ensure!(printed.stdout.contains(kernel), "{printed}");
    }
    let printed = run(&mut explain("sm_61")?)?;
    ensure!(!printed.status.success() && printed.stderr.contains("only for sm_75, "), "{printed}");

    // A plugin has the compiler's figures for cards that are not there.
    if let Card::Simulated(architecture) = Card::main() {
        let line = format!("explain --arch {architecture} --case mul_mat:q4_K:4096x4096:512");
        let (printed, report) = tool.json(tool.command(&line)?.env_remove("LD_LIBRARY_PATH"))?;
        ensure!(report["cases"][0]["launches"][0]["usage"].is_object(), "{printed}");
    }
    Ok(())
}

fn an_override() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let explain = || tool.command("explain --case mul_mat:q4_K,f16:256x8:1");
    let (printed, report) = tool.json(explain()?.env("GGML_RS_FORCE", "matvec"))?;
    let (obeyed, unmet) = (&report["cases"][0], &report["cases"][1]);
    ensure!(
        obeyed["source"] == "GGML_RS_FORCE: matvec"
            && unmet["unmet_rule"]
                .as_str()
                .is_some_and(|rule| rule.contains("matvec_float tokens=1")),
        "{printed}"
    );

    let printed = run(explain()?.env("GGML_RS_FORCE", "mmq"))?;
    let fault = "GGML_RS_FORCE: in `mmq`: `mmq` is not one of matvec, ";
    ensure!(!printed.status.success() && printed.stderr.contains(fault), "{printed}");
    Ok(())
}
