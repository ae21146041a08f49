//! Placeholder.
#![allow(missing_docs)]
use crate::*;
#[derive(Clone, Debug, PartialEq)]
pub struct TopKPlan {
    pub standing: Standing,
}
impl TopKPlan {
    pub fn scratch_bytes(&self) -> u64 {
        0
    }
}
impl std::fmt::Display for TopKPlan {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ok(())
    }
}
pub(crate) fn plan(_: &TopK, _: &Caps) -> Result<TopKPlan, Refusal> {
    Err(Refusal::Unsupported("no kernel"))
}
pub(crate) fn kernels() -> Vec<Kernel> {
    Vec::new()
}
