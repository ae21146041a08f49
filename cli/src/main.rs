//! The `ggml-rs` command-line tool.

mod arguments;
mod bench;
mod check;
mod compare;
mod cpu_ops;
mod doctor;
mod explain;
mod install;
mod locate;
mod method;
mod model;
mod output;
mod probe;
mod profile;
mod progress;
mod run;
mod statistics;
mod table;
mod target;
mod tune;
mod worker;

use std::process::ExitCode;
use std::{env, io};

use anyhow::Result;
use clap::{CommandFactory, Parser};

/// Tools for the ggml-rs backend plugin.
#[derive(Parser)]
#[command(name = "ggml-rs", version)]
enum Command {
    /// Runs a program, such as llama-server, with the plugin loaded and its devices chosen
    Run(run::Options),
    /// Checks the driver, the cards and the host, and says how to mend what is wrong
    Doctor(doctor::Options),
    /// Checks every kernel on this card against a reference, and writes a report to send us
    Check(check::Options),
    /// Times and checks a model or single ops, beside the stock backend
    Bench(Box<bench::Options>),
    /// Measures which kernels are fastest on this card, and writes the profile that the plugin obeys
    Tune(tune::Options),
    /// Says which kernel computes an op or a model's matmuls, and why
    Explain(explain::Options),
    /// Lists, exports and imports the profiles that `tune` writes
    Profile(profile::Options),
    /// Copies this program and its plugins to a prefix, or the plugins into Ollama
    Install(install::Options),
    /// Removes what `install` has copied
    Uninstall(install::Place),
    /// Prints the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
}

/// What the commands start this program as. Neither help nor completions know of it.
#[derive(Parser)]
enum Child {
    /// One question of `run` or `doctor`
    #[command(subcommand)]
    Probe(probe::Question),
    /// One side of `bench`
    BenchWorker(target::Target),
    /// One side of a comparison of whole models
    ModelWorker(target::Target),
    /// The process in which `check` runs kernels
    CheckWorker(target::Target),
    /// The process in which `tune` runs kernels
    TuneWorker(target::Target),
}

fn main() -> ExitCode {
    let is_child = |name| Child::command().find_subcommand(name).is_some();
    let result = if env::args_os().nth(1).is_some_and(is_child) { serve() } else { obey() };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader such as `head` has had enough.
    if error.downcast_ref::<io::Error>().is_none_or(|it| it.kind() != io::ErrorKind::BrokenPipe) {
        output::notify(format_args!("error: {error:#}"));
    }
    ExitCode::FAILURE
}

fn obey() -> Result<()> {
    match Command::parse_from(arguments::spell_out(env::args_os())) {
        Command::Run(options) => run::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Bench(options) => bench::run(&options),
        Command::Tune(options) => tune::run(&options),
        Command::Explain(options) => explain::run(&options),
        Command::Profile(options) => profile::run(&options),
        Command::Install(options) => install::install(&options),
        Command::Uninstall(place) => install::uninstall(&place),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "ggml-rs", &mut script);
            // For bash, clap_complete 4.6 spells the hyphen of our name in two ways, and so never
            // finds a subcommand's options.
            output::show(&[], String::from_utf8(script)?.replace("ggml__subcmd__rs", "ggml__rs"))
        }
    }
}

fn serve() -> Result<()> {
    match Child::parse() {
        Child::Probe(question) => probe::answer(&question),
        Child::BenchWorker(target) => bench::worker::run(&target),
        Child::ModelWorker(target) => compare::worker::run(&target),
        Child::CheckWorker(target) => check::worker::run(&target),
        Child::TuneWorker(target) => tune::worker::run(&target),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_are_consistent() {
        Command::command().debug_assert();
        Child::command().debug_assert();
    }
}
