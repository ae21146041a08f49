//! What a plugin finds on this machine, told to `ggml-rs` without any host.
//!
//! A plugin exports only ggml's two entry points. So the tool sets [`VARIABLE`] and calls
//! `ggml_backend_score`, which then prints `Ok` of a [`Survey`] as one line of JSON.

use std::path::PathBuf;

use ggml_rs_kernels_common::{DeviceInfo, Vendor};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;
use crate::{logging, profile};

/// Asks for a survey in place of a score. Only a tool of the same version can read the answer.
pub const VARIABLE: &str = "GGML_RS_SURVEY";

/// One plugin's view of the machine.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The plugin's version.
    pub version: String,
    /// What the names of ggml's own devices for the same cards start with.
    pub stock_name: Option<String>,
    /// The cards, or why there are none.
    pub cards: Result<Vec<CardFacts>, String>,
}

/// What is known of a card before it is used.
#[derive(Serialize, Deserialize)]
pub struct CardFacts {
    /// Its name in ggml.
    pub name: String,
    /// The product name.
    pub description: String,
    /// The code that runs on it.
    pub architecture: String,
    /// The driver or runtime and its version.
    pub driver: String,
    /// Whether it shares the host's memory.
    pub integrated: bool,
    /// Where its choices of kernel come from.
    pub tuning: Tuning,
}

/// Where a card's choices of kernel come from.
#[derive(Serialize, Deserialize)]
pub enum Tuning {
    /// The defaults, which were measured on such a card.
    Measured,
    /// The profile in this file.
    Profile(PathBuf),
    /// The defaults, which are guesses for this card.
    Unmeasured,
    /// The defaults, because its profile cannot be used for this reason.
    BadProfile(String),
}

pub(crate) fn print(vendor: Vendor) {
    logging::start();
    let cards = Settings::from_env(vendor).and_then(|settings| {
        let devices = (vendor.enumerate)().map_err(|error| error.to_string())?;
        Ok((0..)
            .zip(devices)
            .map(|(index, device)| facts(vendor, index, device.info(), &settings))
            .collect())
    });
    let survey = Survey {
        version: env!("CARGO_PKG_VERSION").into(),
        stock_name: vendor.stock_name.map(Into::into),
        cards,
    };
    let answer = serde_json::to_string(&Ok::<_, ()>(survey));
    println!("{}", answer.expect("a survey is plain data"));
}

fn facts(vendor: Vendor, index: usize, info: &DeviceInfo, settings: &Settings) -> CardFacts {
    CardFacts {
        name: format!("{}{index}", vendor.name),
        description: info.description.clone(),
        architecture: info.caps.architecture.to_string(),
        driver: info.driver.clone(),
        integrated: info.integrated,
        tuning: tuning(profile::find(vendor, info, settings)),
    }
}

fn tuning(profile::Tuning { found, policy, .. }: profile::Tuning) -> Tuning {
    match (found.profile, found.path) {
        (Err(fault), _) => Tuning::BadProfile(fault.to_string()),
        (Ok(Some(_)), Some(path)) => Tuning::Profile(path),
        _ if policy.is_measured() => Tuning::Measured,
        _ => Tuning::Unmeasured,
    }
}
