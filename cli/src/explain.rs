//! `ggml-rs explain`: which kernel computes an op, why, and where that choice comes from.

use std::fmt::Write as _;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use ggml_rs_core::text::size;
use ggml_rs_core::{Architecture, Caps};
use ggml_rs_tuning::Text;
use ggml_rs_tuning::case::{self, Case, MatmulCase};
use ggml_rs_tuning::explain::{Explanation, Instance, Outcome, Report, Usage};
use ggml_rs_tuning::query::Request;

use crate::{cpu_ops, model, target};

#[derive(clap::Args)]
pub struct Options {
    /// Ops as `bench` names them, such as mul_mat:q4_K:4096x4096:1,512
    #[arg(long = "case", value_name = "SPEC", required_unless_present = "model")]
    specs: Vec<String>,
    /// Every matmul of this model
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The numbers of tokens for --model
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = size)]
    #[arg(default_value = "1,512", conflicts_with = "specs")]
    tokens: Vec<usize>,
    /// A typical card of this architecture, such as sm_86 or gfx1151, in place of this machine's
    #[arg(long, value_name = "NAME", conflicts_with = "device", value_parser = architecture)]
    arch: Option<Architecture>,
    #[command(flatten)]
    target: target::Options,
    /// Also write the explanations to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

fn architecture(name: &str) -> Result<Architecture> {
    let released = Architecture::RELEASED;
    let known = name.parse().ok().filter(|architecture| released.contains(architecture));
    known.ok_or_else(|| anyhow!("expected one of {}", released.map(|a| a.to_string()).join(", ")))
}

pub fn run(options: &Options) -> Result<()> {
    let cases = options.cases()?.into_iter().map(Text).collect();
    let report = match options.arch {
        Some(architecture) => options.for_architecture(architecture, cases)?,
        None => {
            let device = options.target.locate().and_then(|target| target.open());
            let device = device.context("no card to explain (--arch NAME needs none)")?;
            let request = Request::ExplainDevice { device: device.name(), cases };
            let cpu_ops = options.model.as_ref().and_then(|model| {
                let ops = options.target.locate().and_then(|at| cpu_ops::find(&at, &device, model));
                ops.inspect_err(|cause| {
                    eprintln!("note: cannot tell what runs on the CPU: {cause:#}")
                })
                .ok()
            });
            Report { cpu_ops, ..device.plugin().ask(&request)? }
        }
    };
    if let Some(file) = &options.json {
        let json = serde_json::to_string_pretty(&report)? + "\n";
        std::fs::write(file, json).with_context(|| format!("cannot write {}", file.display()))?;
    }
    let cases: String = report.cases.iter().map(paragraph).collect::<Result<_, _>>()?;
    Ok(write!(stdout(), "{}{cases}", heading(&report))?)
}

impl Options {
    fn cases(&self) -> Result<Vec<Case>> {
        let mut cases = case::parse_all(&self.specs)?;
        for layer in self.model.as_deref().map(model::layers).transpose()?.unwrap_or_default() {
            let matmul = |&tokens| Case::Matmul(MatmulCase { key: layer.key, tokens });
            cases.extend(self.tokens.iter().map(matmul));
        }
        Ok(cases)
    }

    /// Only a plugin that was built for the architecture knows which of its kernels spill.
    fn for_architecture(
        &self,
        architecture: Architecture,
        cases: Vec<Text<Case>>,
    ) -> Result<Report> {
        let request =
            Request::ExplainArchitecture { architecture: Text(architecture), cases: cases.clone() };
        let asked = self.target.locate().and_then(|target| {
            let answers = target.load()?.1.into_iter().map(|plugin| plugin.ask(&request));
            answers.reduce(Result::or).context("there is no plugin")?
        });
        asked.or_else(|cause| {
            let report = Report::typical(&cases, &Caps::typical(architecture), &|_| None)?;
            eprintln!("note: taking it that no kernel spills, as no plugin can say: {cause:#}");
            Ok(report)
        })
    }
}

fn heading(report: &Report) -> String {
    let profile = match (&report.profile, &report.profile_fault) {
        (Some(path), _) => path.clone(),
        (_, Some(fault)) => format!("not used: {fault}"),
        _ => "none".into(),
    };
    let stock = match (&report.device, &report.stock) {
        (_, Some(stock)) => format!("stock:   {stock}\n"),
        (Some(_), None) => "stock:   none, so our kernels run wherever they can\n".into(),
        (None, None) => String::new(),
    };
    let card = report.device.as_deref().unwrap_or("a typical one");
    let advice =
        report.profile_advice.as_ref().map_or(String::new(), |it| format!("\n         {it}"));
    let cpu = match report.cpu_ops.as_deref() {
        None => String::new(),
        Some([]) => "on CPU:  no op is refused\n".into(),
        Some(ops) => format!("on CPU:  {}\n", ops.join(", ")),
    };
    format!("card:    {card}, {}\nprofile: {profile}{advice}\n{stock}{cpu}", report.architecture.0)
}

fn paragraph(Explanation { case, outcome }: &Explanation) -> Result<String, std::fmt::Error> {
    let mut text = format!("\n{}\n", case.0);
    let mut line = |label: &str, value: &str| writeln!(text, "  {label:<14}{value}");
    match outcome {
        Outcome::Refused { reason } => line("refused", reason)?,
        Outcome::Planned { kernel, source, run, reason, unmet_rule, launches, passed_over } => {
            line("kernel", kernel)?;
            line("from", source)?;
            unmet_rule.iter().try_for_each(|rule| line("rule", rule))?;
            line("beside stock", &format!("{}: {reason}", run.0))?;
            launches.iter().try_for_each(|kernel| line("launches", &instance(kernel)))?;
            passed_over.iter().try_for_each(|kernel| line("passed over", &instance(kernel)))?;
        }
    }
    Ok(text)
}

fn instance(Instance { name, usage }: &Instance) -> String {
    match *usage {
        // Where the driver does the compiling, nothing is known.
        None | Some(Usage { registers: 0, .. }) => name.clone(),
        Some(Usage { registers, local_bytes: 0, spilled_bytes: 0 }) => {
            format!("{name}, {registers} registers")
        }
        Some(Usage { registers, local_bytes, spilled_bytes }) => format!(
            "{name}, {registers} registers, {local_bytes} B of local memory, spills {spilled_bytes} B"
        ),
    }
}
