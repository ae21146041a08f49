//! The plugin's list of devices.

use std::ffi::{CString, c_char};
use std::ptr;

use ggml_rs_ffi::{Host, Object, RegistryInterface, raw};
use ggml_rs_kernels_common::Vendor;

use super::gpu::{GPUS, gpus};
use super::{device, precedence, query};
use crate::card::{Card, c_string};
use crate::settings::Settings;
use crate::{error, logging, stock};

const INTERFACE: RegistryInterface = RegistryInterface {
    get_name: Some(get_name),
    get_device_count: Some(get_device_count),
    get_device: Some(get_device),
    get_proc_address: Some(query::get_proc_address),
};

/// Makes the one registry, which lasts as long as the process.
pub fn create(host: &'static Host, vendor: Vendor) -> *mut raw::Registry {
    tracing::debug!("the host has the layout of {}", host.layout().name);
    let registry = host.new_registry(&INTERFACE, c_string(vendor.name));
    GPUS.get_or_init(|| {
        let cards = cards(host, vendor).unwrap_or_else(|cause| {
            tracing::warn!("no {} devices: {cause}", vendor.name);
            Vec::new()
        });
        cards.into_iter().inspect(announce).map(|card| device::create(card, registry)).collect()
    });
    // SAFETY: the plugin is linked so that it is never unloaded.
    unsafe { libc::atexit(report_at_exit) };
    registry
}

fn cards(host: &'static Host, vendor: Vendor) -> Result<Vec<Card>, String> {
    let settings = Settings::from_env(vendor)?;
    // First, so that we use the runtime that it brings.
    stock::load_companion(host, vendor)?;
    let devices = (vendor.enumerate)().map_err(|error| error.to_string())?;
    let card = |(index, device)| Card::new(host, vendor, index, device, &settings);
    Ok(devices.into_iter().enumerate().map(card).collect())
}

fn announce(card: &Card) {
    let info = card.device.info();
    tracing::info!(target: logging::DEVICES, "{card}: {}, {}", info.description, info.caps.architecture);
    card.tuning.announce(card);
}

/// Many programs exit without freeing their backends.
extern "C" fn report_at_exit() {
    let _ = error::contain(|| gpus().iter().for_each(|gpu| gpu.card.report()));
    let _ = error::contain(precedence::warn_if_unused);
}

unsafe extern "C" fn get_name(registry: *mut raw::Registry) -> *const c_char {
    // SAFETY: ggml's contract.
    unsafe { Object::<CString>::state(registry) }.as_ptr()
}

extern "C" fn get_device_count(_: *mut raw::Registry) -> usize {
    gpus().len()
}

extern "C" fn get_device(_: *mut raw::Registry, index: usize) -> *mut raw::Device {
    gpus().get(index).map_or(ptr::null_mut(), |gpu| gpu.device.0)
}
