//! `ggml-rs tune`: measures which kernel is best on this card, and writes its profile.
//!
//! `range`, `search` and `verdict` decide, and see the device only as a `Rig`. `card` and `worker`
//! are the real one. Those time single matmuls; `whole` and `families` then time the model.

mod card;
mod families;
mod range;
mod report;
mod rig;
mod search;
mod subject;
mod sweep;
#[cfg(test)]
mod tests;
mod verdict;
mod whole;
pub mod worker;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ggml_rs_dispatch::Rules;
use ggml_rs_tuning::case::{Case, MatmulCase, matmul_name};
use ggml_rs_tuning::draft::Draft;
use ggml_rs_tuning::profile::{Profile, Record};
use ggml_rs_tuning::query::Description;
use ggml_rs_tuning::store;

use self::card::Card;
use self::range::Task;
use self::report::Row;
use self::rig::Rig;
use self::subject::{Job, Subject};
use crate::compare::TIMEOUT_SECONDS;
use crate::method::{Method, require_host_memory};
use crate::output::{self, notify};
use crate::target;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    subject: Subject,
    /// Measure again what the profile has already
    #[arg(long)]
    again: bool,
    /// Print the time of every candidate, and leave the profile alone
    #[arg(long, conflicts_with = "again")]
    sweep: bool,
    /// Take what these rules choose as the defaults to beat; they are written as in GGML_RS_FORCE
    #[arg(long, value_name = "RULES", value_parser = rules, default_value = "", hide_default_value = true)]
    defaults: String,
    #[command(flatten)]
    method: Method,
    #[command(flatten)]
    target: target::Options,
    #[command(flatten)]
    whole: whole::Options,
}

fn rules(text: &str) -> Result<String> {
    Ok(text.parse::<Rules>().map(|_| text.into())?)
}

pub fn run(options: &Options) -> Result<()> {
    let began = Instant::now();
    let mut jobs = options.subject.jobs()?;
    require_host_memory(
        jobs.iter().map(|job| Case::Matmul(MatmulCase { key: job.key, tokens: job.tokens.last })),
    )?;
    let target = options.target.locate()?;
    let mut card = Card::open(&target, options.method, &options.defaults)?;
    if options.sweep {
        let matmuls = jobs.iter().map(|job| MatmulCase { key: job.key, tokens: job.focus });
        return sweep::run(&mut card, matmuls);
    }
    if !card.barred.is_empty() {
        let barred = Vec::from_iter(card.barred.iter().cloned()).join(", ");
        notify(format_args!(
            "warning: these have failed `ggml-rs check`, and are left out: {barred}"
        ));
    }
    jobs.dedup_by_key(|job| (job.key, job.tokens));
    let mut draft = open_draft(&card.description)?;
    let again = options.again || draft.is_outdated();
    let before = draft.profile.records.clone();
    let failed = tune_all(&mut card, &mut draft, &jobs, again)?;

    let rows = rows(&mut card, &draft.profile, &jobs)?;
    write!(stdout(), "{}", report::report(&rows))?;
    let (faults, trusts_kernels) = (card.faults, card.barred.is_empty());
    // Its worker holds memory that the model needs.
    drop(card);
    let (file, steps) = (options.subject.file()?, options.subject.steps());
    if let Some(file) =
        file.filter(|_| !options.whole.matmuls_only && !steps.is_empty() && failed == 0)
    {
        let job = whole::Job {
            options: &options.whole,
            file: &file,
            steps,
            is_quick: options.subject.quick,
            again: again || draft.profile.records != before,
            trusts_kernels,
            timeout: options.method.timeout_or(TIMEOUT_SECONDS),
        };
        job.run(&target, &mut draft)
            .context("timing the whole model, which --matmuls-only leaves out")?;
    }
    let seconds = began.elapsed().as_secs();
    if !rows.is_empty() {
        let path = draft.path().display();
        output::show(&[], format_args!("Done in {seconds} s. The profile is {path}\n"))?;
    }
    if faults > 0 {
        notify(format_args!("warning: {faults} trials were wrong or failed; see above"));
    }
    ensure!(
        failed == 0,
        "{failed} of {} ranges could not be tuned; mend what is named above, and the same command goes on",
        jobs.len()
    );
    Ok(())
}

fn open_draft(Description { identity, path, profile, stock }: &Description) -> Result<Draft> {
    let path = path.as_ref().with_context(|| {
        format!("there is nowhere to put a profile; set {} to a file or folder", store::VARIABLE)
    })?;
    let rival =
        stock.as_ref().map_or("with no stock backend".into(), |name| format!("beside {name}"));
    notify(format_args!("Tuning {} {rival}", identity.device));
    Draft::new(path, identity.clone(), profile.clone().map(|text| text.0))
}

/// The records that speak for any of a job's tokens.
fn records_of<'a>(profile: &'a Profile, job: &'a Job) -> impl Iterator<Item = &'a Record> {
    let is_of_job = |r: &&Record| r.entry.key == job.key && r.entry.tokens.overlaps(&job.tokens);
    profile.records.iter().filter(is_of_job)
}

/// Whether an earlier run has done the job, and beside stock if this one has it.
fn is_done(profile: &Profile, job: &Job, has_stock: bool) -> bool {
    let entries = records_of(profile, job).map(|record| record.entry);
    let ranges: Vec<_> = entries.filter(|e| e.standing.is_some() || !has_stock).collect();
    (job.tokens.first..=job.tokens.last).all(|n| ranges.iter().any(|e| e.tokens.contains(n)))
}

/// Saves after each job, so that an interrupted run loses only the one in hand. Returns how many
/// failed.
fn tune_all(card: &mut Card, draft: &mut Draft, jobs: &[Job], again: bool) -> Result<usize> {
    let has_stock = card.description.stock.is_some();
    let open: Vec<_> =
        jobs.iter().filter(|j| again || !is_done(&draft.profile, j, has_stock)).collect();
    if open.len() < jobs.len() {
        let done = jobs.len() - open.len();
        notify(format_args!("{done} of {} ranges are done; --again repeats them", jobs.len()));
    }
    let (mut failed, mut hint) = (0, None);
    for (index, &&Job { key, tokens, .. }) in open.iter().enumerate() {
        let name = matmul_name(&key, tokens);
        notify(format_args!("[{}/{}] {name}", index + 1, open.len()));
        match range::tune(&mut card.rig(key), &Task { key, tokens, has_stock, hint }) {
            Ok(records) => {
                hint = records.last().and_then(|record| record.entry.choice);
                note_backup(draft.add(&records)?);
            }
            Err(error) => {
                notify(format_args!("error: {name}: {error:#}"));
                failed += 1;
            }
        }
    }
    Ok(failed)
}

fn note_backup(backup: Option<PathBuf>) {
    if let Some(backup) = backup {
        notify(format_args!("The earlier file is kept as {}", backup.display()));
    }
}

fn rows(card: &mut Card, profile: &Profile, jobs: &[Job]) -> Result<Vec<Row>> {
    let mut records: Vec<_> = jobs.iter().flat_map(|job| records_of(profile, job)).collect();
    records.dedup();
    let mut rows = Vec::new();
    for &record in records {
        let Some(micros) = record.micros.filter(|micros| micros.at > 0) else { continue };
        let earlier = card.rig(record.entry.key).offer(micros.at)?.runner.0;
        rows.push(Row { record, micros, earlier: earlier.0 });
    }
    Ok(rows)
}
