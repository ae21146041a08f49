//! llama-server on our device, judged by a second one on the CPU. The pinned host has no server.

use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::harness::server::Server;
use crate::harness::{Card, Llama, Suite, tiny};

type Test = fn(Llama) -> Result<()>;

pub fn register(suite: &mut Suite) {
    let tests: [(&str, Test); 5] = [
        ("parallel_requests", parallel_requests),
        ("sampling_on_the_backend", sampling_on_the_backend),
        ("lora_adapter", lora_adapter),
        ("partial_offload", partial_offload),
        ("state_outlives_the_server", state_outlives_the_server),
    ];
    for (name, test) in tests {
        for llama in [Llama::Conda, Llama::OldConda] {
            suite.test(&format!("{name}::{llama}"), move || test(llama));
        }
    }
}

fn on(llama: Llama, device: &str) -> Result<Command> {
    let mut command = llama.command("llama-server", Card::main())?;
    command.args(["--device", device]);
    Ok(command)
}

fn ours(llama: Llama) -> Result<Command> {
    on(llama, &Card::main().device())
}

fn expect_cpus_choice(llama: Llama, answers: &[(Vec<i32>, Value)], rank: usize) -> Result<()> {
    let cpu = Server::start(&mut on(llama, "none")?)?;
    for (prompt, answer) in answers {
        ensure!(cpu.agrees(prompt, answer, rank)?, "the CPU disagrees with {answer}");
    }
    Ok(())
}

/// Six requests of different lengths for three slots.
fn parallel_requests(llama: Llama) -> Result<()> {
    let server = Server::start(ours(llama)?.args(["--parallel", "3"]))?;
    let ask = |seed| {
        let prompt = tiny::tokens(seed, 1 + 5 * seed);
        server.complete(&prompt, json!({})).map(|answer| (prompt, answer))
    };
    let answers = thread::scope(|scope| {
        let threads = [0, 1, 2, 3, 4, 5].map(|seed| scope.spawn(move || ask(seed)));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    server.finish()?;
    expect_cpus_choice(llama, &answers, 1)
}

/// At this temperature any token that TOP_K lets through is likely to be drawn.
fn sampling_on_the_backend(llama: Llama) -> Result<()> {
    let server = Server::start(ours(llama)?.arg("--backend-sampling"))?;
    let prompt = tiny::tokens(0, 5);
    let options = json!({
        "samplers": ["top_k", "temperature", "top_p", "min_p"], "top_k": 3, "temperature": 50,
        "top_p": 0.99, "min_p": 0.01, "seed": 1, "n_predict": 12,
    });
    let answer = server.complete(&prompt, options)?;
    let counters = server.finish()?;
    ensure!(counters.of("ours", "TOP_K") >= 12, "TOP_K ran elsewhere: {counters:?}");
    let draws = counters.of("ours", "CUMSUM") >= 12 && counters.total("refused") == 0;
    ensure!(draws, "a sampler ran on the CPU: {counters:?}");
    expect_cpus_choice(llama, &[(prompt, answer)], 3)
}

fn lora_adapter(llama: Llama) -> Result<()> {
    let server = Server::start(ours(llama)?.arg("--lora").arg(tiny::adapter()?))?;
    let prompt = tiny::tokens(0, 12);
    let adapted = server.complete(&prompt, json!({}))?;
    let plain = server.complete(&prompt, json!({"lora": [{"id": 0, "scale": 0}]}))?;
    server.finish()?;

    let cpu = Server::start(on(llama, "none")?.arg("--lora").arg(tiny::adapter()?))?;
    ensure!(cpu.agrees(&prompt, &adapted, 1)?, "the CPU disagrees with {adapted}");
    ensure!(!cpu.agrees(&prompt, &plain, 1)?, "the adapter makes no difference");
    expect_cpus_choice(llama, &[(prompt, plain)], 1)
}

fn partial_offload(llama: Llama) -> Result<()> {
    let server = Server::start(ours(llama)?.args(["-ngl", "3"]))?;
    let prompt = tiny::tokens(0, 40);
    let answer = server.complete(&prompt, json!({}))?;
    server.finish()?;
    expect_cpus_choice(llama, &[(prompt, answer)], 1)
}

fn state_outlives_the_server(llama: Llama) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let start =
        || Server::start(ours(llama)?.args(["-np", "1", "--slot-save-path"]).arg(folder.path()));
    let (prompt, file) = (tiny::tokens(0, 22), json!({"filename": "slot.bin"}));

    let first = start()?;
    first.complete(&prompt[..20], json!({"n_predict": 1}))?;
    first.post("/slots/0?action=save", &file)?;
    first.finish()?;

    let second = start()?;
    second.post("/slots/0?action=restore", &file)?;
    let answer = second.complete(&prompt, json!({}))?;
    second.finish()?;
    ensure!(answer["timings"]["prompt_n"] == 2, "the restored tokens were not used: {answer}");
    expect_cpus_choice(llama, &[(prompt, answer)], 1)
}
