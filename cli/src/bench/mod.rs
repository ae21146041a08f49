//! `ggml-rs bench`: times and checks cases on our device and on the stock one.

mod limits;
mod measure;
mod report;
mod side;
pub mod worker;

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ggml_rs_client::case::{self, Case};
use regex_lite::{Regex, RegexBuilder};

use limits::Limits;
use report::{Report, Row};
use side::Side;

use crate::method::Method;
use crate::target::{self, Target};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    /// The device to compare with [default: the host's first GPU, else its CPU]
    #[arg(long, value_name = "NAME")]
    stock_device: Option<String>,
    /// Compare with nothing
    #[arg(long, conflicts_with = "stock_device")]
    no_stock: bool,
    /// Let our device hand work to the stock backend, as it does in a model
    #[arg(long)]
    delegate: bool,
    /// Run this in place of the standard list; may be repeated
    ///
    /// mul_mat|swiglu:FORMAT:KxN:TOKENS, mul_mat_id|swiglu_id:FORMAT:KxN:TOKENS[:USED/EXPERTS] or
    /// top_k:COLUMNSxROWS:K[:flat|masked]. Formats and sizes may be comma lists.
    #[arg(long = "case", value_name = "SPEC")]
    specs: Vec<String>,
    /// Keep only the cases whose name matches
    #[arg(long, value_name = "REGEX", value_parser = parse_filter)]
    filter: Option<Regex>,
    /// Print the cases' names and stop
    #[arg(long)]
    list: bool,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    method: Method,
    #[command(flatten)]
    limits: Limits,
}

fn parse_filter(pattern: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(pattern.trim()).case_insensitive(true).build()
}

pub fn run(options: &Options) -> Result<()> {
    let cases = options.cases()?;
    if options.list {
        return Ok(cases.iter().try_for_each(|case| writeln!(stdout(), "{case}"))?);
    }
    let (mut ours, mut stock) = options.start_sides()?;
    let limits = options.limits.or_known(&ours.identity().description);
    let mut report = Report::new(ours.identity(), stock.as_ref().map(Side::identity), limits);
    report.save(options.json.as_deref())?;
    write!(stdout(), "{}", report.heading())?;
    for case in cases {
        let row = Row::new(
            case,
            ours.measure(case),
            stock.as_mut().map(|side| side.measure(case)),
            limits,
        );
        writeln!(stdout(), "{row}")?;
        report.push(row);
        // Saved after each case, so that an interrupted run keeps what it measured.
        report.save(options.json.as_deref())?;
    }
    writeln!(stdout(), "{}", report.summary())?;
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
