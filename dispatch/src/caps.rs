//! What the policy knows about a device.

use crate::{Architecture, Kernel};

/// The limits and features of one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caps {
    /// The instruction set of the code that was loaded for the device.
    pub architecture: Architecture,
    /// Multiprocessors.
    pub processors: u32,
    /// Lanes that execute in step.
    pub warp_size: u32,
    /// The most threads in one block.
    pub max_threads: u32,
    /// The most shared memory that one block may use, in bytes.
    pub shared_bytes: u32,
    /// Whether it has Intel's matrix engines, 16 lanes wide. Cards that run the same code differ.
    pub has_xmx: bool,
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
        use Architecture::{Cuda, Hip, Sycl};
        // RDNA's runtime counts pairs of compute units.
        let (processors, shared_kib) = match architecture {
            Cuda(..80) => (40, 64),   // T4
            Cuda(80) => (108, 163),   // A100
            Cuda(90) => (132, 227),   // H100 SXM
            Cuda(100) => (148, 227),  // B200
            Cuda(89) => (128, 99),    // RTX 4090
            Cuda(120) => (170, 99),   // RTX 5090
            Cuda(_) => (82, 99),      // RTX 3090
            Hip(0x906) => (60, 64),   // Radeon VII
            Hip(0x908) => (120, 64),  // MI100
            Hip(0x90a) => (104, 64),  // MI210
            Hip(0x942) => (304, 64),  // MI300X
            Hip(0x950) => (256, 160), // MI355X
            Hip(0x1100) => (48, 64),  // RX 7900 XTX
            Hip(0x1103) => (6, 64),   // Radeon 780M
            Hip(0x1150) => (8, 64),   // Radeon 890M
            Hip(0x1151) => (20, 64),  // Radeon 8060S
            Hip(_) => (32, 64),       // RX 9070 XT
            Sycl(_) => (32, 64),      // Arc A770
        };
        Self {
            architecture,
            processors,
            warp_size: architecture.warp_size(),
            // On gfx906 a block of 1024 would leave each thread only 64 registers.
            max_threads: if matches!(architecture, Hip(0x906)) { 512 } else { 1024 },
            shared_bytes: shared_kib * 1024,
            has_xmx: false,
            spilling: &[],
        }
    }

    /// The most shared memory that each of `blocks` blocks may use if they are to share a
    /// processor.
    pub fn shared_share(&self, blocks: u32) -> u32 {
        match self.architecture {
            // The driver keeps 1 KiB for each.
            Architecture::Cuda(_) => (self.shared_bytes + 1024) / blocks - 1024,
            // A pair of RDNA's compute units has twice what one block may use.
            Architecture::Hip(0x1000..) => (2 * self.shared_bytes / blocks).min(self.shared_bytes),
            Architecture::Hip(_) | Architecture::Sycl(_) => self.shared_bytes / blocks,
        }
    }

    /// Whether `kernel` keeps values in memory for want of registers. Such a kernel can be several
    /// times slower than its neighbours, so no plan names it.
    pub fn spills(&self, kernel: &Kernel) -> bool {
        !self.spilling.is_empty() && self.spilling.contains(&kernel.symbol().as_str())
    }
}
