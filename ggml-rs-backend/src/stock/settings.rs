//! The stock backends' variables, which people who set them expect any backend to obey.
//!
//! The others that ggml reads choose among its own kernels, and so reach only delegated nodes.

use std::env;

use ggml_rs_core::OFFLOAD_TOKENS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StockSettings {
    /// Whether tensors lie in managed memory, which may be more than the card has.
    pub is_unified: bool,
    /// Whether host buffers are page-locked.
    pub pins: bool,
    /// Whether work may be recorded into graphs.
    pub records: bool,
    /// Whether nodes may be fused.
    pub fuses: bool,
    /// The fewest tokens for which weights in host memory are uploaded.
    pub offload_tokens: u64,
}

impl Default for StockSettings {
    fn default() -> Self {
        Self::read(false, |_| None)
    }
}

impl StockSettings {
    /// `is_sycl` picks the variables of ggml's SYCL backend. Its ROCm backend has CUDA's.
    pub fn from_env(is_sycl: bool) -> Self {
        Self::read(is_sycl, |name| Some(env::var_os(name)?.to_string_lossy().trim().to_owned()))
    }

    fn read(is_sycl: bool, variable: impl Fn(&str) -> Option<String>) -> Self {
        let prefix = if is_sycl { "GGML_SYCL_" } else { "GGML_CUDA_" };
        let own = |name| variable(&format!("{prefix}{name}"));
        // Older hosts take any value for yes, and newer ones any number but 0.
        let is_on = |name| own(name).is_some_and(|value| !matches!(&*value, "" | "0"));
        let offload_tokens = variable("GGML_OP_OFFLOAD_MIN_BATCH").and_then(|it| it.parse().ok());
        Self {
            is_unified: !is_sycl && is_on("ENABLE_UNIFIED_MEMORY"),
            pins: !is_on("NO_PINNED"),
            // A pool that is being debugged waits for its stream.
            records: own("DISABLE_GRAPHS").is_none()
                && !is_on("DISABLE_GRAPH")
                && !is_on("POOL_DEBUG"),
            fuses: !is_on("DISABLE_FUSION"),
            offload_tokens: offload_tokens.unwrap_or(OFFLOAD_TOKENS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StockSettings;

    fn with(is_sycl: bool, name: &str, value: &str) -> StockSettings {
        StockSettings::read(is_sycl, |asked| (asked == name).then(|| value.to_owned()))
    }

    #[test]
    fn each_variable_is_read_as_its_backend_reads_it() {
        let usual = StockSettings::default();
        assert!(usual.pins && usual.records && usual.fuses && !usual.is_unified);
        assert!(with(false, "GGML_CUDA_ENABLE_UNIFIED_MEMORY", "1").is_unified);
        assert_eq!(with(false, "GGML_CUDA_ENABLE_UNIFIED_MEMORY", "0"), usual);
        assert!(!with(false, "GGML_CUDA_DISABLE_GRAPHS", "0").records);
        assert!(!with(true, "GGML_SYCL_NO_PINNED", "1").pins);
        assert_eq!(with(true, "GGML_CUDA_NO_PINNED", "1"), usual);
        assert_eq!(with(true, "GGML_OP_OFFLOAD_MIN_BATCH", "8").offload_tokens, 8);
    }
}
