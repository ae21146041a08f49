//! What the policy knows about a device.

use crate::{Architecture, Feature, Kernel, MatrixUnit, SharedMemory};

/// The limits and features of one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caps {
    /// The instruction set of the code that was loaded for the device.
    pub architecture: Architecture,
    /// SMs, or compute units.
    pub sms: u32,
    /// Lanes that execute in step.
    pub warp_size: u32,
    /// The most threads in one block.
    pub max_threads: u32,
    /// The most shared memory that one block may use, in bytes.
    pub shared_bytes: u32,
    /// Whether it has its architecture's matrix unit. Some of Turing's cards lack it, and of Intel's.
    pub has_matrix_unit: bool,
    /// Whether the driver or a setting rules out the PDL that its architecture may have.
    pub is_pdl_off: bool,
    /// The symbols of the kernels that the compiler could not keep in registers.
    pub spilling: &'static [&'static str],
}

impl Caps {
    /// An H100 SXM, the card on which the measured policy entries were taken.
    pub const H100: Self = Self::typical(Architecture::Cuda(90));

    /// A T4, which has the tightest limits of the supported NVIDIA cards.
    pub const T4: Self = Self::typical(Architecture::Cuda(75));

    /// A well-known card of an architecture, with no spilling kernels. Real cards report their own.
    pub const fn typical(architecture: Architecture) -> Self {
        let spec = architecture.spec();
        Self {
            architecture,
            sms: spec.typical_sms,
            warp_size: spec.warp_size,
            max_threads: spec.max_threads,
            shared_bytes: spec.shared.block_kib * 1024,
            has_matrix_unit: !matches!(spec.matrix, MatrixUnit::None | MatrixUnit::Xmx),
            is_pdl_off: false,
            spilling: &[],
        }
    }

    /// Whether a kernel may start before its predecessor ends.
    pub fn uses_pdl(&self) -> bool {
        self.architecture.has(Feature::Pdl) && !self.is_pdl_off
    }

    /// The most shared memory that each of `blocks` blocks may use if they are to share an SM.
    pub fn shared_share(&self, blocks: u32) -> u32 {
        let SharedMemory { block_kib, sm_kib, reserved_kib } = self.architecture.spec().shared;
        // The card's own report of a block's limit overrides the table's.
        let (pool, reserved) = (sm_kib / block_kib * self.shared_bytes, reserved_kib * 1024);
        ((pool + reserved) / blocks - reserved).min(self.shared_bytes)
    }

    /// How many blocks with `shared_bytes` can share an SM, from one to `most`.
    pub fn resident_blocks(&self, shared_bytes: u32, most: u32) -> u32 {
        (2..=most).rfind(|&blocks| shared_bytes <= self.shared_share(blocks)).unwrap_or(1)
    }

    /// So much shared memory that a block which asks for it has an SM to itself.
    pub fn unshared_bytes(&self) -> u32 {
        self.shared_share(2) + 1024
    }

    /// The warps that an SM has room for, if each lane takes so many registers.
    pub const fn resident_warps(&self, lane_registers: u32) -> u32 {
        self.architecture.spec().sm_registers * 1024 / (lane_registers * self.warp_size)
    }

    /// Whether the defaults were timed on this architecture.
    pub const fn is_measured(&self) -> bool {
        self.architecture.spec().is_measured
    }

    /// Whether `kernel` keeps values in memory for want of registers. Such a kernel can be several
    /// times slower than its neighbours, so no plan names it.
    pub fn spills(&self, kernel: &Kernel) -> bool {
        !self.spilling.is_empty() && self.spilling.contains(&kernel.symbol().as_str())
    }
}
