//! `ggml-rs bench`: times and checks cases on our device and on the stock one.

mod limits;
mod measure;
mod report;
mod side;
pub mod worker;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ggml_rs_client::case::{self, Case};
use regex_lite::{Regex, RegexBuilder};

use limits::Limits;
use report::{Report, Row};
use side::Side;

const PLUGIN_FILE: &str = "libggml-rs-cuda.so";

#[derive(clap::Args)]
pub struct Options {
    /// The folder with the host's libggml: llama.cpp's build/bin, or an install prefix
    #[arg(long, value_name = "DIR", required_unless_present = "list")]
    host: Option<PathBuf>,
    /// The plugin [default: GGML_BACKEND_PATH, else the one beside this program]
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    /// The device to measure [default: the plugin's first]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The device to compare with [default: the host's first GPU, else its CPU]
    #[arg(long, value_name = "NAME")]
    stock_device: Option<String>,
    /// Compare with nothing
    #[arg(long, conflicts_with = "stock_device")]
    no_stock: bool,
    /// Run this in place of the standard list; may be repeated
    ///
    /// mul_mat|swiglu|mul_mat_id:FORMAT:KxN:TOKENS or top_k:COLUMNSxROWS:K[:flat|masked].
    /// Any field after the op may be a comma list.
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
    /// Give up on a case after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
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
        let mut cases = if self.specs.is_empty() { case::standard() } else { Vec::new() };
        for spec in &self.specs {
            cases.extend(case::parse(spec).with_context(|| format!("bad case `{spec}`"))?);
        }
        if let Some(filter) = &self.filter {
            cases.retain(|case| filter.is_match(&case.to_string()));
            ensure!(!cases.is_empty(), "no case matches `{filter}`; --list shows their names");
        }
        Ok(cases)
    }

    fn start_sides(&self) -> Result<(Side, Option<Side>)> {
        let host = self.host.as_ref().expect("clap requires --host");
        let start = |plugin, device: &Option<String>| {
            let worker = worker::Options { host: host.clone(), plugin, device: device.clone() };
            Side::start(worker, Duration::from_secs(self.timeout.into()))
        };
        let plugin = self.plugin();
        ensure!(
            plugin.is_some() || self.device.is_some(),
            "no {PLUGIN_FILE} beside this program: pass --plugin or set GGML_BACKEND_PATH"
        );
        let ours = start(plugin, &self.device)?;
        let stock = (!self.no_stock).then(|| start(None, &self.stock_device)).transpose();
        Ok((ours, stock.context("cannot start the stock side")?))
    }

    fn plugin(&self) -> Option<PathBuf> {
        let from_environment =
            || std::env::var_os("GGML_BACKEND_PATH").filter(|path| !path.is_empty());
        let beside_program = || Some(std::env::current_exe().ok()?.with_file_name(PLUGIN_FILE));
        (self.plugin.clone())
            .or_else(|| from_environment().map(PathBuf::from))
            .or_else(|| beside_program().filter(|path| path.exists()))
    }
}
