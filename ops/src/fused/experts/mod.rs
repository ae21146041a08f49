//! One token's experts, from the router's logits to the layer's result, in two launches.
//!
//! | Launch | Does |
//! |---|---|
//! | `experts_up` | The routing; gate, up and their GLU, of the routed experts and the shared one |
//! | `experts_down` | The routing again, so that it can fetch its weights early; down; the weighted sum, the shared expert's gate and the residual |
//!
//! Apart they are four to nine launches, and no weight of the routed experts can be requested until
//! the launch before has ended.

pub mod args;
pub(crate) mod cases;
mod fusion;
mod op;
mod plan;

use crate::Family;

pub use self::op::{Experts, Network, Shared};

pub(crate) const FAMILY: Family = Family {
    kernels: plan::kernels,
    keep: fusion::keep,
    absorb: fusion::absorb,
    ..Family::named("experts")
};
