//! `ggml-rs check`: every family's kernels on the user's card, against their f64 references.

pub mod report;
pub mod worker;

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use ggml_rs_client::check::Obstacle;
use ggml_rs_ops::case::Case;
use ggml_rs_tuning::force;
use ggml_rs_tuning::query::Round;
use serde::de::DeserializeOwned;

use self::report::{Failure, Family, Report, Run};
use self::worker::{Greeting, Request};
use crate::output::{self, Output, notify};
use crate::progress::Progress;
use crate::target;
use crate::worker::{Worker, command};

/// Each costs a restart. So many in a row point at a kernel that all of a family's runs share.
const MOST_FAMILY_CRASHES: usize = 8;
/// And so many at the card rather than the kernels.
const MOST_CRASHES: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    /// Check only these families of ops, and keep what the last report says of the others
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(ggml_rs_ops::families().map(|it| it.name)))]
    family: Vec<String>,
    /// Also write the report to this file, or to standard output
    #[arg(long, value_name = "FILE", value_parser = output::parser(), value_hint = clap::ValueHint::FilePath)]
    #[arg(num_args = 0..=1, default_missing_value = output::STANDARD)]
    json: Option<Output>,
    /// After this long a case counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

pub fn run(options: &Options) -> Result<()> {
    let mut command = command("check-worker", &options.target.locate()?)?;
    command.env("GGML_RS_DELEGATE", "never").env_remove(force::VARIABLE);
    let (worker, Greeting { description, ggml }) = Worker::start(&mut command)?;
    let timeout = Duration::from_secs(options.timeout.into());
    let mut card =
        Card { command, worker: Some(worker), timeout, crashes_in_a_row: 0, family_crashes: 0 };
    if let Some(Run { family, case, .. }) = Report::last(&description).and_then(|it| it.stopped_in)
    {
        notify(format_args!(
            "The last check was stopped in {family}, {case}. If that hung the machine, please tell \
             us, and leave the family out with --family."
        ));
    }
    let mut report = Report::new(&description, ggml);

    let is_wanted = |name: &str| {
        options.family.is_empty() || options.family.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    let wanted: Vec<_> = ggml_rs_ops::cases().filter(|(name, _)| is_wanted(name)).collect();
    let mut progress = Progress::new(wanted.len());
    let mut checked = Vec::new();
    for (name, cases) in &wanted {
        progress.step(format_args!("{name}"));
        let family = card.check(name, cases, |run| {
            report.stopped_in = Some(run);
            // If the file cannot be written, the last attempt says so.
            _ = report.store(&description);
        });
        report.add(family.clone());
        checked.push(family);
    }
    report.stopped_in = None;
    drop(progress);

    let mut text = report::summary(&checked);
    let is_right = checked.iter().all(|family| family.failures.is_empty());
    let has_run = checked.iter().any(|family| family.passed > 0);
    let stored = report.store(&description);
    options.json.iter().try_for_each(|file| file.write_json(&report))?;
    if let Ok(Some(file)) = &stored {
        text += &format!(
            "The report is {}. It holds nothing personal; please send it to us.\n",
            file.display()
        );
    }
    output::show(&[&options.json], text)?;
    stored?;
    if card.crashes_in_a_row >= MOST_CRASHES {
        bail!("stopped after {MOST_CRASHES} crashes in a row; `ggml-rs doctor` checks the card");
    }
    ensure!(
        is_right,
        "some kernels are wrong on this card; do not rely on the plugin here, and send us the report"
    );
    ensure!(has_run, "no case could run; a newer llama.cpp has more of these ops");
    Ok(())
}

/// A worker, which is replaced when a kernel crashes or hangs it.
struct Card {
    command: Command,
    worker: Option<Worker>,
    timeout: Duration,
    crashes_in_a_row: usize,
    /// Those of them in the family at hand.
    family_crashes: usize,
}

impl Card {
    /// Calls `announce` before each run.
    fn check(&mut self, name: &str, cases: &[Case], mut announce: impl FnMut(Run)) -> Family {
        self.family_crashes = 0;
        let mut family = Family { name: name.into(), ..Family::default() };
        for (index, case) in cases.iter().enumerate() {
            let failure = |kernels, problem| Failure { case: case.name.clone(), kernels, problem };
            if self.is_hopeless() {
                family.skipped.push(format!("{}: too many crashes came before it", case.name));
                continue;
            }
            let request = |round: Option<&Round>| Request {
                family: name.into(),
                case: index,
                round: round.cloned(),
            };
            let rounds = match self.ask::<Result<Vec<Round>, Obstacle>>(&request(None)) {
                Ok(Ok(rounds)) => rounds,
                Ok(Err(Obstacle::Lacking(op))) => {
                    family.skipped.push(format!("{}: this llama.cpp has no {op}", case.name));
                    continue;
                }
                Ok(Err(Obstacle::Refused(op))) => {
                    family.skipped.push(format!("{}: {op} is refused", case.name));
                    continue;
                }
                Err(error) => {
                    family.failures.push(failure(Default::default(), format!("{error:#}")));
                    continue;
                }
            };
            for round in rounds {
                let kernels = round.kernels.clone();
                announce(Run { family: name.into(), case: case.name.clone(), kernels });
                match self.ask::<Option<String>>(&request(Some(&round))) {
                    Ok(None) => {
                        (self.crashes_in_a_row, self.family_crashes) = (0, 0);
                        family.passed += 1;
                        family.kernels.extend(round.kernels);
                    }
                    Ok(Some(problem)) => {
                        // A stray write or a fault of the device could spoil later cases.
                        self.worker = None;
                        family.failures.push(failure(round.kernels, problem));
                    }
                    Err(error) => {
                        family.failures.push(failure(round.kernels, format!("{error:#}")))
                    }
                }
                if self.is_hopeless() {
                    break;
                }
            }
        }
        family
    }

    fn is_hopeless(&self) -> bool {
        self.family_crashes >= MOST_FAMILY_CRASHES || self.crashes_in_a_row >= MOST_CRASHES
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let start = || Worker::start::<Greeting>(&mut self.command).map(|(worker, _)| worker);
        let answer = self.worker.take().map_or_else(start, Ok).and_then(|mut worker| {
            let answer = worker.ask(request, self.timeout)?;
            self.worker = Some(worker);
            Ok(answer)
        });
        answer.inspect_err(|_| {
            self.crashes_in_a_row += 1;
            self.family_crashes += 1;
        })
    }
}
