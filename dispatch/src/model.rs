//! What was measured for a whole model, and how its graphs are recognised.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ggml_rs_core::Format;
use ggml_rs_core::text::{BadText, words};

use crate::{Key, Matrix, Rules, Tokens};

/// The kinds of matrix that a model multiplies by. A backend sees no more of a model than its
/// graphs, and so knows it by these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Weights(BTreeSet<(Format, Matrix)>);

/// The rules under which a model ran fastest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TunedModel {
    /// What llama.cpp calls it, for people.
    pub name: Option<String>,
    /// What it is known by.
    pub weights: Weights,
    /// Whether it ran faster on a backend that we cannot delegate to.
    pub is_left_to_stock: bool,
    /// By the tokens of a step. The first range that holds them counts.
    pub steps: Vec<(Tokens, Rules)>,
}

impl TunedModel {
    /// The one among `models` that a graph with these `weights` is most like. It must have over half
    /// of them, as a graph may be only a part of its model's.
    pub fn recognise<'a>(models: &'a [Self], weights: &Weights) -> Option<&'a Self> {
        let shared = |model: &Self| model.weights.0.intersection(&weights.0).count();
        let alike = models.iter().filter(|model| 2 * shared(model) > weights.0.len());
        alike.max_by_key(|model| (shared(model), Reverse(model.weights.0.len())))
    }

    /// Those for a step of so many tokens.
    pub fn rules(&self, tokens: usize) -> Option<&Rules> {
        self.steps.iter().find(|step| step.0.contains(tokens)).map(|step| &step.1)
    }
}

impl FromIterator<Key> for Weights {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        Self(keys.into_iter().map(|key| (key.format, key.matrix)).collect())
    }
}

impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.0.iter().map(|(format, matrix)| format!("{format}:{matrix}"));
        f.write_str(&Vec::from_iter(words).join(" "))
    }
}

impl FromStr for Weights {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        let kind = |word: String| {
            let unlike = || BadText(format!("`{word}` is not like q4_K:4096x1024"));
            let (format, matrix) = word.split_once(':').ok_or_else(unlike)?;
            Ok((format.parse().map_err(|error| BadText(format!("{error}")))?, matrix.parse()?))
        };
        words(text).into_iter().map(kind).collect::<Result<_, _>>().map(Self)
    }
}
