//! The compiled kernels that a plugin embeds, and what the compiler said of each.

use ggml_rs_core::Architecture;

/// What one thread of a kernel needs. All zeros where the driver does the compiling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Its own 32-bit registers.
    pub registers: u32,
    /// Its own memory, for arrays and for values that found no register.
    pub local_bytes: u32,
    /// The part of that which is for such values.
    pub spilled_bytes: u32,
    /// Whether ptxas has given it all the registers that one block of its size can have.
    pub is_at_limit: bool,
}

impl Usage {
    /// Whether it keeps in memory what belongs in registers. Given a long run of arithmetic, ptxas
    /// schedules up to the limit and may then set a few addresses aside, which ones depending on its
    /// version. That costs less than any other kernel would, and does not count.
    pub fn spills(&self) -> bool {
        let allowed = if self.is_at_limit { 48 } else { 0 };
        self.local_bytes > allowed || self.spilled_bytes > allowed
    }
}

/// Drivers read an image's headers in place.
#[repr(C, align(16))]
pub struct Aligned<Bytes: ?Sized>(pub Bytes);

/// One compiled module.
pub struct Image {
    /// What the driver loads.
    pub code: &'static Aligned<[u8]>,
    /// Its kernels, by symbol.
    pub kernels: &'static [(&'static str, Usage)],
}

/// The catalogue, compiled for one architecture.
pub struct Target {
    /// What it was compiled for.
    pub architecture: Architecture,
    /// The symbols of the kernels that [spill](Usage::spills), for [`Caps`](ggml_rs_core::Caps).
    pub spilling: &'static [&'static str],
    /// The modules.
    pub images: &'static [Image],
}

impl Target {
    /// The architectures of `targets`, for a message.
    pub fn names(targets: &[Self]) -> String {
        targets.iter().map(|target| target.architecture.to_string()).collect::<Vec<_>>().join(", ")
    }

    /// The index in `images` of the module that has a kernel, and the kernel's usage.
    pub fn find(&self, symbol: &str) -> Option<(usize, Usage)> {
        self.images.iter().enumerate().find_map(|(index, image)| {
            image.kernels.iter().find(|kernel| kernel.0 == symbol).map(|kernel| (index, kernel.1))
        })
    }
}

/// The `&[Target]` that the calling crate's build script wrote, in rising order of architecture.
#[macro_export]
macro_rules! include_targets {
    () => {{
        use ::ggml_rs_core::Architecture::*;
        use $crate::{Aligned, Image, Target, Usage};
        include!(concat!(env!("OUT_DIR"), "/targets.rs"))
    }};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_bytes_are_excused_only_where_no_register_is_left() {
        let spills = |bytes, is_at_limit| {
            Usage { registers: 128, local_bytes: bytes, spilled_bytes: bytes, is_at_limit }.spills()
        };
        assert_eq!([0, 8, 48, 52].map(|bytes| spills(bytes, true)), [false, false, false, true]);
        assert_eq!([0, 8].map(|bytes| spills(bytes, false)), [false, true]);
    }
}
