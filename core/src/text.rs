//! Reading the words of settings and profiles as people type them, and showing others' text safely.

use std::borrow::Cow;
use std::env;
use std::path::{Path, PathBuf};

const YES: [&str; 4] = ["on", "1", "true", "yes"];
const NO: [&str; 5] = ["off", "0", "false", "no", "none"];
/// What a shell would have replaced, had the path not been in quotes or in a service's file.
const HOMES: [&str; 3] = ["~", "$HOME", "${HOME}"];

/// Text that does not mean what it should. The message names the word and what was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadText(pub String);

/// The one of `items` that is called `word`.
///
/// # Errors
/// A list of the names, if none is.
pub fn named<T, Name: AsRef<str>>(
    word: &str,
    items: impl IntoIterator<Item = (Name, T)>,
) -> Result<T, BadText> {
    let (word, mut names) = (word.trim(), Vec::new());
    for (name, item) in items {
        if name.as_ref().eq_ignore_ascii_case(word) {
            return Ok(item);
        }
        names.push(name.as_ref().to_owned());
    }
    Err(BadText(format!("`{word}` is not one of {}", names.join(", "))))
}

/// Whether `word` says yes or no, if it is one of the usual words for that.
pub fn yes_or_no(word: &str) -> Option<bool> {
    let is_in = |words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(word.trim()));
    is_in(&YES).then_some(true).or(is_in(&NO).then_some(false))
}

/// A count that kernels can hold.
///
/// # Errors
/// If `word` is anything else.
pub fn size(word: &str) -> Result<usize, BadText> {
    match word.trim().parse::<i32>() {
        Ok(size @ 1..) => Ok(size as usize),
        _ if word.contains(',') => Err(BadText(format!(
            "`{}` may be one number or several; write {} for one, or put a space after the comma",
            word.trim(),
            word.trim().replace(',', "")
        ))),
        _ => Err(BadText(format!("`{}` is not a size from 1 to {}", word.trim(), i32::MAX))),
    }
}

/// Two sizes with `separator` between them, as in `example`.
pub fn pair(text: &str, separator: char, example: &str) -> Result<(usize, usize), BadText> {
    let text = text.trim().to_lowercase();
    let (first, second) =
        text.split_once(separator).ok_or_else(|| BadText(format!("`{text}` is not {example}")))?;
    Ok((size(first)?, size(second)?))
}

/// The items between the commas of `text`. A comma that could be a separator of thousands, as in
/// `2,048` and `16,384` but not `1,512`, stays in its item, for [`size`] to refuse.
pub fn items(text: &str) -> Vec<&str> {
    let (mut items, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices(',') {
        if !are_thousands(&text[..at], &text[at + 1..]) {
            items.push(&text[start..at]);
            start = at + 1;
        }
    }
    items.push(&text[start..]);
    items
}

fn are_thousands(before: &str, after: &str) -> bool {
    let is_other = |c: char| !c.is_ascii_digit();
    let high = before.rsplit(is_other).next().unwrap_or_default();
    let low = after.split(is_other).next().unwrap_or_default();
    let is_round = || format!("{high}{low}").parse().is_ok_and(u32::is_power_of_two);
    // The 0 of `q4_0` is no number.
    let is_number = (1..=3).contains(&high.len()) && !high.starts_with('0');
    is_number && low.len() == 3 && (low.starts_with('0') || is_round())
}

/// The words of `text`. Spaces around `=` and `-` do not end one.
pub fn words(text: &str) -> Vec<String> {
    let close_up =
        |text: &str, sign| text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
    let text = close_up(&close_up(text, "="), "-");
    items(&text).into_iter().flat_map(str::split_whitespace).map(str::to_lowercase).collect()
}

/// `path` with the home folder in place of a leading `~` or `$HOME`.
pub fn expand_home(path: PathBuf) -> PathBuf {
    let rest = HOMES.iter().find_map(|home| path.strip_prefix(home).ok());
    rest.zip(env::home_dir()).map(|(rest, home)| home.join(rest)).unwrap_or(path)
}

/// `text` with its control characters spelt out, so that it cannot steer a terminal. Lines and tabs
/// stay.
pub fn printable(text: &str) -> String {
    let show = |c: char| match c {
        '\n' | '\t' => c.to_string(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(show).collect()
}

/// `word` as one word of a command that the user is to paste into a shell.
pub fn quoted(word: impl AsRef<Path>) -> String {
    // Only a nul cannot be quoted, and that has been spelt out.
    let word = printable(&word.as_ref().to_string_lossy());
    shlex::try_quote(&word).map(Cow::into_owned).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_separator_of_thousands_never_passes_for_two_numbers() {
        for list in ["1,512", "128,256", "8, 192", "q4_0,256", "4096x256,128x64"] {
            assert_eq!(items(list).len(), 2, "{list}");
        }
        for number in ["2,048", "1,000", "8,192", "16,384", "131,072"] {
            assert_eq!(items(&format!("1,{number}")).last(), Some(&number));
            let message = size(number).unwrap_err().0;
            assert!(message.contains(&format!("write {} for one", number.replace(',', ""))));
        }
        assert_eq!(words("Q8_0, 4 - 16,2,048"), ["q8_0", "4-16", "2,048"]);
    }

    #[test]
    fn only_a_leading_home_is_expanded() {
        let home = env::home_dir().unwrap();
        for typed in ["~/a/b", "$HOME/a/b", "${HOME}/a/b"] {
            assert_eq!(expand_home(typed.into()), home.join("a/b"));
        }
        for kept in ["a/~/b", "~a/b", "/$HOME"] {
            assert_eq!(expand_home(kept.into()), Path::new(kept));
        }
    }

    #[test]
    fn names_stay_text() {
        assert_eq!(printable("é\u{1b}[2J\r\u{9b}\n"), "é\\u{1b}[2J\\r\\u{9b}\n");
        assert_eq!(quoted("/opt/llama.cpp"), "/opt/llama.cpp");
        assert_eq!(shlex::split(&quoted("it's $(here); a")).unwrap(), ["it's $(here); a"]);
    }
}
