//! The `ggml-rs` command-line tool.

mod bench;
mod doctor;
mod locate;
mod probe;
mod run;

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
    /// One side of `bench`, which starts it
    #[command(hide = true)]
    BenchWorker(bench::worker::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => run::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Probe(question) => probe::answer(&question),
        Command::Bench(options) => bench::run(&options),
        Command::BenchWorker(options) => bench::worker::run(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
