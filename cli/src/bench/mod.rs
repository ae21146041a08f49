//! `ggml-rs bench`: times and checks cases, or a whole `model`, on our device and on the stock one.

mod limits;
mod measure;
mod model;
mod report;
mod side;
pub mod worker;

use anyhow::{Context, Result, ensure};
use ggml_rs_client::case::{self, Case};
use regex_lite::{Regex, RegexBuilder};

use limits::Limits;
use report::{Report, Row};
use side::Side;

use crate::method::{Method, require_host_memory};
use crate::model::Source;
use crate::output::{self, Output};
use crate::target::{self, Target};

const OPS: &str = "With no model";
/// The options that have no meaning for a whole model.
const FOR_CASES: [&str; 7] =
    ["no_stock", "specs", "filter", "list", "rotate", "peak_tbps", "peak_tflops"];

#[derive(clap::Args)]
#[command(mut_group("source", |group| group.conflicts_with_all(FOR_CASES)))]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    target: target::Options,
    /// The device to compare with [default: the host's own GPU backend, else its CPU]
    #[arg(long, value_name = "NAME")]
    stock_device: Option<String>,
    /// Also write the results to this file, or to standard output
    #[arg(long, value_name = "FILE", value_parser = output::parser(), value_hint = clap::ValueHint::FilePath)]
    #[arg(num_args = 0..=1, default_missing_value = output::STANDARD)]
    json: Option<Output>,
    #[command(flatten)]
    method: Method,
    #[command(flatten)]
    model: model::Options,
    /// Compare with nothing
    #[arg(long, conflicts_with = "stock_device", help_heading = OPS)]
    no_stock: bool,
    /// Let our device hand work to the stock backend, as it does in a model
    #[arg(long, help_heading = OPS)]
    delegate: bool,
    /// Run this in place of the standard list; may be repeated
    ///
    /// mul_mat|swiglu:FORMAT:KxN:TOKENS, mul_mat_id|swiglu_id:FORMAT:KxN:TOKENS[:USED/EXPERTS] or
    /// top_k:COLUMNSxROWS:K[:flat|masked]. Formats and sizes may be comma lists.
    #[arg(long = "case", value_name = "SPEC", help_heading = OPS)]
    specs: Vec<String>,
    /// Keep only the cases whose name matches
    #[arg(long, value_name = "REGEX", value_parser = parse_filter, help_heading = OPS)]
    filter: Option<Regex>,
    /// Print the cases' names and stop
    #[arg(long, help_heading = OPS)]
    list: bool,
    #[command(flatten, next_help_heading = OPS)]
    limits: Limits,
}

fn parse_filter(pattern: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(pattern.trim()).case_insensitive(true).build()
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(file) = options.source.file()? {
        return model::run(options, &file);
    }
    let cases = options.cases()?;
    let show = |text: String| output::show(&[&options.json], text);
    if options.list {
        return show(cases.iter().map(|case| format!("{case}\n")).collect());
    }
    require_host_memory(cases.iter().copied())?;
    let (mut ours, mut stock) = options.start_sides()?;
    let limits = options.limits.or_known(&ours.identity().description);
    let mut report = Report::new(ours.identity(), stock.as_ref().map(Side::identity), limits);
    let save = |report: &Report, is_whole: bool| {
        let file = options.json.as_ref().filter(|file| is_whole || !file.is_standard());
        file.map_or(Ok(()), |file| file.write_json(report))
    };
    show(report.heading())?;
    for case in cases {
        // Saved before each case, so that an interrupted run keeps what it measured.
        save(&report, false)?;
        let ours = ours.measure(case);
        let row = Row::new(case, ours, stock.as_mut().map(|side| side.measure(case)), limits);
        show(format!("{row}\n"))?;
        report.push(row);
    }
    save(&report, true)?;
    show(report.summary() + "\n")?;
    report.verdict()
}

impl Options {
    fn cases(&self) -> Result<Vec<Case>> {
        let mut cases =
            if self.specs.is_empty() { case::standard() } else { case::parse_all(&self.specs)? };
        if let Some(filter) = &self.filter {
            cases.retain(|case| filter.is_match(&case.to_string()));
            ensure!(!cases.is_empty(), "no case matches `{filter}`; --list shows their names");
        }
        Ok(cases)
    }

    fn start_sides(&self) -> Result<(Side, Option<Side>)> {
        let target = self.target.locate()?;
        let ours = Side::start(&target, self.delegate, self.method)?;
        let stock = Target { plugins: Vec::new(), device: self.stock_device.clone(), ..target };
        let stock = (!self.no_stock).then(|| Side::start(&stock, false, self.method)).transpose();
        Ok((ours, stock.context("cannot start the stock side")?))
    }
}
