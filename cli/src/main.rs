//! The `ggml-rs` command-line tool.

mod bench;
mod cpu_ops;
mod doctor;
mod explain;
mod locate;
mod method;
mod model;
mod probe;
mod run;
mod table;
mod target;
mod tune;
mod worker;

use std::process::ExitCode;

use clap::Parser;

/// Tools for the ggml-rs backend plugin.
#[derive(Parser)]
#[command(name = "ggml-rs", version)]
enum Command {
    /// Runs a program, such as llama-server, with the plugin loaded and its devices chosen
    Run(run::Options),
    /// Checks the driver, the cards and the host, and says how to mend what is wrong
    Doctor(doctor::Options),
    /// One question of `run` or `doctor`, which start it
    #[command(hide = true, subcommand)]
    Probe(probe::Question),
    /// Times and checks ops on a ggml device, beside the stock backend
    Bench(bench::Options),
    /// Measures which kernels are fastest on this card, and writes the profile that the plugin obeys
    Tune(tune::Options),
    /// Says which kernel computes an op or a model's matmuls, and why
    Explain(explain::Options),
    /// One side of `bench`, which starts it
    #[command(hide = true)]
    BenchWorker(target::Target),
    /// The process in which `tune` runs kernels
    #[command(hide = true)]
    TuneWorker(target::Target),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => run::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Probe(question) => probe::answer(&question),
        Command::Bench(options) => bench::run(&options),
        Command::Tune(options) => tune::run(&options),
        Command::Explain(options) => explain::run(&options),
        Command::BenchWorker(target) => bench::worker::run(&target),
        Command::TuneWorker(target) => tune::worker::run(&target),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
