//! The one way to override the policy.
//!
//! ```text
//! rules  = rule { ";" rule }
//! rule   = [ { op | format | KxN | tokens } ":" ] action | { family | "all" } ":" action
//! action = "ours" | "default" | "stock" | [ kernel ] { parameter "=" number }
//! ```

use std::fmt;
use std::str::FromStr;

use ggml_rs_core::Format;
use ggml_rs_core::text::{BadText, words};
use ggml_rs_ops::matmul::PartialChoice;
use ggml_rs_ops::{families, family_names};

use crate::{Key, MatmulOp, Matrix, Tokens};

const MATMUL: &str = "matmul";

/// Rules, of which the first that applies to an op decides it.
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

/// The families that a rule is for, or else the matmuls, of which an empty list admits any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    families: Vec<&'static str>,
    ops: Vec<MatmulOp>,
    formats: Vec<Format>,
    matrices: Vec<Matrix>,
    tokens: Vec<Tokens>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Ours,
    /// Ours, on the built-in kernel whatever a profile says.
    Default,
    Stock,
    Choose(PartialChoice),
    /// For other families than matmul, whose kernels have no parameters to set.
    Launch(String),
}

impl Scope {
    pub fn contains(&self, key: &Key, tokens: usize) -> bool {
        fn admits<T>(list: &[T], test: impl Fn(&T) -> bool) -> bool {
            list.is_empty() || list.iter().any(test)
        }
        admits(&self.families, |&family| family == MATMUL)
            && admits(&self.ops, |&op| op == key.op())
            && admits(&self.formats, |&format| format == key.format)
            && admits(&self.matrices, |&matrix| matrix == key.matrix)
            && admits(&self.tokens, |range| range.contains(tokens))
    }

    pub fn names(&self, family: &str) -> bool {
        self.families.contains(&family)
    }

    fn add(&mut self, word: &str) -> Result<(), BadText> {
        if word == "all" {
            // Those of fusions too, which cannot be named one by one.
            self.families.extend(families().map(|family| family.name));
        } else if let Some(family) = family_names().find(|&name| word == name) {
            self.families.push(family);
        } else if !word.starts_with(|c: char| c.is_ascii_digit()) {
            match (word.parse(), word.parse()) {
                (Ok(op), _) => self.ops.push(op),
                (_, Ok(format)) => self.formats.push(format),
                (Err(op), Err(format)) => {
                    let families = Vec::from_iter(family_names()).join(", ");
                    let or = format!("a family is one of {families}, or all");
                    return Err(BadText(format!("{op}, and {format}; {or}")));
                }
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
        let is_of_families =
            scope == Scope { families: scope.families.clone(), ..Scope::default() };
        if !scope.families.is_empty() && !is_of_families {
            return Err(BadText("a family takes no op, format, shape or tokens beside it".into()));
        }
        let is_of_matmuls = scope.families.is_empty() || scope.names(MATMUL);
        let action = match action.trim().to_lowercase().as_str() {
            "ours" => Action::Ours,
            "default" => Action::Default,
            "stock" => Action::Stock,
            choice if is_of_matmuls => Action::Choose(choice.parse()?),
            function => Action::Launch(function.into()),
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

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.list.iter().map(|rule| &*rule.text)).join("; "))
    }
}
