//! The kernel instances of tensor-core products.

use super::Instruction;
use crate::mul_mat::{FLOATS, QUANTIZED};
use crate::{Architecture, Format, Kernel};

pub(super) const NARROW_THREADS: u32 = 1024;
pub(super) const SORT_THREADS: u32 = 1024;
pub(super) const SUM_THREADS: u32 = 256;

/// Groups in a chunk. Each is 64 values of k, or 32 in TF32.
pub(super) fn chunk_groups(format: Format) -> u32 {
    if format.is_quantized() { 4 } else { 2 }
}

pub(super) fn sort_routes() -> Kernel {
    Kernel::new("ops/sort_routes.h", "sort_routes", SORT_THREADS)
}

pub(super) fn narrow(instruction: Instruction, format: Format) -> Kernel {
    if instruction == Instruction::Dot4 {
        return Kernel::new("ops/quantize.h", "quantize_activations", NARROW_THREADS);
    }
    let is_interleaved = format.is_quantized() && !instruction.is_direct();
    Kernel::new("ops/narrow.h", "narrow_activations", NARROW_THREADS)
        .with(if is_interleaved { chunk_groups(format) } else { 1 })
        .with(chunk_groups(format))
        .with(if format.is_float() { format } else { Format::F16 }.decoder())
}

/// The form of a [`narrow`] kernel that applies a norm.
pub(in crate::mul_mat) fn normed(narrow: Kernel) -> Kernel {
    let function = if narrow.template.is_empty() { "quantize_normed" } else { "narrow_normed" };
    Kernel { header: "ops/convert_normed.h", function, ..narrow }
}

pub(super) fn multiply(
    instruction: Instruction,
    format: Format,
    tokens: u32,
    architecture: Architecture,
) -> Kernel {
    let (header, function) = match instruction {
        Instruction::Mma => ("matmul_sm75.h", "matmul_mma"),
        Instruction::Wgmma => ("matmul_sm90.h", "matmul_wgmma"),
        Instruction::Dot4 => ("ops/matmul_dot4.h", "matmul_dot4"),
        Instruction::Wmma | Instruction::Mfma | Instruction::Xmx => {
            ("ops/matrix_tile.h", "matmul_matrix")
        }
    };
    let threads = architecture.warp_size() * instruction.max_warps(tokens);
    let kernel = Kernel::new(header, function, threads).with(format.decoder()).with(tokens);
    let stage_groups = instruction.stage_groups(format, tokens, architecture);
    match instruction {
        Instruction::Mma => {
            kernel.with(stage_groups).with(instruction.strips(tokens, architecture))
        }
        Instruction::Wgmma => kernel.with(stage_groups),
        _ => kernel,
    }
}

pub(super) fn sum_splits() -> Kernel {
    Kernel::new("ops/sum_splits.h", "sum_splits", SUM_THREADS)
}

pub(in crate::mul_mat) fn all(architecture: Architecture) -> Vec<Kernel> {
    let mut kernels = vec![sort_routes(), sum_splits()];
    for &instruction in Instruction::ALL {
        for &format in QUANTIZED.iter().chain(FLOATS) {
            for &tokens in instruction.widths(format, architecture) {
                let narrow = narrow(instruction, format);
                if !kernels.contains(&narrow) {
                    kernels.extend([narrow.clone(), normed(narrow)]);
                }
                kernels.push(multiply(instruction, format, tokens, architecture));
            }
        }
    }
    kernels
}
