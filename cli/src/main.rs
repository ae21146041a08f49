//! The `ggml-rs` command-line tool.

mod bench;

use std::process::ExitCode;

use clap::Parser;

/// Tools for the ggml-rs backend plugin.
#[derive(Parser)]
#[command(name = "ggml-rs", version)]
enum Command {
    /// Times and checks ops on a ggml device, beside the stock backend
    Bench(bench::Options),
    /// One side of `bench`, which starts it
    #[command(hide = true)]
    BenchWorker(bench::worker::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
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
