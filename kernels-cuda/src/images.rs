//! The compiled kernels that are embedded in the library, and which of them a card gets.

use std::env;

use ggml_rs_core::{Architecture, Feature};
use ggml_rs_kernels_common::{Target, include_targets};

pub(crate) static TARGETS: &[Target] = include_targets!();

/// Names the architecture whose kernels, policy and limits a card is to run.
const VARIABLE: &str = "GGML_RS_ARCH";

/// What a build holds.
pub(crate) struct Build<'a> {
    targets: &'a [Target],
    /// The one card that all their machine code is for, in a build that tests them on it.
    compiled_for: Option<Architecture>,
}

/// The architecture that the user has asked for.
pub(crate) fn requested() -> Result<Option<Architecture>, String> {
    let name = env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
    let parsed = (!name.trim().is_empty()).then(|| name.parse());
    parsed.transpose().map_err(|error| format!("{VARIABLE}: {error}"))
}

impl<'a> Build<'a> {
    pub(crate) fn embedded() -> Self {
        Self { targets: TARGETS, compiled_for: env!("COMPILED_FOR").parse().ok() }
    }

    /// The code for `card`, or for the architecture that it is to run as.
    pub(crate) fn choose(
        &self,
        card: Architecture,
        requested: Option<Architecture>,
    ) -> Result<&'a Target, String> {
        let loadable: Vec<_> = self.targets.iter().filter(|it| self.loads(card, it)).collect();
        let best = |wanted: Architecture| loadable.iter().rfind(|it| wanted.runs(it.architecture));
        let found = match requested {
            Some(requested) => best(requested),
            None => best(card).or(loadable.iter().rfind(|it| it.architecture < card)),
        };
        found.copied().ok_or_else(|| match requested {
            Some(requested) if !loadable.is_empty() => {
                let names: Vec<_> = loadable.iter().map(|it| it.architecture.to_string()).collect();
                let names = names.join(", ");
                format!(
                    "{card}, and cannot run as {requested}; {VARIABLE} may be {names}, or unset"
                )
            }
            _ => {
                let built = Target::names(self.targets);
                format!("{card}, and this build has code for {built} only (see GGML_RS_CUDA_ARCHS)")
            }
        })
    }

    fn loads(&self, card: Architecture, &Target { architecture, .. }: &Target) -> bool {
        match self.compiled_for.unwrap_or(architecture) {
            code if architecture.has(Feature::Wgmma) => card == code,
            code if card.runs(code) => true,
            code => self.compiled_for.is_none() && code.spec().ships_ptx && card > code,
        }
    }
}

#[cfg(test)]
mod tests {
    use ggml_rs_core::Architecture::{Cuda, Hip};

    use super::*;

    fn choose(compiled_for: Option<u32>, card: u32, requested: Option<Architecture>) -> String {
        let targets = [75, 80, 86, 90, 120].map(Cuda).map(|architecture| Target {
            architecture,
            spilling: &[],
            images: &[],
        });
        let build = Build { targets: &targets, compiled_for: compiled_for.map(Cuda) };
        build.choose(Cuda(card), requested).map_or_else(|it| it, |it| it.architecture.to_string())
    }

    #[test]
    fn a_card_gets_the_newest_code_of_its_own_generation_or_else_ptx() {
        let chosen = [80, 89, 90, 121, 100, 130].map(|card| choose(None, card, None));
        assert_eq!(chosen, ["sm_80", "sm_86", "sm_90", "sm_120", "sm_86", "sm_120"]);
        assert!(choose(None, 70, None).contains("has code for sm_75, sm_80, "));
    }

    #[test]
    fn a_card_runs_as_an_older_one() {
        assert_eq!([75, 89].map(|it| choose(None, 90, Some(Cuda(it)))), ["sm_75", "sm_86"]);
        for absent in [Cuda(80), Cuda(120), Hip(0x1100)] {
            let error = choose(None, 90, Some(absent));
            assert!(error.ends_with("may be sm_75, sm_86, sm_90, or unset"), "{error}");
        }
    }

    #[test]
    fn a_build_for_one_card_runs_on_it_as_any() {
        assert_eq!([80, 120].map(|it| choose(Some(90), 90, Some(Cuda(it)))), ["sm_80", "sm_120"]);
        assert_eq!(choose(Some(90), 90, None), "sm_90");
        assert!(choose(Some(90), 120, None).contains("has code for"));
    }
}
