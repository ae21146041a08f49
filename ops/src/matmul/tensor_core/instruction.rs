//! The instructions that multiply tiles, and which tiles are built for each.

use ggml_rs_core::{Architecture, Caps, Feature, Format, MatrixUnit};

use super::kernels::{chunk_groups, multiply};
use crate::matmul::is_common;

/// A family of instructions, each with its own kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// `mma.sync`, which every supported NVIDIA card has.
    Mma,
    /// `mma.sync` on bytes. A GeForce runs it four times as fast as on FP16 with F32 sums.
    Imma,
    /// Hopper's `wgmma`.
    Wgmma,
    /// `wgmma` on quantized weights and narrow tiles, with loads that never pause. TMA must be able to
    /// describe the rows.
    Stream,
    /// Dot products of four bytes, for GPUs with no matrix instructions.
    Dot4,
    /// WMMA, on RDNA 3 and later.
    Wmma,
    /// WMMA on bytes. By its counts of instructions it gains only on RDNA 4, and little there, so it
    /// is left to `ggml-rs tune`.
    Iwmma,
    /// MFMA, on CDNA.
    Mfma,
    /// Intel's matrix engines, on the cards that [have them](Caps::has_matrix_unit).
    Xmx,
}

/// The constants of a tile type of `direct.h`.
#[derive(Clone, Copy)]
pub(crate) struct Direct {
    /// Lanes that share a pair of rows.
    pub(crate) sharers: u32,
    /// Shared memory left free after each one's span.
    pub(crate) padding_bytes: u32,
}

impl Instruction {
    /// Every family.
    pub const ALL: &[Self] = &[
        Self::Mma,
        Self::Imma,
        Self::Wgmma,
        Self::Stream,
        Self::Dot4,
        Self::Wmma,
        Self::Iwmma,
        Self::Mfma,
        Self::Xmx,
    ];

    /// The one that a single warp of an architecture multiplies tiles with.
    pub fn of(architecture: Architecture) -> Self {
        match architecture.spec().matrix {
            MatrixUnit::None => Self::Dot4,
            MatrixUnit::MmaTuring | MatrixUnit::MmaAmpere => Self::Mma,
            MatrixUnit::WmmaRdna3 | MatrixUnit::WmmaRdna4 => Self::Wmma,
            MatrixUnit::MfmaCdna1 | MatrixUnit::MfmaCdna2 | MatrixUnit::MfmaCdna3 => Self::Mfma,
            MatrixUnit::Xmx => Self::Xmx,
        }
    }

    /// Whether an architecture has kernels that use it.
    fn is_built(self, architecture: Architecture) -> bool {
        match self {
            Self::Wgmma | Self::Stream => architecture.has(Feature::Wgmma),
            // Hopper and the cards with tensor memory are made for floats.
            Self::Imma => {
                Self::of(architecture) == Self::Mma
                    && !architecture.has(Feature::Wgmma)
                    && !architecture.has(Feature::TensorMemory)
            }
            Self::Iwmma => Self::of(architecture) == Self::Wmma,
            // Some of Turing's cards and of Intel's lack their architecture's matrix instructions,
            // and NVIDIA's race checker needs a tile without them.
            Self::Dot4 => !matches!(Self::of(architecture), Self::Wmma | Self::Mfma),
            _ => self == Self::of(architecture),
        }
    }

