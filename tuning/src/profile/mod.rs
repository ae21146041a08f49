//! The profile of one card. Its file format is a promise: docs/tuning.md describes it.

mod read;
mod write;

use std::fmt;
use std::str::FromStr;

use ggml_rs_core::text::{BadText, named};
use ggml_rs_core::{Architecture, Caps, Standing};
use ggml_rs_dispatch::{Entry, Table, Tokens, TunedModel, Weights};
use serde::{Deserialize, Serialize};

use crate::Text;

pub use self::read::Expected;

/// The formats that this release reads and writes. A later one must still read them. The second
/// adds `models`, and a profile that has none is written in the first.
const VERSIONS: [i64; 2] = [1, 2];

/// What measurements are tied to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The card's product name.
    pub device: String,
    /// The code that runs on it.
    pub architecture: Text<Architecture>,
    /// Its multiprocessors, which tell apart cards that are sold under one name.
    pub processors: u32,
    /// The driver's version.
    pub driver: String,
    /// A hash of the compiled kernels.
    pub kernels: String,
}

impl Identity {
    /// Whether `other` is the same card, whatever its driver and kernels.
    pub fn is_same_card(&self, other: &Self) -> bool {
        self.device.trim().eq_ignore_ascii_case(other.device.trim())
            && (self.architecture, self.processors) == (other.architecture, other.processors)
    }

    /// What has changed between this and `now` that could change timings.
    pub fn change(&self, now: &Self) -> Option<&'static str> {
        let differ = |a: &str, b: &str| !a.trim().eq_ignore_ascii_case(b.trim());
        let driver = differ(&self.driver, &now.driver).then_some("another driver");
        driver.or(differ(&self.kernels, &now.kernels).then_some("another build of the kernels"))
    }
}

/// Measurements on one card.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// The card.
    pub identity: Identity,
    /// No two are for the same matmul and number of tokens.
    pub records: Vec<Record>,
    /// No two have the same weights.
    pub models: Vec<TunedModel>,
    /// The entries whose kernels this build lacks or cannot run here. They keep who runs them.
    pub lost_kernels: Vec<Fault>,
}

/// An entry, with the timings behind it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    /// What the plugin obeys.
    pub entry: Entry,
    /// For people only.
    pub micros: Option<Micros>,
}

impl Record {
    /// Its parts below and above `taken`.
    fn without(self, taken: Tokens) -> impl Iterator<Item = Self> {
        let (Tokens { first, last }, mut below, mut above) = (self.entry.tokens, self, self);
        below.entry.tokens.last = last.min(taken.first - 1);
        above.entry.tokens.first = first.max(taken.last + 1);
        [below, above].into_iter().filter(|part| part.entry.tokens.first <= part.entry.tokens.last)
    }
}

/// Microseconds for one matmul.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Micros {
    /// The tokens that it had.
    pub at: usize,
    /// With the default kernel, if that was right.
    pub default: Option<f64>,
    /// With the entry's kernel.
    pub ours: f64,
    /// With the stock backend.
    pub stock: Option<f64>,
}

/// A [`Standing`] as files and reports spell it: `ours` or `stock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runner(pub Standing);

impl fmt::Display for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.0 == Standing::Preferred { "ours" } else { "stock" })
    }
}

impl FromStr for Runner {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        named(text, [Standing::Preferred, Standing::Fallback].map(Self).map(|r| (r.to_string(), r)))
    }
}

/// Why a profile cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The file.
    pub file: String,
    /// The line, unless the file could not be read.
    pub line: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.cause)
    }
}

impl std::error::Error for Fault {}

/// Reads a profile without holding it to any card.
impl FromStr for Profile {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        Self::read_any("the profile", text.as_bytes())
    }
}

impl Profile {
    /// One with no records.
    pub fn new(identity: Identity) -> Self {
        Self { identity, records: Vec::new(), models: Vec::new(), lost_kernels: Vec::new() }
    }

    /// Reads the contents of `file`.
    ///
    /// # Errors
    /// If they are malformed, or are not as `expected`.
    pub fn read(file: &str, bytes: &[u8], expected: Expected, caps: &Caps) -> Result<Self, Fault> {
        read::Source { file, bytes }.profile(Some((expected, caps)))
    }

    pub(crate) fn read_any(file: &str, bytes: &[u8]) -> Result<Self, Fault> {
        read::Source { file, bytes }.profile(None)
    }

    /// The parts of `record` for whose tokens this profile has no entry.
    pub fn gaps(&self, record: Record) -> Vec<Record> {
        let own = self.records.iter().filter(|own| own.entry.key == record.entry.key);
        own.fold(vec![record], |parts, own| {
            parts.into_iter().flat_map(|part| part.without(own.entry.tokens)).collect()
        })
    }

    /// Adds a record, which takes its range of tokens away from earlier ones. If it was not timed
    /// against stock, their verdicts stand.
    pub fn insert(&mut self, new: Record) {
        let (key, taken) = (new.entry.key, new.entry.tokens);
        let overlaps = |old: &mut Record| old.entry.key == key && old.entry.tokens.overlaps(&taken);
        let replaced: Vec<_> = self.records.extract_if(.., overlaps).collect();
        self.records.extend(replaced.iter().flat_map(|old| old.without(taken)));
        self.records.push(new);
        self.records.sort_by_key(|record| (record.entry.key, record.entry.tokens));
        for old in replaced.iter().map(|old| old.entry).filter(|old| old.standing.is_some()) {
            if new.entry.standing.is_none() {
                let (first, last) =
                    (old.tokens.first.max(taken.first), old.tokens.last.min(taken.last));
                let entry =
                    Entry { tokens: Tokens { first, last }, standing: old.standing, ..new.entry };
                self.insert(Record { entry, ..new });
            }
        }
    }

    /// What was measured for the model that has just these weights.
    pub fn model(&self, weights: &Weights) -> Option<&TunedModel> {
        self.models.iter().find(|model| model.weights == *weights)
    }

    /// Adds a model, in place of any with the same weights.
    pub fn insert_model(&mut self, new: TunedModel) {
        self.models.retain(|old| old.weights != new.weights);
        self.models.push(new);
    }

    pub(crate) fn table(&self, origin: String) -> Table {
        Table::new(origin, self.records.iter().map(|record| record.entry))
    }
}
