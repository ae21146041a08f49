//! How a card of ours presents itself to Ollama up to 0.24.
//!
//! Its server asks each folder of backends for its cards. Where two folders offer the same ids
//! under the same library's name, it keeps the folder whose name sorts last, which is ours.

use std::ffi::c_int;

use ggml_rs_core::Architecture;
use ggml_rs_ffi::{OllamaProps, raw};

use super::gpu::Gpu;
use crate::stock::StockDevice;

pub(super) fn props(
    gpu: &Gpu,
    usual: &raw::DeviceProps,
    twin: Option<&StockDevice>,
) -> OllamaProps {
    let raw::DeviceProps { name, description, r#type, device_id, ref caps, .. } = *usual;
    let info = gpu.card.device.info();
    // Ollama uses flash attention only with the libraries that it knows. But it hides cards from a
    // ROCm runner by their ids, and an ordinal would then mean another card.
    let (library, compute) = match info.caps.architecture {
        Architecture::Cuda(capability) => (c"CUDA", [capability / 10, capability % 10]),
        Architecture::Hip(_) => (c"RS-HIP", [0, 0]),
        Architecture::Sycl(_) => (c"RS-SYCL", [0, 0]),
    };
    let own = OllamaProps {
        name,
        description,
        memory_free: usual.memory_free,
        id: gpu.ordinal.as_ptr(),
        memory_total: usual.memory_total,
        r#type,
        device_id,
        caps: [caps.r#async, caps.host_buffer, caps.buffer_from_host_ptr, caps.events],
        driver: version(&info.driver),
        compute: compute.map(|part| part as c_int),
        integrated: info.integrated.into(),
        library: library.as_ptr(),
    };
    match twin.and_then(|twin| twin.foreign.ollama_props()) {
        Some(OllamaProps { id, driver, compute, library, .. }) => {
            OllamaProps { id, driver, compute, library, ..own }
        }
        None => own,
    }
}

/// The first two numbers in a text such as `CUDA 13.0`.
fn version(driver: &str) -> [c_int; 2] {
    let mut numbers = driver.split([' ', '.']).filter_map(|word| word.parse().ok());
    [(); 2].map(|()| numbers.next().unwrap_or(0))
}