    /// The tile widths, in tokens, that are built for a format, in rising order. The widest is the
    /// last that fits the registers.
    pub fn widths(self, format: Format, architecture: Architecture) -> &'static [u32] {
        let pick = |common: &'static [u32], rare| if is_common(format) { common } else { rare };
        match (self, architecture.spec().matrix) {
            _ if !self.is_built(architecture) => &[],
            (Self::Mma, MatrixUnit::MmaAmpere) if format == Format::F32 => &[16, 128],
            (Self::Wgmma, _) if format == Format::F32 => &[32, 128, 256],
            _ if format == Format::F32 => &[],

            (Self::Imma, _) if format.is_quantized() => &[128],
            (Self::Imma, _) => &[],
            // These are left with the matmuls whose hint forbids 8 bits. On Turing, whose copies
            // pass through registers, the wider may spill.
            (Self::Mma, MatrixUnit::MmaTuring) if format.is_quantized() => &[8, 32],
            (Self::Mma, _) if format.is_quantized() && Self::Imma.is_built(architecture) => {
                pick(&[8, 32], &[32])
            }

            // 64 tokens are for two strips of rows, with which Q5_K and MXFP4 spill, as do most
            // formats on the cards with tensor memory.
            (Self::Mma, MatrixUnit::MmaAmpere)
                if format.is_quantized()
                    && !matches!(format, Format::Q5_K | Format::MXFP4)
                    && !architecture.has(Feature::TensorMemory) =>
            {
                pick(&[8, 16, 32, 64], &[8, 32, 128])
            }
            // `matmul_skinny` takes the rare quantized formats' few tokens, unless they are routed.
            (Self::Mma, MatrixUnit::MmaAmpere) if format.is_quantized() => {
                pick(&[8, 16, 32, 128], &[32, 128])
            }
            (Self::Mma, MatrixUnit::MmaAmpere) => pick(&[8, 16, 32, 128], &[8, 32, 128]),
            // Turing has no BF16, and copies pass through its registers.
            (Self::Mma, _) if format == Format::BF16 => &[],
            (Self::Mma, _) => pick(&[8, 16, 32, 64], &[8, 64]),
            (Self::Wgmma, _) => pick(&[32, 64, 128, 192, 256], &[128, 256]),
            (Self::Stream, _) if format.is_quantized() => pick(&[64, 128], &[64]),
            (Self::Stream, _) => &[],

            (Self::Dot4, _) if !format.is_quantized() => &[],
            (Self::Dot4, _) => match (architecture, architecture.warp_size()) {
                (Architecture::Cuda(_), _) => pick(&[24], &[]),
                // Eight waves of 64 have 128 registers a lane, and Q6_K has a scale for each 16
                // weights.
                (Architecture::Hip(_), 64) if format == Format::Q6_K => &[8, 16],
                (Architecture::Hip(_), 64) => pick(&[8, 24], &[16]),
                (Architecture::Hip(_), _) => pick(&[8, 32], &[32]),
                // With 16 tokens, Intel's compiler spills even where a lane has 128 registers.
                (Architecture::Sycl(_), _) => &[8],
            },
            // With shorter blocks, scaling the sums costs what the instruction saves.
            (Self::Iwmma, _) if format.block_elements() == 256 => pick(&[64], &[]),
            (Self::Iwmma, _) => &[],
            (Self::Wmma, _) if format.is_quantized() => pick(&[16, 64, 128], &[64]),
            (Self::Wmma | Self::Mfma, _) => pick(&[16, 64], &[64]),
            (Self::Xmx, _) => pick(&[16], &[]),
        }
    }

    /// Those of [`widths`](Self::widths) whose kernel does not spill on a device.
    pub fn usable_widths(self, format: Format, caps: &Caps) -> Vec<u32> {
        let fits = |&tokens: &u32| !caps.spills(&multiply(self, format, tokens, caps.architecture));
        self.widths(format, caps.architecture).iter().copied().filter(fits).collect()
    }

    /// The most warps that multiply in a block, which sets the registers of each.
    pub(crate) fn max_warps(self, tokens: u32) -> u32 {
        match self {
            Self::Mma if tokens <= 32 => 16,
            Self::Wgmma if tokens <= 64 => 12,
            Self::Stream => 12,
            _ => 8,
        }
    }

    /// The warps that a block has besides, which only load.
    pub(crate) fn producer_warps(self) -> u32 {
        if self == Self::Stream { 4 } else { 0 }
    }

    /// How its kernel divides the work, if that is `direct.h`. The others stage weights in
    /// shared memory.
    pub(crate) fn direct(self) -> Option<Direct> {
        match self {
            Self::Mma | Self::Imma | Self::Wgmma | Self::Stream => None,
            Self::Dot4 => Some(Direct { sharers: 4, padding_bytes: 16 }),
            Self::Wmma => Some(Direct { sharers: 2, padding_bytes: 0 }),
            Self::Iwmma | Self::Mfma => Some(Direct { sharers: 4, padding_bytes: 0 }),
            Self::Xmx => Some(Direct { sharers: 1, padding_bytes: 0 }),
        }
    }

    /// Whether it is Hopper's: its blocks stay resident, and TMA fetches their weights.
    pub(crate) fn is_wgmma(self) -> bool {
        matches!(self, Self::Wgmma | Self::Stream)
    }

    /// Whether weights go straight to registers.
    pub(crate) fn is_direct(self) -> bool {
        self.direct().is_some()
    }

    /// The pairs of rows whose sums one lane holds. Turing lacks the shared memory for two.
    pub(crate) fn strips(self, tokens: u32, architecture: Architecture) -> u32 {
        match (self, tokens, architecture.spec().matrix) {
            (Self::Mma, 64, MatrixUnit::MmaAmpere) => 2,
            _ => 1,
        }
    }

    /// Groups in a stage of activations: enough work to repay its barriers.
    pub(crate) fn stage_groups(
        self,
        format: Format,
        tokens: u32,
        architecture: Architecture,
    ) -> u32 {
        if self == Self::Stream {
            return chunk_groups(format);
        }
        // Larger stages must leave room for a second block, and some cache for its copies.
        let has_room = self.strips(tokens, architecture) > 1
            && architecture.spec().shared.block_kib >= 160
            && format.row_bytes(256) <= 144;
        (if has_room { 256 } else { 128 } / tokens).clamp(1, chunk_groups(format))
    }

    /// The pairs of rows that one warp takes.
    pub(crate) fn warp_pairs(self, tokens: u32, caps: &Caps) -> u32 {
        self.strips(tokens, caps.architecture) * caps.warp_size
            / self.direct().map_or(4, |direct| direct.sharers)
    }

    /// Shared memory for the `ByteRow`s of one warp.
    pub(crate) fn byte_rows_bytes(self) -> u32 {
        if matches!(self, Self::Imma | Self::Iwmma) { 16 * 336 } else { 0 }
    }

    /// Whether it rounds activations to 8 bits.
    pub fn takes_bytes(self) -> bool {
        matches!(self, Self::Imma | Self::Iwmma | Self::Dot4)
    }

    /// Bytes of one token's group of converted activations: `ActivationSpan`, a quarter of a
    /// `ByteLine`, or a full line.
    pub(crate) fn line_bytes(self) -> u32 {
        match self {
            Self::Dot4 => 80,
            Self::Imma | Self::Iwmma => 76,
            _ => 128,
        }
    }
}
