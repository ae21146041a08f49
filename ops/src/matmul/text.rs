//! The text form of a [`Choice`], which profiles store: `matvec tokens=1 warps=8 ...`.
//!
//! A tensor-core kernel is named after its [`Instruction`], and a parameter after its field.
//! Renaming either breaks users' profiles and settings.

use std::fmt;
use std::str::FromStr;

use ggml_rs_core::text::{BadText, named, words};

use super::Choice;
use super::few::Few;
use super::matvec::{FloatMatVec, MatVec};
use super::skinny::Skinny;
use super::stationary::Stationary;
use super::tensor_core::{Instruction, TensorCore};
use super::thin::Thin;

/// The parameters that may be left out. A new one belongs here, with the value that keeps its kernel
/// as it was, so that stored profiles stay valid.
const DEFAULTS: [(&str, u32); 4] = [("launches", 1), ("resident", 1), ("parts", 1), ("splits", 1)];

/// Binds every field, so that a new one cannot be forgotten.
macro_rules! fields {
    ($value:expr, $type:ident { $($field:ident),* $(; $other:ident)? }) => {{
        let $type { $($field,)* $($other: _)? } = $value;
        vec![$((stringify!($field), $field)),*]
    }};
}

impl Choice {
    /// One choice for each kernel, with parameters that mean nothing.
    fn blanks() -> impl Iterator<Item = Self> {
        let tile = |instruction: Instruction| Self::TensorCore(instruction.tile(0, 0));
        [Self::MatVec(MatVec::default()), Self::FloatMatVec(FloatMatVec::default())]
            .into_iter()
            .chain([Self::Stationary(Stationary::default())])
            .chain([Self::Skinny(Skinny::default()), Self::Few(Few::default())])
            .chain([Self::Thin(Thin::default())])
            .chain(Instruction::ALL.iter().copied().map(tile))
            .chain([Self::Tiled])
    }

    /// The name of its kernel.
    pub fn name(&self) -> String {
        match self {
            Self::MatVec(_) => "matvec".into(),
            Self::FloatMatVec(_) => "matvec_float".into(),
            Self::Stationary(_) => "stationary".into(),
            Self::Skinny(_) => "skinny".into(),
            Self::Few(_) => "few".into(),
            Self::Thin(_) => "thin".into(),
            Self::TensorCore(tile) => format!("{:?}", tile.instruction).to_lowercase(),
            Self::Tiled => "tiled".into(),
        }
    }

    fn fields(&mut self) -> Vec<(&'static str, &mut u32)> {
        match self {
            Self::MatVec(it) => fields!(it, MatVec { tokens, warps, team, stages, resident }),
            Self::FloatMatVec(it) => fields!(it, FloatMatVec { tokens, team }),
            Self::Stationary(it) => fields!(it, Stationary { warps, stages, resident }),
            Self::Skinny(it) => {
                fields!(it, Skinny { tokens, warps, splits, stages, resident, launches })
            }
            Self::Few(it) => fields!(it, Few { tokens, row_warps, parts }),
            Self::Thin(it) => fields!(it, Thin { tokens, row_warps, parts, splits }),
            Self::TensorCore(it) => fields!(it, TensorCore {
                tokens, row_warps, parts, splits, weight_stages, activation_stages; instruction
            }),
            Self::Tiled => Vec::new(),
        }
    }

    /// Its parameters by name, in a fixed order.
    pub fn parameters(mut self) -> Vec<(&'static str, u32)> {
        self.fields().into_iter().map(|(name, value)| (name, *value)).collect()
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        self.parameters().iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

impl FromStr for Choice {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        let mut given: PartialChoice = text.parse()?;
        let names = given.parameter_names();
        let is_open =
            |(name, _): &_| names.contains(name) && given.parameters.iter().all(|it| it.0 != *name);
        let defaults: Vec<_> = DEFAULTS.into_iter().filter(is_open).collect();
        given.parameters.extend(defaults);
        given.complete()
    }
}

/// A kernel, some parameters, or both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartialChoice {
    blank: Option<Choice>,
    parameters: Vec<(&'static str, u32)>,
}

impl PartialChoice {
    /// Whether it names a kernel, and not just parameters.
    pub fn names_kernel(&self) -> bool {
        self.blank.is_some()
    }

    /// `base` with these parameters, unless it is another kernel or lacks one of them.
    pub fn apply(&self, mut base: Choice) -> Option<Choice> {
        if self.blank.is_some_and(|blank| blank.name() != base.name()) {
            return None;
        }
        for &(name, value) in &self.parameters {
            *base.fields().into_iter().find(|field| field.0 == name)?.1 = value;
        }
        Some(base)
    }

