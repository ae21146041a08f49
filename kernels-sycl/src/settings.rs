//! The environment variables that steer the SYCL plugin.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use ggml_rs_core::text::expand_home;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    /// Whether to offer the CPU instead of the GPUs.
    pub(crate) wants_cpu: bool,
    /// The size of sub-groups, if it is not left to us.
    pub(crate) sub_group: Option<u32>,
    /// The folder of the runtime, if it is not left to the loader.
    pub(crate) runtime: Option<PathBuf>,
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self, String> {
        Self::read(|name| env::var_os(name))
    }

    fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self, String> {
        let value = |name| variable(name).filter(|it| !it.to_string_lossy().trim().is_empty());
        let either = |name, words: [&str; 2]| {
            let Some(value) = value(name) else { return Ok(None) };
            let word = value.to_string_lossy().trim().to_lowercase();
            let [first, second] = words;
            match words.iter().position(|&known| known == word) {
                None => Err(format!("{name} is {value:?}, but must be {first} or {second}")),
                index => Ok(index),
            }
        };
        Ok(Self {
            wants_cpu: either("GGML_RS_SYCL_DEVICE", ["gpu", "cpu"])? == Some(1),
            sub_group: either("GGML_RS_SYCL_SUB_GROUP", ["16", "32"])?.map(|index| 16 << index),
            runtime: value("GGML_RS_SYCL_RUNTIME").map(|path| expand_home(path.into())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<Settings, String> {
        Settings::read(|asked| (asked == format!("GGML_RS_SYCL_{name}")).then(|| value.into()))
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert!(read("DEVICE", " CPU\r\n").unwrap().wants_cpu);
        assert_eq!(read("DEVICE", "Gpu"), Ok(Settings::default()));
        assert_eq!(read("SUB_GROUP", "32 ").unwrap().sub_group, Some(32));
        assert_eq!(read("RUNTIME", " "), Ok(Settings::default()));
    }

    #[test]
    fn a_bad_value_is_named_with_the_good_ones() {
        let message = "GGML_RS_SYCL_SUB_GROUP is \"8\", but must be 16 or 32";
        assert_eq!(read("SUB_GROUP", "8"), Err(message.into()));
    }
}
