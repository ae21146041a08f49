//! How the program that has loaded us was started.

use std::env;
use std::path::Path;
use std::sync::LazyLock;

use ggml_rs_tuning::query::RUN;

/// The arguments, and the values of the variables that llama.cpp takes for arguments.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let is_option = |name: &std::ffi::OsStr| name.to_string_lossy().starts_with("LLAMA_ARG_");
    let values = env::vars_os().filter(|(name, _)| is_option(name)).map(|(_, value)| value);
    env::args_os().skip(1).chain(values).map(|word| word.to_string_lossy().into_owned()).collect()
});

pub(crate) fn is_under_run() -> bool {
    env::var_os(RUN).is_some()
}

pub(crate) fn program() -> String {
    let path = env::args_os().next().unwrap_or_default();
    Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether `text` is part of any word.
pub(crate) fn mentions(text: &str) -> bool {
    WORDS.iter().any(|word| word.contains(text))
}

/// Whether `name` is a word, or an item of a list in one.
pub(crate) fn names(name: &str) -> bool {
    WORDS.iter().any(|word| word.split([',', '/', '=']).any(|item| item.trim() == name))
}
