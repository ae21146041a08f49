//! The environment variables that steer the plugin.

use std::env;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whether nodes may go to the stock backend.
    pub delegate: bool,
    /// Whether repeated graphs are recorded and replayed.
    pub replay: bool,
}

impl Settings {
    /// Reads the settings. A bad value is an error: guessing could pass stock's results off as ours.
    pub fn from_env() -> Result<Self, String> {
        let read = |name, on, off| {
            switch(name, &env::var_os(name).unwrap_or_default().to_string_lossy(), on, off)
        };
        Ok(Self {
            delegate: read("GGML_RS_DELEGATE", "auto", "never")?,
            replay: read("GGML_RS_REPLAY", "on", "off")?,
        })
    }
}

/// A setting with two values, which is on unless it says otherwise.
fn switch(name: &str, value: &str, on: &str, off: &str) -> Result<bool, String> {
    match value.trim().to_lowercase() {
        word if word.is_empty() || word == on => Ok(true),
        word if word == off => Ok(false),
        _ => Err(format!("{name} is \"{value}\", but must be {on} or {off}")),
    }
}

#[cfg(test)]
mod tests {
    use super::switch;

    #[test]
    fn values_are_read_as_people_type_them() {
        let read = |value| switch("X", value, "auto", "never");
        assert_eq!(read(""), Ok(true));
        assert_eq!(read("AUTO"), Ok(true));
        assert_eq!(read(" Never\n"), Ok(false));
        assert_eq!(read("no"), Err("X is \"no\", but must be auto or never".into()));
    }
}
