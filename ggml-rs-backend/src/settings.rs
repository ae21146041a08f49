//! The environment variables that steer the plugin.

use std::env;

use ggml_rs_core::text::yes_or_no;
use ggml_rs_dispatch::Rules;
use ggml_rs_kernels_common::Vendor;
use ggml_rs_tuning::force;
use ggml_rs_tuning::store::Location;

use crate::stock::StockSettings;

const PREFIX: &str = "GGML_RS_";
/// What follows the prefix in the names of the settings that every plugin has.
const SETTINGS: [&str; 5] = ["DELEGATE", "FORCE", "LOG", "PROFILE", "REPLAY"];
/// The same for the settings of one vendor's plugin.
const VENDORS: [&str; 4] = ["ARCH", "SYCL_DEVICE", "SYCL_RUNTIME", "SYCL_SUB_GROUP"];
/// The same for those of the tool and the build.
const TOOLS: [&str; 9] = [
    "RUN",
    "CACHE",
    "CLANG",
    "ICPX",
    "NVCC",
    "CUDA_ARCHS",
    "CUDA_COMPILE_FOR",
    "HIP_ARCHS",
    "SYCL_ARCHS",
];
/// How the variables of the tests go on.
const TESTS: [&str; 2] = ["SIMULATOR_", "TEST_"];

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Whether nodes may go to the stock backend.
    pub delegate: bool,
    /// Whether repeated graphs are recorded and replayed.
    pub replay: bool,
    /// Where profiles are.
    pub profiles: Location,
    /// The overrides of the policy.
    pub rules: Rules,
    /// What the user has asked of the stock backend.
    pub stock: StockSettings,
}

impl Settings {
    /// Reads the settings. A bad value is an error: guessing could pass stock's results off as ours.
    pub fn from_env(vendor: Vendor) -> Result<Self, String> {
        for (name, _) in env::vars_os().filter(|(name, _)| is_unknown(&name.to_string_lossy())) {
            let known = SETTINGS.iter().chain(&VENDORS).map(|it| format!("{PREFIX}{it}"));
            let known = Vec::from_iter(known).join(", ");
            tracing::warn!("ignoring {}, which is not one of {known}", name.display());
        }
        let read = |name, on, off| {
            switch(name, &env::var_os(name).unwrap_or_default().to_string_lossy(), on, off)
        };
        let stock = StockSettings::from_env(vendor.name == "RS-SYCL");
        Ok(Self {
            delegate: read("GGML_RS_DELEGATE", "auto", "never")?,
            replay: read("GGML_RS_REPLAY", "on", "off")? && stock.records,
            profiles: Location::from_env(),
            rules: force::from_env().map_err(|error| format!("{error:#}"))?,
            stock,
        })
    }
}

/// Whether `name` was meant for us but means nothing.
fn is_unknown(name: &str) -> bool {
    let is_known = |rest: &str| {
        [&SETTINGS[..], &VENDORS, &TOOLS].concat().contains(&rest)
            || TESTS.iter().any(|start| rest.starts_with(start))
    };
    name.to_uppercase().starts_with(PREFIX) && !name.strip_prefix(PREFIX).is_some_and(is_known)
}

/// A setting with two values, which is on unless it says otherwise.
fn switch(name: &str, value: &str, on: &str, off: &str) -> Result<bool, String> {
    match value.trim().to_lowercase() {
        word if word.is_empty() || word == on => Ok(true),
        word if word == off => Ok(false),
        word => yes_or_no(&word)
            .ok_or_else(|| format!("{name} is {value:?}, but must be {on} or {off}")),
    }
}

#[cfg(test)]
mod tests {
    use super::{is_unknown, switch};

    #[test]
    fn a_misspelt_name_is_noticed() {
        assert!(is_unknown("GGML_RS_FORCED") && is_unknown("ggml_rs_force"));
        assert!(is_unknown("GGML_RS_SYCL_SUBGROUP") && !is_unknown("GGML_RS_SYCL_SUB_GROUP"));
        assert!(
            !is_unknown("GGML_RS_FORCE") && !is_unknown("GGML_RS_TEST_HOST") && !is_unknown("HOME")
        );
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let read = |value| switch("X", value, "auto", "never");
        assert_eq!(read(""), Ok(true));
        assert_eq!(read("AUTO"), Ok(true));
        assert_eq!(read(" Never\n"), Ok(false));
        assert_eq!(["0", "OFF", "false", "no"].map(read), [const { Ok(false) }; 4]);
        assert_eq!(["1", "on", "True", "yes"].map(read), [const { Ok(true) }; 4]);
        assert_eq!(read("nope"), Err("X is \"nope\", but must be auto or never".into()));
    }
}
