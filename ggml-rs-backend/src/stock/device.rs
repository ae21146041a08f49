//! Finds the stock backend's device for a card, and what may be asked of it.

use std::ffi::CString;
use std::fs::File;

use elf::ElfStream;
use elf::endian::NativeEndian;
use ggml_rs_core::Format::{self, *};
use ggml_rs_ffi::{ForeignDevice, Host, Node};

/// The most tokens for which stock's MUL_MAT_ID takes its vector kernel in every quantized format
/// on every card: the least value of `get_mmvq_mmid_max_batch` in ggml.
const MMVQ_TOKENS: i64 = 4;
/// The same for its tiled kernel, by `ggml_cuda_should_use_mmq`, in the formats below.
const MMQ_TOKENS: i64 = 63;
/// Those for which every supported host has that kernel.
const MMQ_FORMATS: &[Format] = &[
    Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ1_S, IQ2_XXS, IQ2_XS, IQ2_S,
    IQ3_XXS, IQ3_S, IQ4_XS, IQ4_NL, MXFP4,
];
/// Part of the `assert` with which stock checks that each node is in a buffer of its own.
const ASSERTION: &[u8] = b"node->buffer->buft == ggml_backend_cuda_buffer_type";

pub struct StockDevice {
    pub foreign: ForeignDevice,
    /// What it gives as its PCI address.
    pub id: CString,
    /// False in a build with `GGML_CUDA_FORCE_CUBLAS`.
    pub has_mmq: bool,
    /// Whether it captures a graph at first sight.
    pub captures_at_once: bool,
}

/// Finds the device at `pci_address` in the registry called `name`.
pub fn find(
    host: &'static Host,
    name: &str,
    pci_address: &str,
    index: usize,
) -> Option<StockDevice> {
    let mut devices = host.foreign_registry(name)?.devices();
    // Asking a device for its address creates a context there, so try the likely one first.
    devices.sort_by_key(|device| device.index() != index);
    devices.into_iter().find_map(|foreign| {
        let id = CString::new(foreign.id().filter(|id| is_at(id, pci_address))?).ok()?;
        let (has_mmq, captures_at_once) =
            (!foreign.has_feature("FORCE_CUBLAS"), host.layout().stock_captures_at_once);
        Some(StockDevice { foreign, id, has_mmq, captures_at_once })
    })
}

impl StockDevice {
    /// Whether it will compute in buffers of ours. If not, the user is told.
    pub fn takes_our_buffers(&self) -> bool {
        let asserts = asserts(&self.foreign).unwrap_or(false);
        if asserts {
            tracing::warn!(
                "{} was built with assertions, which abort on our buffers, so nothing is \
                 delegated to it; build llama.cpp with -DCMAKE_BUILD_TYPE=Release",
                self.foreign.name()
            );
        }
        !asserts
    }
}

/// Older hosts pass the driver's upper-case digits on. With `GGML_CUDA_DEVICES`, each virtual device
/// of a card adds `-v` and its number.
fn is_at(id: &str, pci_address: &str) -> bool {
    id.split_once("-v").map_or(id, |(card, _)| card).eq_ignore_ascii_case(pci_address)
}

/// Whether the device's library holds the text of the assertion. Nothing else tells.
fn asserts(device: &ForeignDevice) -> Option<bool> {
    let file = File::open(device.library_path()?).ok()?;
    let mut library = ElfStream::<NativeEndian, _>::open_stream(file).ok()?;
    let section = *library.section_header_by_name(".rodata").ok()??;
    Some(memchr::memmem::find(library.section_data(&section).ok()?.0, ASSERTION).is_some())
}

/// Whether stock may wait for its stream while it computes `node`. MUL_MAT_ID is the only such op:
/// its general path sorts the expert ids on the CPU.
pub fn may_synchronise(node: Node<'_>, has_mmq: bool) -> bool {
    if node.op() != "MUL_MAT_ID" {
        return false;
    }
    let format = |node: Option<Node<'_>>| Some(node?.describe().ok()?.format);
    let is_tiled = has_mmq && format(node.source(0)).is_some_and(|it| MMQ_FORMATS.contains(&it));
    !(node.source(0).is_some_and(Node::is_quantized)
        && [node.source(1), Some(node)].map(format) == [Some(F32); 2]
        && node.shape()[2] <= if is_tiled { MMQ_TOKENS } else { MMVQ_TOKENS })
}

#[cfg(test)]
mod tests {
    use super::is_at;

    #[test]
    fn a_virtual_device_is_at_its_cards_address() {
        assert!(is_at("0000:0A:00.0", "0000:0a:00.0") && is_at("0000:0a:00.0-v1", "0000:0a:00.0"));
        assert!(!is_at("0000:0b:00.0-v1", "0000:0a:00.0"));
    }
}
