//! The host, plugin and device that a command works on.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use ggml_rs_client::{Device, Host, OldHost, Plugin};

use crate::arguments;
use crate::locate::{self, PluginChoice, host_on_path};

/// As the user gives them.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The folder with the host's libggml: llama.cpp's build/bin, or an install prefix [default:
    /// that of the llama.cpp on PATH]
    #[arg(long, value_name = "DIR", value_parser = arguments::host())]
    pub host: Option<PathBuf>,
    #[command(flatten)]
    pub plugins: PluginChoice,
    /// The device; also -dev [default: the plugin's first]
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
}

/// With the defaults filled in. A worker is given this on its command line.
#[derive(clap::Args, Clone)]
pub struct Target {
    #[arg(long)]
    pub host: PathBuf,
    #[arg(long = "plugin")]
    pub plugins: Vec<PathBuf>,
    #[arg(long)]
    pub device: Option<String>,
}

impl Options {
    pub fn locate(&self) -> Result<Target> {
        let host = self.host.clone().or_else(host_on_path);
        let is_stock = |name: &String| !name.trim().to_uppercase().starts_with("RS-");
        Ok(Target {
            host: host.context("there is no llama.cpp on PATH; pass --host with its build/bin")?,
            plugins: match self.plugins.plugins() {
                Err(_) if self.device.as_ref().is_some_and(is_stock) => Vec::new(),
                plugins => plugins?,
            },
            device: self.device.clone(),
        })
    }
}

impl Target {
    /// Loads the host with its own backends, and the plugins.
    pub fn load(&self) -> Result<(&'static Host, Vec<Plugin>)> {
        let host =
            Host::open(&self.host).map_err(|error| match error.downcast_ref::<OldHost>() {
                Some(old) => anyhow!("{old}; {}", locate::upgrade(&self.host)),
                None => error,
            })?;
        host.load_backends()?;
        Ok((host, self.plugins.iter().map(|file| host.load_plugin(file)).collect::<Result<_>>()?))
    }

    /// The named device, else the plugins' first, else with no plugins the host's best.
    pub fn open(&self) -> Result<Device> {
        let devices = self.open_all()?;
        ensure!(devices.len() == 1, "only a model can be spread over devices; name one of them");
        Ok(devices[0])
    }

    /// The same where several may be named, with commas between them. There is at least one.
    pub fn open_all(&self) -> Result<Vec<Device>> {
        let (host, plugins) = self.load()?;
        let ours: Vec<_> = plugins.iter().flat_map(Plugin::devices).collect();
        let named = |name: &str| {
            ours.iter().copied().find(|it| it.name() == name).map_or_else(|| host.device(name), Ok)
        };
        let first = match &self.device {
            Some(names) => return names.split(',').map(named).collect(),
            None if plugins.is_empty() => host
                .devices()
                .into_iter()
                .find(Device::is_gpu)
                .map_or_else(|| host.device("CPU"), Ok),
            None => ours
                .first()
                .copied()
                .context("the plugin found no device; `ggml-rs doctor` says why"),
        };
        Ok(vec![first?])
    }
}
