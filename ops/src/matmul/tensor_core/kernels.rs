//! The kernel instances of tensor-core matmuls.

use ggml_rs_core::{Architecture, FLOATS, Format, Kernel, QUANTIZED};

use super::{Instruction, imma, stream};

pub(crate) const CONVERT_THREADS: u32 = 1024;
pub(crate) const SORT_THREADS: u32 = 1024;
pub(crate) const SUM_THREADS: u32 = 256;

/// Groups in a chunk. Each is 64 values of k, or 32 in TF32.
pub(crate) fn chunk_groups(format: Format) -> u32 {
    if format.is_quantized() { 4 } else { 2 }
}

pub(crate) fn sort_routes() -> Kernel {
    Kernel::new("matmul/sort_routes.h", "sort_routes", SORT_THREADS)
}

pub(crate) fn convert(instruction: Instruction, format: Format) -> Kernel {
    if instruction == Instruction::Dot4 {
        return Kernel::new("matmul/quantize.h", "quantize_activations", CONVERT_THREADS);
    }
    if instruction.takes_bytes() {
        let block = if format.block_elements() == 256 { 256 } else { 32 };
        return Kernel::new("matmul/byte_line.h", "quantize_chunks", CONVERT_THREADS).with(block);
    }
    let is_interleaved = format.is_quantized() && !instruction.is_direct();
    let kernel = Kernel::new("matmul/convert.h", "convert_activations", CONVERT_THREADS)
        .with(if is_interleaved { chunk_groups(format) } else { 1 })
        .with(chunk_groups(format))
        .with(if format.is_float() { format } else { Format::F16 }.decoder());
    let alternates = instruction == Instruction::Stream && stream::alternates(format);
    if alternates { kernel.with(true) } else { kernel }
}

/// The form of a [`convert`] kernel that applies a norm.
pub(crate) fn normed(convert: Kernel) -> Kernel {
    let function = match convert.function {
        "quantize_activations" => "quantize_normed",
        "quantize_chunks" => "quantize_chunks_normed",
        _ => "convert_normed",
    };
    Kernel { header: "fused/grouped_matmul/convert_normed.h", function, ..convert }
}

pub(crate) fn multiply(
    instruction: Instruction,
    format: Format,
    tokens: u32,
    architecture: Architecture,
) -> Kernel {
    let (header, function) = match instruction {
        Instruction::Mma => ("matmul/mma.h", "matmul_mma"),
        Instruction::Imma => ("matmul/imma.h", "matmul_imma"),
        Instruction::Wgmma => ("matmul/wgmma.h", "matmul_wgmma"),
        Instruction::Stream => ("matmul/stream/matmul.h", "matmul_stream"),
        // A lane of a sub-group of 16 has 64 registers, and one of 32 has fewer.
        Instruction::Dot4 if matches!(architecture, Architecture::Sycl(_)) => {
            ("matmul/lean_dot4.h", "matmul_dot4_lean")
        }
        Instruction::Iwmma => ("matmul/iwmma.h", "matmul_iwmma"),
        Instruction::Dot4 => ("matmul/dot4.h", "matmul_dot4"),
        Instruction::Wmma | Instruction::Mfma | Instruction::Xmx => {
            ("matmul/matrix_tile.h", "matmul_matrix")
        }
    };
    let warps = instruction.max_warps(tokens) + instruction.producer_warps();
    let threads = architecture.warp_size() * warps;
    let kernel = Kernel::new(header, function, threads).with(format.decoder()).with(tokens);
    let stage_groups = instruction.stage_groups(format, tokens, architecture);
    match instruction {
        Instruction::Mma => {
            kernel.with(stage_groups).with(instruction.strips(tokens, architecture))
        }
        Instruction::Imma => {
            let (stage_tokens, stages) = imma::ring(architecture);
            kernel.with(stage_tokens).with(stages)
        }
        Instruction::Wgmma => kernel.with(stage_groups),
        _ => kernel,
    }
}

pub(crate) fn sum_splits() -> Kernel {
    Kernel::new("matmul/sum_splits.h", "sum_splits", SUM_THREADS)
}

pub(crate) fn all(architecture: Architecture) -> Vec<Kernel> {
    let mut kernels = vec![sort_routes(), sum_splits()];
    for &instruction in Instruction::ALL {
        for &format in QUANTIZED.iter().chain(FLOATS) {
            for &tokens in instruction.widths(format, architecture) {
                let convert = convert(instruction, format);
                if !kernels.contains(&convert) {
                    kernels.extend([convert.clone(), normed(convert)]);
                }
                kernels.push(multiply(instruction, format, tokens, architecture));
            }
        }
    }
    kernels
}
