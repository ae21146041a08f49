//! What the plugin finds on this machine, which it can tell with no host.

use std::collections::BTreeSet;

use ggml_rs_kernels_common::{DeviceInfo, Vendor};
use ggml_rs_tuning::Text;
use ggml_rs_tuning::case::{Case, MatmulCase};
use ggml_rs_tuning::query::{CardFacts, Machine, Tuning};

use crate::profile;
use crate::settings::Settings;

pub fn describe(vendor: Vendor) -> Machine {
    let cards = Settings::from_env(vendor).and_then(|settings| {
        let devices = (vendor.enumerate)().map_err(|error| error.to_string())?;
        Ok((0..)
            .zip(devices)
            .map(|(index, device)| facts(vendor, index, device.info(), &settings))
            .collect())
    });
    Machine {
        version: env!("CARGO_PKG_VERSION").into(),
        stock_name: vendor.stock_name.map(Into::into),
        cards,
    }
}

fn facts(vendor: Vendor, index: usize, info: &DeviceInfo, settings: &Settings) -> CardFacts {
    let profile::Tuning { identity, found, policy, .. } = profile::find(vendor, info, settings);
    let tuned: BTreeSet<_> = policy.tables.iter().flat_map(|table| table.keys()).collect();
    CardFacts {
        name: format!("{}{index}", vendor.name),
        description: info.description.clone(),
        architecture: info.caps.architecture.to_string(),
        driver: info.driver.clone(),
        integrated: info.integrated,
        tuning: match (&found.profile, &found.path) {
            (Err(fault), _) => Tuning::BadProfile(fault.to_string()),
            (Ok(Some(_)), Some(path)) => Tuning::Profile(path.clone()),
            _ if info.caps.is_measured() => Tuning::Measured,
            _ => Tuning::Unmeasured,
        },
        tuned: tuned
            .into_iter()
            .map(|key| Text(Case::Matmul(MatmulCase { key, tokens: 1 })))
            .collect(),
        models: policy
            .models
            .iter()
            .map(|it| (Text(it.weights.clone()), it.is_left_to_stock))
            .collect(),
        advice: found.advice(Some(&identity)),
        profile_path: found.path,
        identity,
    }
}
