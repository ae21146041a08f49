//! From a file's bytes to a profile, or to the line that is wrong.

use std::fmt::Display;

use ggml_rs_core::{Architecture, Caps, Format, Standing};
use ggml_rs_dispatch::{Entry, Key, MatmulOp, Matrix, Routing, Rules, Tokens, TunedModel, Weights};
use ggml_rs_ops::matmul::{Choice, plan_choice};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::{Fault, Identity, Micros, Profile, Record, Runner, VERSIONS};
use crate::Text;

/// How closely a profile must match.
#[derive(Clone, Copy)]
pub enum Expected<'a> {
    /// It was measured on such a card, with any driver and build.
    Card(&'a Identity),
    /// It is for the same architecture.
    Architecture,
}

/// All that every version has in common.
#[derive(Deserialize)]
struct Versioned {
    version: Spanned<i64>,
}

/// `products` is required and comes last, so a file that is cut short anywhere is malformed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    device: Spanned<String>,
    architecture: Spanned<Text<Architecture>>,
    processors: Spanned<u32>,
    driver: String,
    kernels: String,
    #[serde(default)]
    models: Vec<Model>,
    products: Vec<Spanned<Line>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Model {
    name: Option<String>,
    weights: Text<Weights>,
    run: Option<Text<Runner>>,
    #[serde(default)]
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    tokens: Text<Tokens>,
    rules: Text<Rules>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    op: Text<MatmulOp>,
    format: Text<Format>,
    shape: Text<Matrix>,
    experts: Option<Text<Routing>>,
    tokens: Text<Tokens>,
    run: Option<Text<Runner>>,
    kernel: Option<String>,
    micros: Option<Micros>,
}

pub(super) struct Source<'a> {
    pub file: &'a str,
    pub bytes: &'a [u8],
}

impl Source<'_> {
    pub fn profile(&self, card: Option<(Expected, &Caps)>) -> Result<Profile, Fault> {
        let Versioned { version } = self.parse()?;
        if !VERSIONS.contains(version.get_ref()) {
            let [first, last] = VERSIONS;
            let cause =
                format!("it has version {version}, and this ggml-rs reads {first} and {last}");
            return Err(self.fault(version.span().start, cause));
        }
        let file: File = self.parse()?;
        card.map_or(Ok(()), |(expected, caps)| self.check_identity(&file, expected, caps))?;

        let (mut records, mut line, mut counted) = (Vec::new(), 1, 0);
        let mut lost_kernels = Vec::new();
        for product in &file.products {
            let start = product.span().start;
            line += newlines(&self.bytes[counted..start]);
            counted = start;
            let product = product.get_ref();
            let mut record =
                product.record(line, &records).map_err(|why| self.fault(start, why))?;
            match product.choice(&record.entry, card.map(|(_, caps)| caps)) {
                Ok(choice) => record.entry.choice = choice,
                Err(cause) => lost_kernels.push(self.fault(start, cause)),
            }
            records.push(record);
        }
        let identity = Identity {
            device: file.device.into_inner(),
            architecture: file.architecture.into_inner(),
            processors: file.processors.into_inner(),
            driver: file.driver,
            kernels: file.kernels,
        };
        let models = file.models.into_iter().map(Model::tuned).collect();
        Ok(Profile { identity, records, models, lost_kernels })
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let text = str::from_utf8(self.bytes)
            .map_err(|error| self.fault(error.valid_up_to(), "it is not UTF-8 text"))?;
        toml::from_str(text)
            .map_err(|error| self.fault(error.span().unwrap_or_default().start, error.message()))
    }

    fn check_identity(&self, file: &File, expected: Expected, caps: &Caps) -> Result<(), Fault> {
        let same =
            |what: &str, at: std::ops::Range<usize>, found: &dyn Display, own: &dyn Display| {
                if found.to_string().trim().eq_ignore_ascii_case(own.to_string().trim()) {
                    return Ok(());
                }
                Err(self
                    .fault(at.start, format!("it was measured with {what} `{found}`, not `{own}`")))
            };
        let File { device, architecture, processors, .. } = file;
        same("architecture", architecture.span(), &architecture.get_ref().0, &caps.architecture)?;
        let Expected::Card(own) = expected else { return Ok(()) };
        same("device", device.span(), device, &own.device)?;
        same("processors", processors.span(), processors, &own.processors)
    }

    fn fault(&self, offset: usize, cause: impl Display) -> Fault {
        let line = 1 + newlines(&self.bytes[..offset.min(self.bytes.len())]);
        Fault { file: self.file.into(), line: Some(line), cause: cause.to_string() }
    }
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

impl Model {
    fn tuned(self) -> TunedModel {
        TunedModel {
            name: self.name,
            weights: self.weights.0,
            is_left_to_stock: self.run.is_some_and(|run| run.0 == Runner(Standing::Fallback)),
            steps: self.steps.into_iter().map(|step| (step.tokens.0, step.rules.0)).collect(),
        }
    }
}

impl Line {
    /// The record, as yet with no kernel.
    fn record(&self, line: usize, earlier: &[Record]) -> Result<Record, String> {
        let key = Key::new(self.op.0, self.format.0, self.shape.0, self.experts.map(|text| text.0))
            .map_err(|error| error.to_string())?;
        let tokens = self.tokens.0;
        let mut earlier = earlier.iter().map(|record| &record.entry);
        if let Some(other) = earlier.find(|old| old.key == key && old.tokens.overlaps(&tokens)) {
            return Err(format!("tokens {tokens} overlap those of line {}", other.line));
        }
        let standing = self.run.map(|Text(Runner(standing))| standing);
        Ok(Record {
            entry: Entry { key, tokens, choice: None, standing, line },
            micros: self.micros,
        })
    }

    fn choice(&self, entry: &Entry, caps: Option<&Caps>) -> Result<Option<Choice>, String> {
        let choice = self.kernel.as_deref().map(str::parse::<Choice>).transpose();
        let choice = choice.map_err(|error| error.to_string())?;
        if let Some((choice, caps)) = choice.zip(caps) {
            plan_choice(&entry.key.at(entry.tokens.first), caps, choice).map_err(|refusal| {
                format!("`{choice}` cannot compute this product here: {refusal}")
            })?;
        }
        Ok(choice)
    }
}
