//! The one way to override the policy.
//!
//! ```text
//! rules  = rule { ";" rule }
//! rule   = [ { op | format | KxN | tokens } ":" ] action
//! action = "ours" | "stock" | [ kernel ] { parameter "=" number }
//! ```

use std::str::FromStr;

use ggml_rs_core::Format;
use ggml_rs_core::text::{BadText, words};
use ggml_rs_ops::matmul::PartialChoice;

use crate::{Key, MatmulOp, Matrix, Tokens};

/// Rules, of which the first that applies to a matmul decides it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub(crate) list: Vec<Rule>,
    pub(crate) are_strict: bool,
}

impl Rules {
    /// The same for a trial of one kernel: where it cannot run, no other may be timed in its place.
    pub fn strict(self) -> Self {
        Self { are_strict: true, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    /// As it was written.
    pub text: String,
    pub scope: Scope,
    pub action: Action,
}

/// The matmuls that a rule is for. An empty list admits any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    ops: Vec<MatmulOp>,
    formats: Vec<Format>,
    matrices: Vec<Matrix>,
    tokens: Vec<Tokens>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Ours,
    Stock,
    Choose(PartialChoice),
}

impl Scope {
    pub fn contains(&self, key: &Key, tokens: usize) -> bool {
        fn admits<T>(list: &[T], test: impl Fn(&T) -> bool) -> bool {
            list.is_empty() || list.iter().any(test)
        }
        admits(&self.ops, |&op| op == key.op())
            && admits(&self.formats, |&format| format == key.format)
            && admits(&self.matrices, |&matrix| matrix == key.matrix)
            && admits(&self.tokens, |range| range.contains(tokens))
    }

    fn add(&mut self, word: &str) -> Result<(), BadText> {
        if !word.starts_with(|c: char| c.is_ascii_digit()) {
            match (word.parse(), word.parse()) {
                (Ok(op), _) => self.ops.push(op),
                (_, Ok(format)) => self.formats.push(format),
                (Err(op), Err(format)) => return Err(BadText(format!("{op}, and {format}"))),
            }
        } else if word.contains('x') {
            self.matrices.push(word.parse()?);
        } else {
            self.tokens.push(word.parse()?);
        }
        Ok(())
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, BadText> {
        let (selectors, action) = text.rsplit_once(':').unwrap_or(("", text));
        let mut scope = Scope::default();
        // A case's name, with its colons, is a scope too.
        selectors.split(':').flat_map(words).try_for_each(|word| scope.add(&word))?;
        let action = match action.trim().to_lowercase().as_str() {
            "ours" => Action::Ours,
            "stock" => Action::Stock,
            choice => Action::Choose(choice.parse()?),
        };
        Ok(Self { text: text.into(), scope, action })
    }
}

impl FromStr for Rules {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        let rule = |text| Rule::parse(text).map_err(|bad| BadText(format!("in `{text}`: {bad}")));
        let texts = text.split([';', '\n']).map(str::trim).filter(|text| !text.is_empty());
        Ok(Self { list: texts.map(rule).collect::<Result<_, _>>()?, are_strict: false })
    }
}
