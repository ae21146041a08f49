//! Instruction sets, and their names.

use std::fmt;
use std::str::FromStr;

/// A device's instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Architecture {
    /// An NVIDIA GPU, by compute capability: 90 is 9.0.
    Cuda(u32),
    /// An AMD GPU, by the hexadecimal digits of its name: `0x90a` is gfx90a.
    Hip(u32),
    /// Any SYCL device, by the size of its sub-groups.
    Sycl(u32),
}

/// The AMD GPUs that run the same source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AmdFamily {
    /// gfx906: Radeon VII, MI50 and MI60.
    Gcn5,
    /// gfx908: MI100.
    Cdna1,
    /// gfx90a: MI200.
    Cdna2,
    /// gfx942 and gfx950: MI300 and MI350.
    Cdna3,
    /// gfx103x.
    Rdna2,
    /// gfx110x, and gfx115x (RDNA 3.5).
    Rdna3,
    /// gfx120x.
    Rdna4,
}

impl Architecture {
    /// Those that a release has code for.
    pub const RELEASED: [Self; 23] = {
        use Architecture::{Cuda, Hip, Sycl};
        [
            Cuda(75),
            Cuda(80),
            Cuda(86),
            Cuda(89),
            Cuda(90),
            Cuda(100),
            Cuda(120),
            Hip(0x906),
            Hip(0x908),
            Hip(0x90a),
            Hip(0x942),
            Hip(0x950),
            Hip(0x1030),
            Hip(0x1100),
            Hip(0x1101),
            Hip(0x1102),
            Hip(0x1103),
            Hip(0x1150),
            Hip(0x1151),
            Hip(0x1200),
            Hip(0x1201),
            Sycl(16),
            Sycl(32),
        ]
    };

    /// The plugin that serves it, as in `libggml-rs-cuda.so`.
    pub const fn vendor(self) -> &'static str {
        match self {
            Self::Cuda(_) => "cuda",
            Self::Hip(_) => "hip",
            Self::Sycl(_) => "sycl",
        }
    }

    /// The family of an AMD GPU that the kernels can be compiled for.
    pub const fn amd_family(self) -> Option<AmdFamily> {
        Some(match self {
            Self::Hip(0x906) => AmdFamily::Gcn5,
            Self::Hip(0x908) => AmdFamily::Cdna1,
            Self::Hip(0x90a) => AmdFamily::Cdna2,
            Self::Hip(0x942 | 0x950) => AmdFamily::Cdna3,
            Self::Hip(0x1030..=0x1036) => AmdFamily::Rdna2,
            Self::Hip(0x1100..=0x1103 | 0x1150..=0x1153) => AmdFamily::Rdna3,
            Self::Hip(0x1200 | 0x1201) => AmdFamily::Rdna4,
            _ => return None,
        })
    }

    /// The lanes that execute in step in its kernels.
    pub const fn warp_size(self) -> u32 {
        match self {
            Self::Hip(..0x1000) => 64,
            Self::Cuda(_) | Self::Hip(_) => 32,
            Self::Sycl(sub_group) => sub_group,
        }
    }

    /// Reads names separated by commas, semicolons or spaces, and sorts them without repeats.
    ///
    /// # Errors
    /// The first word that names no architecture.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, UnknownArchitecture> {
        let names = list.split([',', ';']).flat_map(str::split_whitespace);
        let mut architectures = names.map(str::parse).collect::<Result<Vec<Self>, _>>()?;
        architectures.sort_unstable();
        architectures.dedup();
        Ok(architectures)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(capability) => write!(f, "sm_{capability}"),
            Self::Hip(digits) => write!(f, "gfx{digits:x}"),
            Self::Sycl(sub_group) => write!(f, "sycl{sub_group}"),
        }
    }
}

/// A word that names no architecture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` names no architecture; names look like sm_86, gfx1100 or sycl16")]
pub struct UnknownArchitecture(String);

/// Takes the spellings of the vendors' tools too: `8.6`, `sm_90a`, `gfx90a:sramecc+:xnack-`.
impl FromStr for Architecture {
    type Err = UnknownArchitecture;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_lowercase();
        let parsed = if let Some(rest) = name.strip_prefix("gfx") {
            u32::from_str_radix(rest.split(':').next().unwrap_or(rest), 16).map(Self::Hip)
        } else if let Some(sub_group) = name.strip_prefix("sycl") {
            sub_group.parse().map(Self::Sycl)
        } else {
            let digits = name.trim_start_matches("sm").trim_start_matches('_');
            digits.trim_end_matches('a').replace('.', "").parse().map(Self::Cuda)
        };
        parsed.map_err(|_| UnknownArchitecture(text.trim().into()))
    }
}

#[cfg(test)]
mod tests {
    use super::Architecture::{self, Cuda, Hip};

    #[test]
    fn names_are_read_back() {
        for architecture in Architecture::RELEASED {
            assert_eq!(architecture.to_string().parse(), Ok(architecture));
        }
    }

    #[test]
    fn lists_are_read_as_people_write_them() {
        let list = Architecture::parse_list(" SM_90a, 8.6;12.0\tsm86,GFX90a:xnack-,\r\n");
        assert_eq!(list, Ok(vec![Cuda(86), Cuda(90), Cuda(120), Hip(0x90a)]));
        assert_eq!(Architecture::parse_list(" , "), Ok(vec![]));
        let error = Architecture::parse_list("90,hopper").unwrap_err().to_string();
        assert!(error.starts_with("`hopper` names no architecture"), "{error}");
    }
}
