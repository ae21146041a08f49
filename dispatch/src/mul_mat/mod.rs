//! Placeholder.
#![allow(missing_docs)]
use crate::*;
#[derive(Clone, Debug, PartialEq)]
pub struct MulMatPlan {
    pub standing: Standing,
}
impl MulMatPlan {
    pub fn scratch_bytes(&self) -> u64 {
        0
    }
}
impl std::fmt::Display for MulMatPlan {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ok(())
    }
}
pub(crate) fn plan(_: &MulMat, _: &Caps) -> Result<MulMatPlan, Refusal> {
    Err(Refusal::Unsupported("no kernel"))
}
pub(crate) fn kernels() -> Vec<Kernel> {
    Vec::new()
}
