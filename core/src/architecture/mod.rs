//! Instruction sets: their names, and the table of what each can do.
//!
//! Other code asks an architecture for a limit or a [`Feature`], and never compares its number.

mod cards;
mod spec;
mod table;

use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

pub use self::cards::lacks_tensor_cores;
pub use self::spec::{Feature, MatrixUnit, SharedMemory, Spec, Support};
use self::table::{BASELINE, TABLE};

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

/// The released architectures, followed by padding, and how many they are.
const RELEASED: ([Architecture; TABLE.len()], usize) = {
    let (mut list, mut count, mut row) = ([BASELINE.architecture; TABLE.len()], 0, 0);
    while row < TABLE.len() {
        if TABLE[row].support as u8 >= Support::Released as u8 {
            list[count] = TABLE[row].architecture;
            count += 1;
        }
        row += 1;
    }
    (list, count)
};

impl Architecture {
    /// Those that a release has code for.
    pub const RELEASED: [Self; RELEASED.1] = *RELEASED.0.first_chunk().unwrap();

    /// Those that kernels can be built for, in rising order.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        TABLE.iter().map(|spec| spec.architecture)
    }

    /// Those of a vendor whose kernels the tests run, its default first.
    pub fn tested(vendor: &str) -> Vec<Self> {
        let is_tested = |it: &Self| it.vendor() == vendor && it.spec().support >= Support::Tested;
        let mut tested: Vec<_> = Self::all().filter(is_tested).collect();
        tested.sort_by_key(|it| Reverse(it.spec().support));
        tested
    }

    /// Its row of the table. One that has no row has no features and no [`Support`].
    pub const fn spec(self) -> &'static Spec {
        let mut rows = TABLE;
        while let [spec, rest @ ..] = rows {
            match (self, spec.architecture) {
                (Self::Cuda(a), Self::Cuda(b))
                | (Self::Hip(a), Self::Hip(b))
                | (Self::Sycl(a), Self::Sycl(b))
                    if a == b =>
                {
                    return spec;
                }
                _ => rows = rest,
            }
        }
        &BASELINE
    }

    /// Whether it has a feature.
    pub fn has(self, feature: Feature) -> bool {
        self.spec().features.contains(&feature)
    }

    /// Whether kernels can be built for it.
    ///
    /// # Errors
    /// If it has no row.
    pub fn require_support(self) -> Result<(), UnsupportedArchitecture> {
        if self.spec().support == Support::None {
            Err(UnsupportedArchitecture(self))
        } else {
            Ok(())
        }
    }

    /// Whether its cards run machine code for `code`. NVIDIA's runs on later minor versions of its
    /// major version, which need no row for that.
    pub fn runs(self, code: Self) -> bool {
        match (self, code) {
            (Self::Cuda(card), Self::Cuda(code)) => card / 10 == code / 10 && card >= code,
            _ => self == code,
        }
    }

    /// The best of `codes` that its cards [run](Self::runs).
    pub fn best_of(self, codes: impl IntoIterator<Item = Self>) -> Option<Self> {
        codes.into_iter().filter(|&code| self.runs(code)).max()
    }

    /// The plugin that serves it, as in `libggml-rs-cuda.so`.
    pub const fn vendor(self) -> &'static str {
        match self {
            Self::Cuda(_) => "cuda",
            Self::Hip(_) => "hip",
            Self::Sycl(_) => "sycl",
        }
    }

    /// The lanes that execute in step in its kernels.
    pub const fn warp_size(self) -> u32 {
        self.spec().warp_size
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

/// An architecture that has no row in the table.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are no kernels for {0}, only for {list}", list = self.alternatives())]
pub struct UnsupportedArchitecture(Architecture);

impl UnsupportedArchitecture {
    fn alternatives(&self) -> String {
        let others = Architecture::all().filter(|other| other.vendor() == self.0.vendor());
        others.map(|other| other.to_string()).collect::<Vec<_>>().join(", ")
    }
}

/// A word that names no architecture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` names no architecture; names look like sm_86, 8.6, gfx1100, sycl16 or rtx4090")]
pub struct UnknownArchitecture(String);

/// Takes a card's name, and the spellings of the vendors' tools too: `8.6`, `sm_90a`, `compute_120f`,
/// `gfx90a:sramecc+:xnack-`.
impl FromStr for Architecture {
    type Err = UnknownArchitecture;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_lowercase();
        let parsed = if let Some(rest) = name.strip_prefix("gfx") {
            u32::from_str_radix(rest.split(':').next().unwrap_or(rest), 16).ok().map(Self::Hip)
        } else if let Some(sub_group) = name.strip_prefix("sycl") {
            sub_group.parse().ok().map(Self::Sycl)
        } else {
            cards::find(&name).or_else(|| compute_capability(&name).map(Self::Cuda))
        };
        parsed.ok_or_else(|| UnknownArchitecture(text.trim().into()))
    }
}

/// A larger number is more likely a card that [`cards`] does not know.
const CAPABILITIES: Range<u32> = 10..400;

fn compute_capability(name: &str) -> Option<u32> {
    let digits = ["sm", "compute"].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    let digits = digits.trim_start_matches(['_', '-', ' ']).trim_end_matches(['a', 'f']);
    digits.replace('.', "").parse().ok().filter(|number| CAPABILITIES.contains(number))
}

#[cfg(test)]
mod tests {
    use super::Architecture::{self, Cuda, Hip};
    use super::Support;

    #[test]
    fn rows_are_in_order_and_each_vendor_has_one_default() {
        assert!(Architecture::all().is_sorted_by(|a, b| a < b));
        let defaults = Architecture::all().filter(|it| it.spec().support == Support::Default);
        assert!(defaults.eq(["cuda", "hip", "sycl"].map(|it| Architecture::tested(it)[0])));
    }

    #[test]
    fn an_architecture_with_no_row_is_refused_with_the_alternatives() {
        assert!(Architecture::all().all(|it| it.require_support().is_ok()));
        let error = Cuda(70).require_support().unwrap_err().to_string();
        assert!(error.starts_with("there are no kernels for sm_70, only for sm_75, "), "{error}");
        assert!(!error.contains("gfx"), "{error}");
    }

    #[test]
    fn names_are_read_back() {
        for architecture in Architecture::all() {
            assert_eq!(architecture.to_string().parse(), Ok(architecture));
        }
    }

    #[test]
    fn lists_are_read_as_people_write_them() {
        let list = Architecture::parse_list(" SM_90a, 8.6;compute_120f\tsm86,GFX90a:xnack-,\r\n");
        assert_eq!(list, Ok(vec![Cuda(86), Cuda(90), Cuda(120), Hip(0x90a)]));
        assert_eq!(Architecture::parse_list(" , "), Ok(vec![]));
        let error = Architecture::parse_list("90,hopper").unwrap_err().to_string();
        assert!(error.starts_with("`hopper` names no architecture"), "{error}");
    }
}
