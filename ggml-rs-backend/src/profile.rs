//! A card's profile, and the policy that follows from it.

use std::fmt::Display;
use std::sync::Once;

use ggml_rs_core::Kernel;
use ggml_rs_dispatch::{Decision, Policy, Rules};
use ggml_rs_ffi::Node;
use ggml_rs_kernels_common::{DeviceInfo, Target, Vendor};
use ggml_rs_ops::identify;
use ggml_rs_ops::matmul::Matmul;
use ggml_rs_tuning::Text;
use ggml_rs_tuning::explain::Usage;
use ggml_rs_tuning::profile::Identity;
use ggml_rs_tuning::store::Found;
use xxhash_rust::xxh3::Xxh3Default;

use crate::counters::Fate;
use crate::graph::partition::UNMEASURED;
use crate::logging;
use crate::settings::Settings;

/// What was found for one card, once, as the plugin was loaded. Nothing is ever measured here.
pub struct Tuning {
    pub identity: Identity,
    pub found: Found,
    /// The user's rules over the profile over the defaults.
    pub policy: Policy,
    /// The code that runs on the card.
    pub target: Option<&'static Target>,
    notice: Once,
    unmet_rule: Once,
}

pub fn find(vendor: Vendor, info: &DeviceInfo, settings: &Settings) -> Tuning {
    let DeviceInfo { description, driver, caps, .. } = info;
    let target = vendor.targets.iter().find(|target| target.architecture == caps.architecture);
    let mut kernels = Xxh3Default::new();
    target.iter().flat_map(|target| target.images).for_each(|image| kernels.update(&image.code.0));
    let identity = Identity {
        device: description.clone(),
        architecture: Text(caps.architecture),
        processors: caps.sms,
        driver: driver.clone(),
        kernels: format!("{:016x}", kernels.digest()),
    };
    let found = Found::at(&settings.profiles, Some(&identity), caps);
    let policy = Policy { rules: settings.rules.clone(), ..found.policy(description, caps) };
    Tuning { identity, found, policy, target, notice: Once::new(), unmet_rule: Once::new() }
}

impl Tuning {
    /// Says which profile is in use, or why it is not.
    pub fn announce(&self, card: &dyn Display) {
        match (&self.found.profile, &self.found.path) {
            (Err(fault), _) => tracing::warn!(
                "{card}: ignoring the profile {fault}; the defaults apply until it is mended or \
                 `ggml-rs tune` writes a new one"
            ),
            (Ok(Some(_)), Some(path)) => {
                tracing::info!("{card} has the profile {}", path.display())
            }
            (Ok(_), _) => {}
        }
        for advice in self.found.advice(Some(&self.identity)) {
            tracing::warn!("{card}: {advice}");
        }
    }

    /// Tells the user, once, if a rule of theirs cannot apply to `node`.
    pub fn check_rules(&self, card: &dyn Display, node: Node<'_>) {
        if self.policy.rules == Rules::default() || self.unmet_rule.is_completed() {
            return;
        }
        let Ok((family, op)) = identify(node) else { return };
        if let Ok(Decision { unmet: Some(rule), .. }) = self.policy.decide_in(family, &*op) {
            let others = || Vec::from_iter(self.policy.main_functions(&*op)).join("; ");
            self.unmet_rule.call_once(|| {
                tracing::warn!(
                    "{card}: the rule `{rule}` of GGML_RS_FORCE cannot apply to \"{}\", so the \
                     default runs there; these could: {}",
                    node.name(),
                    op.downcast().map_or_else(others, |op| self.policy.valid_choices(op))
                );
            });
        }
    }

    /// Tells the user, once, if `node` went to stock only because nobody has timed it here.
    pub fn notice(&self, card: &dyn Display, node: Node<'_>, fate: Fate) {
        if fate != Fate::Delegated(UNMEASURED) || self.notice.is_completed() {
            return;
        }
        if Matmul::of(node).is_some_and(|op| self.policy.awaits_tuning(&op)) {
            self.notice.call_once(|| {
                tracing::info!(
                    target: logging::DEVICES,
                    "{card}: matmuls that were not measured on this card stay with the stock \
                     backend; `ggml-rs tune --model FILE` unlocks those on which we are faster"
                );
            });
        }
    }
}

/// What the compiler said of `kernel`.
pub fn usage(target: Option<&Target>, kernel: &Kernel) -> Option<Usage> {
    let (_, usage) = target?.find(&kernel.symbol())?;
    Some(Usage {
        registers: usage.registers,
        local_bytes: usage.local_bytes,
        spilled_bytes: usage.spilled_bytes,
    })
}
