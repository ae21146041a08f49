//! How the build script and the engine name a kernel.

use ggml_rs_core::Architecture;

/// NVIDIA's architectures share their kernels here, as the simulator has its own `platform.h` for
/// them. AMD's share those with the same macros.
pub(crate) fn name(architecture: Architecture, symbol: &str) -> String {
    match architecture {
        Architecture::Hip(_) => format!("{}/{symbol}", architecture.spec().macros().join("+")),
        _ => symbol.into(),
    }
}
