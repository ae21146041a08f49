//! Questions to a ggml-rs plugin, which ggml's own API has no words for.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::{mem, ptr};

use anyhow::{Context, Error, Result, ensure};
use ggml_rs_tuning::query::{self, Description, Request, Round};
use serde::de::DeserializeOwned;

use crate::api::Handle;
use crate::host::text;
use crate::{Backend, Device, Graph, Host};

/// A backend that the host has loaded from a file.
#[derive(Clone, Copy)]
pub struct Plugin {
    pub(crate) host: &'static Host,
    pub(crate) registry: Handle,
}

impl Plugin {
    /// The devices that it found.
    pub fn devices(&self) -> Vec<Device> {
        let mut devices = self.host.devices();
        devices.retain(|device| device.plugin().registry == self.registry);
        devices
    }

    /// Asks what concerns no backend.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        // SAFETY: there is no backend to vouch for.
        unsafe { self.ask_about(ptr::null_mut(), request) }
    }

    /// # Safety
    /// `subject` is what the request is about: null, a live backend of this plugin, or a live graph.
    unsafe fn ask_about<T: DeserializeOwned>(
        &self,
        subject: Handle,
        request: &Request,
    ) -> Result<T> {
        let name = CString::new(query::NAME)?;
        let find = self.host.api.ggml_backend_reg_get_proc_address;
        // SAFETY: the registry is live, and the name outlives the call.
        let address = unsafe { find(self.registry, name.as_ptr()) };
        ensure!(
            !address.is_null(),
            "the plugin is not that of ggml-rs {}; use the one that came with this program",
            env!("CARGO_PKG_VERSION")
        );
        // SAFETY: the function of that name has this type, and the caller vouches for the subject.
        unsafe { call(mem::transmute::<*mut c_void, query::Ask>(address), subject, request) }
    }

    /// Asks the plugin in `file`, in a process that has loaded no ggml.
    pub fn ask_alone<T: DeserializeOwned>(file: &Path, request: &Request) -> Result<T> {
        type Init = unsafe extern "C" fn() -> *const query::Hostless;
        // SAFETY: the user vouches for the file as a ggml backend, whose entry point returns null or
        // what starts with a version. It is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(file)?));
            let answer = library.get::<Init>("ggml_backend_init")?().as_ref();
            let ours = answer
                .filter(|it| it.api_version == 0)
                .context("it is no plugin of this ggml-rs")?;
            call(ours.ask, ptr::null_mut(), request)
        }
    }
}

/// # Safety
/// `ask` is a plugin's, and `backend` is null or a live backend of that plugin.
unsafe fn call<T: DeserializeOwned>(
    ask: query::Ask,
    backend: Handle,
    request: &Request,
) -> Result<T> {
    let (request, mut answer) = (CString::new(serde_json::to_string(request)?)?, String::new());
    // SAFETY: the caller's promise, and `keep` is given a string to fill.
    unsafe { ask(backend, request.as_ptr(), keep, (&raw mut answer).cast()) };
    let answer: Result<T, String> = serde_json::from_str(&answer)
        .context("the plugin and this program come from different builds; install both again")?;
    answer.map_err(Error::msg)
}

unsafe extern "C" fn keep(context: *mut c_void, answer: *const c_char) {
    // SAFETY: the plugin hands back the context of `call`, with a C string.
    unsafe { *context.cast::<String>() = text(answer) }
}

impl Device {
    /// The backend that provides it.
    pub fn plugin(&self) -> Plugin {
        // SAFETY: the device is live.
        let registry = unsafe { (self.host.api.ggml_backend_dev_backend_reg)(self.raw) };
        Plugin { host: self.host, registry }
    }

    /// What the plugin knows about one of its devices.
    pub fn describe(&self) -> Result<Description> {
        ensure!(self.is_ours(), "{} is not a ggml-rs device; leave --device out", self.name());
        self.plugin().ask(&Request::Describe { device: self.name() })
    }
}

impl Backend {
    /// Makes one of our backends obey `rules` in place of `GGML_RS_FORCE`.
    pub fn force(&self, rules: &str) -> Result<()> {
        self.steer(rules, None)
    }

    /// The same, and each op takes that one of its alternatives.
    pub(crate) fn steer(&self, rules: &str, alternative: Option<usize>) -> Result<()> {
        let request = Request::Force { rules: rules.into(), alternative };
        // SAFETY: a backend belongs to its device's plugin.
        unsafe { self.device().plugin().ask_about(self.raw, &request) }
    }

    /// The ways in which one of our backends could compute `graph`.
    pub(crate) fn rounds(&self, graph: &Graph) -> Result<Vec<Round>> {
        let request = Request::Rounds { device: self.device().name() };
        // SAFETY: the graph is live.
        unsafe { self.device().plugin().ask_about(graph.raw, &request) }
    }
}