    /// The choice, if nothing of it is left open.
    pub fn complete(&self) -> Result<Choice, BadText> {
        let choice = self.blank.and_then(|blank| self.apply(blank));
        let choice = choice.ok_or_else(|| BadText("no kernel is named".into()))?;
        let is_given = |name| self.parameters.iter().any(|given| given.0 == name);
        match choice.parameters().into_iter().find(|&(name, _)| !is_given(name)) {
            Some((name, _)) => Err(BadText(format!("{} also needs `{name}`", choice.name()))),
            None => Ok(choice),
        }
    }

    /// The parameters of its kernel, or of any.
    fn parameter_names(&self) -> Vec<&'static str> {
        let blanks = self.blank.map_or_else(|| Choice::blanks().collect(), |blank| vec![blank]);
        let mut names: Vec<_> =
            blanks.into_iter().flat_map(Choice::parameters).map(|(name, _)| name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    fn add_parameter(&mut self, word: &str) -> Result<(), BadText> {
        let names = self.parameter_names();
        let (name, value) = (word.split_once('=').filter(|_| !names.is_empty()))
            .ok_or_else(|| BadText(format!("`{word}` is not a parameter of the kernel")))?;
        let name = named(name, names.into_iter().map(|name| (name, name)))?;
        // Plans multiply parameters together in 32 bits.
        let value: u16 = value.parse().map_err(|_| {
            BadText(format!("`{name}` is `{value}`, but must be a number up to {}", u16::MAX))
        })?;
        if self.parameters.iter().any(|given| given.0 == name) {
            return Err(BadText(format!("`{name}` is given twice")));
        }
        self.parameters.push((name, value.into()));
        Ok(())
    }
}

impl FromStr for PartialChoice {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        let mut words = words(text).into_iter().peekable();
        let kernels = || Choice::blanks().map(|blank| (blank.name(), blank));
        let blank = match words.next_if(|word| !word.contains('=')) {
            None if words.peek().is_some() => None,
            word => Some(named(&word.unwrap_or_default(), kernels())?),
        };
        let mut partial = Self { blank, parameters: Vec::new() };
        words.try_for_each(|word| partial.add_parameter(&word))?;
        if Choice::blanks().all(|blank| partial.apply(blank).is_none()) {
            return Err(BadText("no kernel has all of these parameters".into()));
        }
        Ok(partial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_has_its_own_name_and_is_read_back() {
        for mut choice in Choice::blanks() {
            choice.fields().into_iter().zip(1..).for_each(|((_, field), value)| *field = value);
            assert_eq!(choice.to_string().parse(), Ok(choice));
        }
    }

    /// Stored profiles hold these words.
    #[test]
    fn the_released_spellings_still_load() {
        for text in [
            "matvec tokens=1 warps=8 team=32 stages=4 resident=1",
            "matvec_float tokens=4 team=64",
            "mma tokens=8 row_warps=1 parts=4 splits=1 weight_stages=2 activation_stages=3",
            "wgmma tokens=128 row_warps=8 parts=1 splits=2 weight_stages=1 activation_stages=6",
            "tiled",
        ] {
            assert_eq!(text.parse::<Choice>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_parameter_with_a_default_may_be_left_out() {
        let short = "matvec tokens=1 warps=8 team=32 stages=4";
        assert_eq!(short.parse::<Choice>().unwrap().to_string(), format!("{short} resident=1"));
    }

    #[test]
    fn case_spaces_and_order_do_not_matter() {
        let clean = "matvec_float tokens=4 team=64".parse::<Choice>().unwrap();
        assert_eq!(" MatVec_Float\tTEAM = 64, tokens= 4\r\n".parse(), Ok(clean));
    }

    #[test]
    fn a_fault_is_named() {
        for (text, fault) in [
            ("", "`` is not one of matvec, matvec_float, "),
            ("mmq", "`mmq` is not one of matvec, matvec_float, "),
            ("matvec_float warps=1", "`warps` is not one of team, tokens"),
            ("matvec_float tokens=1", "matvec_float also needs `team`"),
            ("matvec_float team", "`team` is not a parameter"),
            ("matvec team=-1", "`team` is `-1`, but must be a number"),
            ("matvec team=4 team=8", "`team` is given twice"),
            ("tiled tokens=4", "`tokens=4` is not a parameter"),
            ("team=4", "no kernel is named"),
            ("team=4 splits=2", "no kernel has all"),
        ] {
            let message = text.parse::<Choice>().unwrap_err().to_string();
            assert!(message.starts_with(fault), "{text}: {message}");
        }
    }
}
