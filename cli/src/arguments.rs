//! Arguments as people type them, with the habits that they bring from llama.cpp.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use ggml_rs_core::text::{BadText, expand_home, items, size};
use ggml_rs_dispatch::Tokens;

/// llama.cpp's short options of several letters, which clap would read as several options.
const SHORT_OPTIONS: [(&str, &str); 6] = [
    ("-hf", "--hf-repo"),
    ("-hfr", "--hf-repo"),
    ("-hff", "--hf-file"),
    ("-ngl", "--n-gpu-layers"),
    ("-ncmoe", "--n-cpu-moe"),
    ("-dev", "--device"),
];
/// The largest batch that is tuned or explained for a model.
const MAX_TOKENS: usize = 1 << 16;
const MAX_CONTEXT: usize = 1 << 20;

/// The command line with those spelt out. That of `run` is mostly another program's.
pub fn spell_out(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<_> = words.collect();
    if words.get(1).is_some_and(|command| command != "run") {
        for word in words.iter_mut().take_while(|word| *word != "--") {
            if let Some((_, long)) = SHORT_OPTIONS.iter().find(|(short, _)| word == short) {
                *word = long.into();
            }
        }
    }
    words
}

/// A shell leaves the `~` of `--model=~/m.gguf` as it is.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(expand_home)
}

/// The value of `--host`, which may be one of the host's programs or libraries too.
pub fn host() -> impl TypedValueParser<Value = PathBuf> {
    path().map(|path| {
        let file = path.canonicalize().ok().filter(|file| file.is_file());
        file.and_then(|file| Some(file.parent()?.into())).unwrap_or(path)
    })
}

/// A number of tokens for a whole model, which may be 0.
pub fn count(text: &str) -> Result<usize, BadText> {
    match if text.trim() == "0" { 0 } else { size(text)? } {
        count @ ..=MAX_CONTEXT => Ok(count),
        _ => Err(BadText(format!("the limit is {MAX_CONTEXT} tokens"))),
    }
}

/// The value of `--tokens`: numbers and ranges, such as `1,4-16,512`.
#[derive(Clone)]
pub struct TokenList(Vec<Tokens>);

impl TokenList {
    pub fn parse(text: &str) -> Result<Self> {
        let mut wanted =
            items(text).into_iter().map(str::parse).collect::<Result<Vec<Tokens>, _>>()?;
        let is_bounded = wanted.iter().all(|range| range.last <= MAX_TOKENS);
        ensure!(is_bounded, "the range must end, at {MAX_TOKENS} at the latest");
        wanted.sort();
        wanted.dedup_by(|later, earlier| {
            let overlaps = later.overlaps(earlier);
            if overlaps {
                earlier.last = earlier.last.max(later.last);
            }
            overlaps
        });
        Ok(Self(wanted))
    }

    /// In rising order, and cut at the powers of two, so that none spans a doubling.
    pub fn ranges(&self) -> impl Iterator<Item = Tokens> {
        self.0.iter().flat_map(|&wanted| {
            let from = move |first: usize| {
                let last = first.next_power_of_two().min(wanted.last);
                (first <= last).then_some(Tokens { first, last })
            };
            std::iter::successors(from(wanted.first), move |range| from(range.last + 1))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_range_spans_a_doubling_or_comes_twice() {
        let cut = |text| {
            Vec::from_iter(TokenList::parse(text).unwrap().ranges().map(|it| it.to_string()))
        };
        assert_eq!(cut("1-20"), ["1", "2", "3-4", "5-8", "9-16", "17-20"]);
        assert_eq!(cut("500-1024"), ["500-512", "513-1024"]);
        assert_eq!(cut("512, 1,4,3 - 6,512"), ["1", "3-4", "5-6", "512"]);
        assert!(TokenList::parse("1-4,096").is_err());
    }

    #[test]
    fn only_our_own_short_options_are_spelt_out() {
        let spelt = |line: &str| spell_out(line.split(' ').map(Into::into)).join(" ".as_ref());
        assert_eq!(spelt("x bench -hf a/b -ngl 9"), "x bench --hf-repo a/b --n-gpu-layers 9");
        assert_eq!(spelt("x run llama-cli -hf a/b"), "x run llama-cli -hf a/b");
    }
}
