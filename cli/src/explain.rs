//! `ggml-rs explain`: which kernel computes an op, why, and where that choice comes from.

use std::fmt::Write as _;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ggml_rs_core::{Architecture, lacks_tensor_cores};
use ggml_rs_dispatch::{Rules, TunedModel};
use ggml_rs_tuning::Text;
use ggml_rs_tuning::case::{self, Case, MatmulCase};
use ggml_rs_tuning::explain::{Explanation, Instance, Outcome, Report, Usage, typical_caps};
use ggml_rs_tuning::profile::Profile;
use ggml_rs_tuning::query::Request;

use crate::arguments::TokenList;
use crate::model::{self, Source};
use crate::output::{self, Output, notify};
use crate::{cpu_ops, target};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Ops as `bench` names them, such as mul_mat:q4_K:4096x4096:1,512 [default: the matmuls of the
    /// model, or else of some common models]
    #[arg(long = "case", value_name = "SPEC")]
    specs: Vec<String>,
    /// The numbers of tokens for a model. A range, such as 1-16, stands for the tops of its doublings
    #[arg(long, value_name = "LIST", value_parser = TokenList::parse)]
    #[arg(default_value = "1,512", conflicts_with = "specs")]
    tokens: Vec<TokenList>,
    /// A typical card of this architecture in place of this machine's: sm_86, 8.6, gfx1151, or a
    /// card's name such as rtx4090 or 7900xtx
    #[arg(long, value_name = "NAME", conflicts_with = "device", value_parser = card)]
    arch: Option<Card>,
    #[command(flatten)]
    target: target::Options,
    /// Also write the explanations to this file, or to standard output
    #[arg(long, value_name = "FILE", value_parser = output::parser(), value_hint = clap::ValueHint::FilePath)]
    #[arg(num_args = 0..=1, default_missing_value = output::STANDARD)]
    json: Option<Output>,
}

#[derive(Clone, Copy)]
struct Card {
    architecture: Architecture,
    /// Unlike its architecture's typical card.
    lacks_tensor_cores: bool,
}

/// Any that runs code which can be built.
fn card(name: &str) -> Result<Card> {
    let architecture: Architecture = name.parse()?;
    if architecture.best_of(Architecture::all()).is_none() {
        architecture.require_support()?;
    }
    Ok(Card { architecture, lacks_tensor_cores: lacks_tensor_cores(name) })
}

pub fn run(options: &Options) -> Result<()> {
    let model = options.source.file()?;
    let cases = options.cases(model.as_deref())?.into_iter().map(Text).collect();
    let mut steps = String::new();
    let report = match options.arch {
        Some(card) => options.for_card(card, cases)?,
        None => {
            let device = options.target.locate().and_then(|target| target.open());
            let device = device.context("no card to explain (--arch NAME needs none)")?;
            // A stock device's backend would be taken for a plugin of another release.
            let profile = device.describe()?.profile;
            if let Some((profile, file)) = profile.zip(model.as_ref()) {
                steps = model_rules(&profile.0, file)?;
            }
            let request = Request::ExplainDevice { device: device.name(), cases };
            let cpu_ops = model.and_then(|model| {
                let ops = options
                    .target
                    .locate()
                    .and_then(|at| cpu_ops::find(&at, &device, &model::first_part(&model)?));
                ops.inspect_err(|cause| {
                    notify(format_args!("note: cannot tell what runs on the CPU: {cause:#}"))
                })
                .ok()
            });
            Report { cpu_ops, ..device.plugin().ask(&request)? }
        }
    };
    if let Some(file) = &options.json {
        file.write_json(&report)?;
    }
    let cases: String = report.cases.iter().map(paragraph).collect::<Result<_, _>>()?;
    output::show(&[&options.json], heading(&report) + &steps + &cases)
}

/// What the profile says of the model as a whole, which goes before what it says of each matmul.
fn model_rules(profile: &Profile, file: &Path) -> Result<String> {
    let weights = model::Matmuls::of(file)?.weights();
    let steps =
        TunedModel::recognise(&profile.models, &weights).into_iter().flat_map(|it| &it.steps);
    let lines = steps.filter(|(_, rules)| *rules != Rules::default());
    Ok(lines
        .map(|(tokens, rules)| format!("model:   in steps of {tokens}, first `{rules}`\n"))
        .collect())
}

impl Options {
    fn cases(&self, model: Option<&Path>) -> Result<Vec<Case>> {
        let mut cases = case::parse_all(&self.specs)?;
        if model.is_some() || cases.is_empty() {
            let layers = model::layers_or_common(model)?;
            let sizes = || self.tokens.iter().flat_map(TokenList::ranges).map(|range| range.last);
            case::within_limit(cases.len() + layers.len() * sizes().count())?;
            for model::Layer { key, .. } in layers {
                cases.extend(sizes().map(|tokens| Case::Matmul(MatmulCase { key, tokens })));
            }
        }
        Ok(cases)
    }

    /// Only a plugin that was built for the architecture knows which of its kernels spill.
    fn for_card(&self, card: Card, cases: Vec<Text<Case>>) -> Result<Report> {
        let Card { architecture, lacks_tensor_cores } = card;
        let request =
            Request::ExplainArchitecture { architecture: Text(architecture), cases: cases.clone() };
        let asked = self.target.locate().and_then(|target| {
            ensure!(!lacks_tensor_cores, "its typical card has tensor cores");
            let answers = target.load()?.1.into_iter().map(|plugin| plugin.ask(&request));
            answers.reduce(Result::or).context("there is no plugin")?
        });
        asked.or_else(|cause| {
            // As a release would, or else a build for that very card.
            let code = architecture
                .best_of(Architecture::RELEASED)
                .or(architecture.best_of(Architecture::all()));
            let mut caps = typical_caps(architecture, code.unwrap_or(architecture));
            caps.has_matrix_unit &= !lacks_tensor_cores;
            let report = Report::typical(&cases, &caps, &|_| None)?;
            notify(format_args!(
                "note: taking it that no kernel spills, as no plugin can say: {cause:#}"
            ));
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
    let advice = report.profile_advice.iter().flat_map(|advice| advice.lines());
    let advice: String = advice.map(|line| format!("\n         {line}")).collect();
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
