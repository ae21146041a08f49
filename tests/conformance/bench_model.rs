//! `ggml-rs bench --model`, on the tiny model. The speeds mean nothing here.

use std::fs;

use anyhow::{Context, Result, ensure};
use ggml_rs_core::Architecture;
use serde_json::Value;

use crate::harness::{
    Card, Counters, Llama, Suite, Tool, given_path, plugin_command, run, succeed, tiny,
};
use crate::tool::expect;

const BRIEF: &str = "bench -p 0 -n 2 -d 0 -r 1 -t 1";

pub fn register(suite: &mut Suite) {
    suite.on_cuda_simulator("with_no_gpu_backend_stock_is_the_cpu", against_the_cpu);
    suite.on_cuda_simulator("stock_is_the_hosts_gpu_backend", against_stock);
    suite.on_cuda_simulator("a_failure_says_what_to_do", failures);
    for host in Llama::ALL {
        suite.test(&format!("the_share_of_nodes_is_the_plugins_own_count::{host}"), move || {
            share(host)
        });
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

fn against_the_cpu() -> Result<()> {
    let (tool, folder) = (Tool::new(Card::main())?, tempfile::tempdir()?);
    let (model, chart) = (folder.path().join("<a> & b.gguf"), folder.path().join("chart.svg"));
    fs::copy(tiny::model()?, &model)?;
    let mut bench = tool.command("bench -p 33,16 -n 2 -r 2 -t 1")?;
    let (printed, report) = tool.json(bench.arg("-m").arg(&model).arg("--svg").arg(&chart))?;
    expect(
        &printed,
        &["has no GPU backend of its own", "16 tokens a step", "[1/18] ours", "[18/18] "],
    )?;

    let tests = report["tests"].as_array().context("no tests")?;
    let names: Vec<_> = tests.iter().filter_map(|test| test["name"].as_str()).collect();
    // The model was trained with 512 tokens.
    ensure!(names == ["pp33", "tg2", "pp16", "tg2 @ d256"], "{printed}");
    for test in tests {
        let [ours, stock] = ["ours", "stock"].map(|side| number(&test[side]["tokens_per_second"]));
        let (ratio, range) =
            (number(&test["ratio"]), [0, 1].map(|end| number(&test["ratio_range"][end])));
        ensure!(
            (ratio * stock / ours - 1.0).abs() < 1e-9 && range[0] <= ratio && ratio <= range[1],
            "{test}"
        );
        ensure!(test["stock"]["rounds"].as_array().map(Vec::len) == Some(2), "{test}");
        ensure!(number(&test["nodes"]["ours"]) > 0.95, "{test}");
    }
    // The two sides round differently, and by little.
    let logits = &report["logits"];
    let error = number(&logits["rms_error"]);
    ensure!(logits["steps"] == 5 && 1e-5 < error && error < 0.05, "{logits}");
    ensure!(
        report["stock"]["device"] == "CPU" && report["ours"]["device"] == "RS-CUDA0",
        "{report}"
    );

    let parse =
        "import sys, xml.etree.ElementTree as x; print(*x.parse(sys.argv[1]).getroot().itertext())";
    let texts = succeed(std::process::Command::new("python3").args(["-c", parse]).arg(chart))?;
    expect(&texts, &["<a> & b.gguf", "long context", "over the CPU"])
}

/// On an untuned card, stock keeps nearly every node.
fn against_stock() -> Result<()> {
    let tool = Tool::beside_stock(Card::Simulated(Architecture::Cuda(75)))?;
    let mut bench = tool.command(&format!("{BRIEF} -dev RS-CUDA1"))?;
    bench.arg("-m").arg(tiny::model()?).env("GGML_RS_SIMULATOR_CARDS", "2");
    let (printed, report) = tool.json(&mut bench)?;
    ensure!(
        report["stock"]["device"] == "CUDA1" && !printed.stdout.contains("over the CPU"),
        "{printed}"
    );
    ensure!(number(&report["tests"][0]["nodes"]["delegated"]) > 0.9, "{report}");
    expect(&printed, &["handing some nodes to CUDA1"])
}

/// With layers left on the CPU, which only libllama can count.
fn share(host: Llama) -> Result<()> {
    let bench = |layers| {
        let mut command = plugin_command(given_path("GGML_RS_TEST_CLI")?, Card::main())?;
        command
            .args(BRIEF.split(' '))
            .args(["-ngl", layers, "--json", "--host"])
            .arg(host.folder()?);
        let printed = succeed(command.arg("-m").arg(tiny::model()?))?;
        let report: Value = serde_json::from_str(&printed.stdout)?;
        ensure!(Counters::read(&printed)?.total("ours") > 0, "{printed}");
        Ok(["ours", "cpu"].map(|who| number(&report["tests"][0]["nodes"][who])))
    };
    // The output and two layers of four. Only the embedding is never on the card.
    let ([all, embedding], [half, rest]) = (bench("99")?, bench("3")?);
    ensure!(all > 0.98 && embedding > 0.0, "{all} and {embedding}");
    ensure!((0.45..0.58).contains(&half) && (half + rest - 1.0).abs() < 1e-9, "{half} and {rest}");
    Ok(())
}

fn failures() -> Result<()> {
    let (tool, folder) = (Tool::new(Card::main())?, tempfile::tempdir()?);
    let model = folder.path().join("model.gguf");
    fs::copy(tiny::model()?, &model)?;
    let memory = ("GGML_RS_SIMULATOR_MEMORY", "2");
    for (arguments, (variable, value), texts) in [
        ("-p 0 -n 1 -d 4096", memory, &["no room for", "-ngl"][..]),
        ("-p 0", ("GGML_RS_SIMULATOR_MEMORY", "0"), &["cannot load", "-ngl"]),
        ("-p 0", ("GGML_RS_SIMULATOR_FAULT", "launch:1"), &["ours: decoding failed"]),
        ("-p 0 -n 0", memory, &["nothing to measure"]),
        ("-p 2,048", memory, &["write 2048 for one"]),
        ("--case top_k:8x1:2", memory, &["cannot be used with"]),
        ("--json model.gguf", memory, &["would overwrite a model"]),
        ("--svg missing/chart.svg", memory, &["there is no folder missing"]),
    ] {
        let mut bench = tool.command(&format!("bench -m model.gguf -t 1 {arguments}"))?;
        let printed = run(bench.current_dir(&folder).env(variable, value))?;
        ensure!(!printed.status.success(), "{arguments}: {printed}");
        expect(&printed, texts)?;
    }
    ensure!(fs::read(model)? == fs::read(tiny::model()?)?, "the model was changed");
    Ok(())
}
