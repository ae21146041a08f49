//! Gated linear units, which are an op and an epilogue of matmuls.

use bytemuck::{Pod, Zeroable};

/// How a gated linear unit combines gate `g` and up `u`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `g * sigmoid(g) * u`
    SwiGlu,
    /// `G * sigmoid(G) * U`, where `G = min(g, limit)` and `U` is `u` clamped to the limit.
    SwiGluClamp {
        /// The clamp.
        limit: f32,
    },
    /// `G * sigmoid(alpha * G) * (U + 1)`, with `G` and `U` as above.
    SwiGluOai {
        /// The sigmoid's slope.
        alpha: f32,
        /// The clamp.
        limit: f32,
    },
    /// `gelu(g) * u`, with the tanh approximation.
    GeGlu,
}

/// The constants of a gated linear unit. With gate `G` and up `U` clamped to the limit, every
/// variant is `G * sigmoid((slope + curvature * G^2) * G) * (U + up_offset)`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct GluArgs {
    pub slope: f32,
    pub curvature: f32,
    pub limit: f32,
    pub up_offset: f32,
}

impl From<Activation> for GluArgs {
    fn from(activation: Activation) -> Self {
        let plain = Self { slope: 1.0, curvature: 0.0, limit: f32::INFINITY, up_offset: 0.0 };
        match activation {
            Activation::SwiGlu => plain,
            Activation::SwiGluClamp { limit } => Self { limit, ..plain },
            Activation::SwiGluOai { alpha, limit } => {
                Self { slope: alpha, limit, up_offset: 1.0, ..plain }
            }
            // The tanh approximation, with tanh(x) = 2 * sigmoid(2x) - 1.
            Activation::GeGlu => {
                let slope = 2.0 * std::f32::consts::FRAC_2_PI.sqrt();
                Self { slope, curvature: 0.044_715 * slope, ..plain }
            }
        }
    }
}
