//! The variable that overrides the policy.

use std::env;

use anyhow::{Context, Result};
use ggml_rs_dispatch::Rules;

/// Its name.
pub const VARIABLE: &str = "GGML_RS_FORCE";

/// Its rules, of which there are none if it is unset or blank.
///
/// # Errors
/// If one is malformed.
pub fn from_env() -> Result<Rules> {
    env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().parse().context(VARIABLE)
}
