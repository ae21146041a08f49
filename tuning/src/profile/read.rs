//! From a file's bytes to a profile, or to the line that is wrong.

use std::fmt::Display;

use ggml_rs_dispatch::mul_mat::{Choice, plan_choice};
use ggml_rs_dispatch::policy::{Entry, Key, Matrix, ProductOp, Routing, Tokens};
use ggml_rs_dispatch::{Architecture, Caps, Format};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::{Fault, Identity, Micros, Profile, Record, Runner, VERSION};
use crate::Text;

/// How closely a profile must match.
#[derive(Clone, Copy)]
pub enum Expected<'a> {
    /// It was measured with this very card, driver and build.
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
    driver: Spanned<String>,
    kernels: Spanned<String>,
    products: Vec<Spanned<Line>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    op: Text<ProductOp>,
    format: Text<Format>,
    shape: Text<Matrix>,
    experts: Option<Text<Routing>>,
    tokens: Text<Tokens>,
    run: Option<Text<Runner>>,
    kernel: Option<Text<Choice>>,
    micros: Option<Micros>,
}

pub(super) struct Source<'a> {
    pub file: &'a str,
    pub bytes: &'a [u8],
}

impl Source<'_> {
    pub fn profile(&self, card: Option<(Expected, &Caps)>) -> Result<Profile, Fault> {
        let Versioned { version } = self.parse()?;
        if *version.get_ref() != VERSION {
            let cause = format!("it has version {version}, and this ggml-rs reads {VERSION}");
            return Err(self.fault(version.span().start, cause));
        }
        let file: File = self.parse()?;
        card.map_or(Ok(()), |(expected, caps)| self.check_identity(&file, expected, caps))?;

        let (mut records, mut line, mut counted) = (Vec::new(), 1, 0);
        for product in &file.products {
            let start = product.span().start;
            line += newlines(&self.bytes[counted..start]);
            counted = start;
            let record = product.get_ref().record(line, &records, card.map(|(_, caps)| caps));
            records.push(record.map_err(|cause| self.fault(start, cause))?);
        }
        let identity = Identity {
            device: file.device.into_inner(),
            architecture: file.architecture.into_inner(),
            processors: file.processors.into_inner(),
            driver: file.driver.into_inner(),
            kernels: file.kernels.into_inner(),
        };
        Ok(Profile { identity, records })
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
        let File { device, architecture, processors, driver, kernels, .. } = file;
        same("architecture", architecture.span(), &architecture.get_ref().0, &caps.architecture)?;
        let Expected::Card(own) = expected else { return Ok(()) };
        same("device", device.span(), device, &own.device)?;
        same("processors", processors.span(), processors, &own.processors)?;
        same("driver", driver.span(), driver, &own.driver)?;
        same("kernels", kernels.span(), kernels, &own.kernels)
    }

    fn fault(&self, offset: usize, cause: impl Display) -> Fault {
        let line = 1 + newlines(&self.bytes[..offset.min(self.bytes.len())]);
        Fault { file: self.file.into(), line: Some(line), cause: cause.to_string() }
    }
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

impl Line {
    fn record(
        &self,
        line: usize,
        earlier: &[Record],
        caps: Option<&Caps>,
    ) -> Result<Record, String> {
        let key = Key::new(self.op.0, self.format.0, self.shape.0, self.experts.map(|text| text.0))
            .map_err(|error| error.to_string())?;
        let (tokens, choice) = (self.tokens.0, self.kernel.map(|text| text.0));
        let mut earlier = earlier.iter().map(|record| &record.entry);
        if let Some(other) = earlier.find(|old| old.key == key && old.tokens.overlaps(&tokens)) {
            return Err(format!("tokens {tokens} overlap those of line {}", other.line));
        }
        if let Some((choice, caps)) = choice.zip(caps) {
            plan_choice(&key.at(tokens.first), caps, choice).map_err(|refusal| {
                format!("`{choice}` cannot compute this product here: {refusal}")
            })?;
        }
        let standing = self.run.map(|Text(Runner(standing))| standing);
        Ok(Record { entry: Entry { key, tokens, choice, standing, line }, micros: self.micros })
    }
}
