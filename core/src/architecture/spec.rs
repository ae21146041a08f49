//! What a row of the table says about an architecture.

use heck::ToShoutySnakeCase;

use super::Architecture;

/// The limits and features of one architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    /// Its name.
    pub architecture: Architecture,
    /// How much the project does for it.
    pub support: Support,
    /// Whether the defaults were timed on it, and compared with the stock backend.
    pub is_measured: bool,
    /// Whether its cards use the host's memory.
    pub is_integrated: bool,
    /// Whether its kernels are also embedded as PTX, which the driver compiles for any later card.
    pub ships_ptx: bool,
    /// An earlier architecture whose machine code its cards run, and which has the same kernels. A
    /// release then holds them once.
    pub code_of: Option<Architecture>,
    /// The SMs of a well-known card of it, or of its family. AMD's are compute units, and on RDNA
    /// pairs of them, as the runtime counts. Intel's are Xe cores.
    pub typical_sms: u32,
    /// The lanes that execute in step in its kernels.
    pub warp_size: u32,
    /// The most threads that its kernels have in a block.
    pub max_threads: u32,
    /// The 32-bit vector registers of an SM, in units of 1024, which all its threads share.
    pub sm_registers: u32,
    /// Its shared memory.
    pub shared: SharedMemory,
    /// Its matrix instructions.
    pub matrix: MatrixUnit,
    /// What else it can do.
    pub features: &'static [Feature],
}

impl Spec {
    /// The macros by which kernels learn of it, such as `HAS_PDL` and `MATRIX_WMMA_RDNA3`.
    pub fn macros(&self) -> Vec<String> {
        let features = self.features.iter().map(|feature| format!("Has{feature:?}"));
        let others = [format!("Wave_{}", self.warp_size), format!("Matrix{:?}", self.matrix)];
        others.into_iter().chain(features).map(|name| name.to_shouty_snake_case()).collect()
    }
}

/// How much the project does for an architecture. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    /// It has no row, so nothing can be built for it.
    None,
    /// A build has code for it on request.
    OnRequest,
    /// A release has code for it.
    Released,
    /// The tests run its kernels.
    Tested,
    /// It stands for its vendor where one architecture is enough.
    Default,
}

/// Sizes of shared memory (AMD's LDS, Intel's SLM), in KiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedMemory {
    /// The most that one block may use.
    pub block_kib: u32,
    /// What the blocks of one SM have between them.
    pub sm_kib: u32,
    /// What to set aside for each of those blocks.
    pub reserved_kib: u32,
}

/// A set of matrix instructions, named after the first cards that had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixUnit {
    /// There are only dot products.
    None,
    /// `mma.sync` on FP16, 8 deep.
    MmaTuring,
    /// `mma.sync` on FP16 and BF16, 16 deep, and on TF32.
    MmaAmpere,
    /// WMMA, with all of each operand in both halves of a wave.
    WmmaRdna3,
    /// WMMA, with half of each operand in each half of a wave.
    WmmaRdna4,
    /// MFMA, with BF16 half as deep as FP16.
    MfmaCdna1,
    /// MFMA, which reads subnormal FP16 and BF16 values as zero.
    MfmaCdna2,
    /// MFMA with neither of those limits.
    MfmaCdna3,
    /// XMX, 16 lanes wide, on those of its cards that [have it](crate::Caps::has_matrix_unit).
    Xmx,
}

/// Something that only some architectures can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// A dot product of four unsigned bytes with four signed ones. All have that of signed bytes.
    MixedSignDot,
    /// 1536 vector registers for each lane of a SIMD, where the rest of its family has 1024.
    LargeRegisterFile,
    /// `cp.async`: copies from global to shared memory that run in the background.
    AsyncCopy,
    /// The tensor memory accelerator, which copies whole tiles.
    Tma,
    /// Clusters of blocks that can reach each other's shared memory.
    Clusters,
    /// Programmatic dependent launch: a kernel may start before its predecessor ends.
    Pdl,
    /// `wgmma`: matrix instructions for four warps, which run in the background.
    Wgmma,
    /// `tcgen05`: matrix instructions whose sums have a memory of their own.
    TensorMemory,
}
