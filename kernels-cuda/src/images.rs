//! The compiled kernels that are embedded in the library.

use ggml_rs_core::Architecture;
use ggml_rs_kernels_common::{Target, include_targets};

pub(crate) static TARGETS: &[Target] = include_targets!();

/// The best of `built` for a card.
pub(crate) fn best_match(built: &[Target], card: u32) -> Option<&Target> {
    built.iter().rfind(|target| Architecture::Cuda(card).runs(target.architecture))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_gets_the_newest_code_of_its_own_generation() {
        let built = [75, 80, 86, 90, 120].map(Architecture::Cuda).map(|architecture| Target {
            architecture,
            spilling: &[],
            images: &[],
        });
        let best = |card| best_match(&built, card).map(|target| target.architecture.to_string());
        assert_eq!(best(80).unwrap(), "sm_80");
        assert_eq!(best(89).unwrap(), "sm_86");
        assert_eq!(best(121).unwrap(), "sm_120");
        assert_eq!([best(70), best(100)], [None, None]);
    }
}
