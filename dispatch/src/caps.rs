//! What the policy knows about a device.

use std::fmt;

/// A device's instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// An NVIDIA GPU, by compute capability: 90 is 9.0.
    Cuda(u32),
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(capability) => write!(f, "sm_{capability}"),
        }
    }
}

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
}

impl Caps {
    /// The most shared memory that each of `blocks` blocks may use if they are to share a
    /// processor. The driver keeps 1 KiB for each.
    pub fn shared_share(&self, blocks: u32) -> u32 {
        (self.shared_bytes + 1024) / blocks - 1024
    }

    /// An H100 SXM, the card on which the measured policy entries were taken.
    pub const H100: Self = Self {
        architecture: Architecture::Cuda(90),
        processors: 132,
        warp_size: 32,
        max_threads: 1024,
        shared_bytes: 227 * 1024,
    };

    /// A T4, which has the tightest limits of the supported NVIDIA cards.
    pub const T4: Self = Self {
        architecture: Architecture::Cuda(75),
        processors: 40,
        warp_size: 32,
        max_threads: 1024,
        shared_bytes: 64 * 1024,
    };
}
