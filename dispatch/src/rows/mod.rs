//! Placeholder.
#![allow(missing_docs)]
use crate::*;
#[derive(Clone, Debug, PartialEq)]
pub struct RowsPlan {
    pub standing: Standing,
}
impl RowsPlan {
    pub fn scratch_bytes(&self) -> u64 {
        0
    }
}
impl std::fmt::Display for RowsPlan {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ok(())
    }
}
pub(crate) fn plan(_: &Op, _: &Caps) -> Result<RowsPlan, Refusal> {
    Err(Refusal::Unsupported("no kernel"))
}
pub(crate) fn kernels() -> Vec<Kernel> {
    Vec::new()
}
