//! Element formats and their block sizes. Ids, names and sizes are those of GGUF files.

use std::fmt;
use std::str::FromStr;

use crate::text::{BadText, named};

macro_rules! formats {
    ($($variant:ident = $id:literal, $name:literal, $elements:literal, $bytes:literal;)*) => {
        /// How a tensor's elements are stored. The discriminant is the GGUF type id.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[allow(non_camel_case_types)]
        #[repr(u32)]
        pub enum Format {
            $(#[doc = concat!("`", $name, "`")] $variant = $id,)*
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that ggml prints.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// The type that decodes this format in `kernels-common/device/formats`.
            pub const fn decoder(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant)),* }
            }

            /// Elements in one block.
            pub const fn block_elements(self) -> u64 {
                match self { $(Self::$variant => $elements),* }
            }

            /// Bytes in one block.
            pub const fn block_bytes(self) -> u64 {
                match self { $(Self::$variant => $bytes),* }
            }
        }
    };
}

formats! {
    F32 = 0, "f32", 1, 4;
    F16 = 1, "f16", 1, 2;
    Q4_0 = 2, "q4_0", 32, 18;
    Q4_1 = 3, "q4_1", 32, 20;
    Q5_0 = 6, "q5_0", 32, 22;
    Q5_1 = 7, "q5_1", 32, 24;
    Q8_0 = 8, "q8_0", 32, 34;
    Q2_K = 10, "q2_K", 256, 84;
    Q3_K = 11, "q3_K", 256, 110;
    Q4_K = 12, "q4_K", 256, 144;
    Q5_K = 13, "q5_K", 256, 176;
    Q6_K = 14, "q6_K", 256, 210;
    IQ2_XXS = 16, "iq2_xxs", 256, 66;
    IQ2_XS = 17, "iq2_xs", 256, 74;
    IQ3_XXS = 18, "iq3_xxs", 256, 98;
    IQ1_S = 19, "iq1_s", 256, 50;
    IQ4_NL = 20, "iq4_nl", 32, 18;
    IQ3_S = 21, "iq3_s", 256, 110;
    IQ2_S = 22, "iq2_s", 256, 82;
    IQ4_XS = 23, "iq4_xs", 256, 136;
    I8 = 24, "i8", 1, 1;
    I16 = 25, "i16", 1, 2;
    I32 = 26, "i32", 1, 4;
    I64 = 27, "i64", 1, 8;
    IQ1_M = 29, "iq1_m", 256, 56;
    BF16 = 30, "bf16", 1, 2;
    MXFP4 = 39, "mxfp4", 32, 17;
    NVFP4 = 40, "nvfp4", 64, 36;
    Q1_0 = 41, "q1_0", 128, 18;
    Q2_0 = 42, "q2_0", 64, 18;
    F8_E4M3 = 43, "f8_e4m3", 1, 1;
}

impl Format {
    /// The format with this GGUF type id.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&f| f as u32 == id)
    }

    /// Whether elements share a scale in blocks.
    pub const fn is_quantized(self) -> bool {
        self.block_elements() > 1
    }

    /// Whether this is F32, F16 or BF16.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    /// Bytes in a packed row of `elements`.
    pub const fn row_bytes(self, elements: u64) -> u64 {
        elements / self.block_elements() * self.block_bytes()
    }

    /// The alignment of every block in a packed tensor, up to that of the widest load. Decoders
    /// rely on it.
    pub const fn alignment(self) -> u64 {
        1 << (self.block_bytes() | 16).trailing_zeros()
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The formats that weights can have.
impl FromStr for Format {
    type Err = BadText;

    fn from_str(text: &str) -> Result<Self, BadText> {
        let formats =
            Self::ALL.iter().filter(|f| !matches!(f, Self::I8 | Self::I16 | Self::I32 | Self::I64));
        named(text, formats.map(|&format| (format.name(), format)))
    }
}

/// The quantized formats that have a decoder, and so every kind of matmul kernel.
pub const QUANTIZED: &[Format] = &[
    Format::Q1_0,
    Format::Q2_0,
    Format::Q4_0,
    Format::Q4_1,
    Format::Q5_0,
    Format::Q5_1,
    Format::Q8_0,
    Format::Q2_K,
    Format::Q3_K,
    Format::Q4_K,
    Format::Q5_K,
    Format::Q6_K,
    Format::IQ1_S,
    Format::IQ1_M,
    Format::IQ2_XXS,
    Format::IQ2_XS,
    Format::IQ2_S,
    Format::IQ3_XXS,
    Format::IQ3_S,
    Format::IQ4_NL,
    Format::IQ4_XS,
    Format::MXFP4,
    Format::NVFP4,
];

/// The formats of weights that hold one floating-point number per element.
pub const FLOATS: &[Format] = &[Format::F32, Format::F16, Format::BF16, Format::F8_E4M3];
