//! The pinned host with ggml's own CUDA backend, which we delegate to and are measured against.

use std::path::PathBuf;

use anyhow::Result;

use crate::project::Project;
use crate::setup::host;
use crate::vendors::{Purpose, Vendor, cuda, join};

/// Builds the pinned host, with or without ggml's own CUDA backend, and returns its bin folder.
pub fn host(project: &Project, stock_cuda: bool) -> Result<PathBuf> {
    if !stock_cuda {
        return host::pinned(project);
    }
    let archs = Vendor::Cuda.architectures(project, Purpose::ThisMachine)?;
    let numbers = |separator| join(&archs, separator).replace("sm_", "");
    let toolkit = cuda::full_toolkit(project)?;
    let toolkit = toolkit.display();
    let options = [
        "-DGGML_CUDA=ON".into(),
        "-DGGML_CUDA_NCCL=OFF".into(),
        format!("-DCMAKE_CUDA_ARCHITECTURES={}-real", numbers("-real;")),
        format!("-DCMAKE_CUDA_COMPILER={toolkit}/bin/nvcc"),
        format!("-DCUDAToolkit_ROOT={toolkit}"),
        // CMake takes the toolkit for a system folder, which the loader would search unasked.
        format!("-DCMAKE_BUILD_RPATH={toolkit}/lib"),
        // The driver's stub is empty, so the linker would drop it as unused.
        "-DCMAKE_MODULE_LINKER_FLAGS=-Wl,--no-as-needed".into(),
    ];
    host::build(project, &format!("build-cuda-{}", numbers("-")), &options)
}
