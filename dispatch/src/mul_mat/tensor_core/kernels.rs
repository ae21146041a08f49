//! The kernel instances of tensor-core products.

use crate::mul_mat::{FLOATS, QUANTIZED, is_common};
use crate::{Caps, Format, Kernel, Requirement};

pub(super) const NARROW_THREADS: u32 = 1024;
pub(super) const SORT_THREADS: u32 = 1024;
pub(super) const SUM_THREADS: u32 = 256;

/// A family of matrix instructions, each with its own kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// `mma.sync`, which every supported NVIDIA card has.
    Mma,
    /// Hopper's `wgmma`.
    Wgmma,
}

impl Instruction {
    /// Every family.
    pub const ALL: &[Self] = &[Self::Mma, Self::Wgmma];

    /// The tile widths, in tokens, that are built for a format.
    pub fn widths(self, format: Format) -> &'static [u32] {
        match (self, is_common(format)) {
            _ if format == Format::F32 => &[],
            (Self::Mma, true) => &[8, 16, 32, 128],
            (Self::Mma, false) => &[8, 32, 128],
            (Self::Wgmma, true) => &[32, 64, 128, 256],
            (Self::Wgmma, false) => &[128],
        }
    }

    /// Those of [`widths`](Self::widths) that a device has a kernel for which does not spill.
    pub fn usable_widths(self, format: Format, caps: &Caps) -> Vec<u32> {
        let is_usable = |&tokens: &u32| {
            self.requirement(format).is_met_by(caps.architecture)
                && !caps.spills(&multiply(self, format, tokens))
        };
        self.widths(format).iter().copied().filter(is_usable).collect()
    }

    pub(super) fn requirement(self, format: Format) -> Requirement {
        match self {
            Self::Wgmma => Requirement::Wgmma,
            Self::Mma if format == Format::BF16 => Requirement::BrainMma,
            Self::Mma => Requirement::Mma,
        }
    }

    /// The most warps in a block, which sets the registers of each.
    pub(in crate::mul_mat) fn max_warps(self, tokens: u32) -> u32 {
        match self {
            Self::Mma if tokens <= 32 => 16,
            Self::Wgmma if tokens <= 64 => 12,
            Self::Mma | Self::Wgmma => 8,
        }
    }
}

/// Groups of 64 values of k in a chunk.
pub(super) fn chunk_groups(format: Format) -> u32 {
    if format.is_quantized() { 4 } else { 2 }
}

/// Groups in a stage of activations: enough work to repay its barriers.
pub(super) fn stage_groups(format: Format, tokens: u32) -> u32 {
    (128 / tokens).clamp(1, chunk_groups(format))
}

fn helper(header: &'static str, function: &'static str, threads: u32) -> Kernel {
    Kernel { requirement: Requirement::Mma, ..Kernel::new(header, function, threads) }
}

pub(super) fn sort_routes() -> Kernel {
    helper("ops/sort_routes.h", "sort_routes", SORT_THREADS)
}

pub(super) fn narrow(format: Format) -> Kernel {
    let interleaved_groups = if format.is_quantized() { chunk_groups(format) } else { 1 };
    helper("ops/narrow.h", "narrow_activations", NARROW_THREADS)
        .with(interleaved_groups)
        .with(chunk_groups(format))
        .with(format == Format::BF16)
}

pub(super) fn multiply(instruction: Instruction, format: Format, tokens: u32) -> Kernel {
    let (header, function) = match instruction {
        Instruction::Mma => ("matmul_sm75.h", "matmul_mma"),
        Instruction::Wgmma => ("matmul_sm90.h", "matmul_wgmma"),
    };
    let kernel = Kernel::new(header, function, 32 * instruction.max_warps(tokens));
    Kernel { requirement: instruction.requirement(format), ..kernel }
        .with(format.decoder())
        .with(tokens)
        .with(stage_groups(format, tokens))
}

pub(super) fn sum_splits() -> Kernel {
    helper("ops/sum_splits.h", "sum_splits", SUM_THREADS)
}

pub(in crate::mul_mat) fn all() -> Vec<Kernel> {
    let mut kernels = vec![sort_routes(), sum_splits()];
    kernels.extend([Format::Q4_0, Format::F16, Format::BF16].map(narrow));
    for &instruction in Instruction::ALL {
        for &format in QUANTIZED.iter().chain(FLOATS) {
            let widths = instruction.widths(format).iter();
            kernels.extend(widths.map(|&tokens| multiply(instruction, format, tokens)));
        }
    }
    kernels
}
