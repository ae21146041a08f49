//! Reading the words of settings and profiles, in any letter case.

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

/// A count that kernels can hold.
///
/// # Errors
/// If `word` is anything else.
pub fn size(word: &str) -> Result<usize, BadText> {
    match word.trim().parse::<i32>() {
        Ok(size @ 1..) => Ok(size as usize),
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

/// The words of `text`. Spaces around `=` and `-` do not end one.
pub fn words(text: &str) -> Vec<String> {
    let close_up =
        |text: &str, sign| text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
    let text = close_up(&close_up(text, "="), "-");
    text.split(',').flat_map(str::split_whitespace).map(str::to_lowercase).collect()
}
