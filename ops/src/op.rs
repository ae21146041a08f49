//! What every op can do.

use std::any::Any;
use std::fmt::Debug;

use ggml_rs_core::{Caps, Refusal};

use crate::Plan;
use crate::fusion::hazard::Footprint;

/// One unit of work: a ggml node, or several fused. Its output has at least one element.
pub trait Op: Any + Debug {
    /// The default way to compute it on a card. It is pure, so `supports_op` and compute agree.
    ///
    /// # Errors
    /// If no kernel computes the op rightly there.
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal>;

    /// Every way that is worth checking and timing.
    fn candidates(&self, caps: &Caps) -> Vec<Plan> {
        self.plan(caps).into_iter().collect()
    }

    /// The memory that it uses. Without this it is never fused, and nothing is moved past it.
    fn footprint(&self) -> Option<Footprint> {
        None
    }
}

impl dyn Op {
    /// The op, if it is a `T`.
    pub fn downcast<T: Op>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}
