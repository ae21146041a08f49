//! The child process that owns a device.
//!
//! It first writes its [`Identity`], or why it has none. Then it answers each case name on its
//! standard input with an [`Outcome`]. Every message is one line of JSON.

use std::io::{Write, stdin, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggml_rs_client::{Device, Host, case};
use serde::{Deserialize, Serialize};

use super::measure::{Outcome, measure};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    pub host: PathBuf,
    #[arg(long)]
    pub plugin: Option<PathBuf>,
    #[arg(long)]
    pub device: Option<String>,
}

/// What a worker measures on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub device: String,
    pub description: String,
    pub ggml: String,
}

pub type Greeting = Result<Identity, String>;

pub fn run(options: &Options) -> Result<()> {
    let device = match open_device(options) {
        Ok(device) => device,
        Err(error) => return send(&Greeting::Err(format!("{error:#}"))),
    };
    let ggml = device.host().version();
    send(&Greeting::Ok(Identity {
        device: device.name(),
        description: device.description(),
        ggml,
    }))?;
    for line in stdin().lines() {
        for case in case::parse(&line?)? {
            send(&measure(device, case).unwrap_or_else(Outcome::failed))?;
        }
    }
    Ok(())
}

fn open_device(options: &Options) -> Result<Device> {
    let host = Host::open(&options.host)?;
    host.load_backends()?;
    if let Some(plugin) = &options.plugin {
        host.load_plugin(plugin)?;
    }
    let first = |wanted: fn(&Device) -> bool| host.devices().into_iter().find(wanted);
    match (&options.device, &options.plugin) {
        (Some(name), _) => host.device(name),
        (None, Some(_)) => first(Device::is_ours).context("the plugin found no device"),
        (None, None) => first(Device::is_gpu).map_or_else(|| host.device("CPU"), Ok),
    }
}

fn send(message: &impl Serialize) -> Result<()> {
    Ok(writeln!(stdout(), "{}", serde_json::to_string(message)?)?)
}
