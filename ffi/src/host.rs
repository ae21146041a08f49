//! The ggml that loaded us.

use std::ffi::CStr;
use std::sync::{Mutex, OnceLock};

use ggml_rs_core::Format;

use crate::api::{Api, constant};
use crate::{Fingerprint, Handle, LAYOUTS, Layout, Library, raw};

/// Why the plugin cannot serve this process.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum HostError {
    #[error("this program exports no ggml; if it links ggml statically, link it with -rdynamic")]
    NotFound,
    #[error("this process has loaded more than one ggml, and either could be the caller")]
    Ambiguous,
    #[error("this ggml is not supported: it lacks {0:?}; use {known}", known = known_hosts())]
    MissingSymbol(&'static CStr),
    #[error("ggml {version} is not supported: it has {found}; use {known}", known = known_hosts())]
    UnknownLayout { version: String, found: Fingerprint },
}

fn known_hosts() -> String {
    format!("a host from {} to {}", LAYOUTS[LAYOUTS.len() - 1].name, LAYOUTS[0].name)
}

/// A ggml whose layout we know.
pub struct Host {
    pub(crate) library: Library,
    pub(crate) api: Api,
    /// The backends that we have taken off the host's list.
    pub(crate) removed: Mutex<Vec<Handle<raw::Registry>>>,
    layout: &'static Layout,
    ops: [OnceLock<&'static str>; 256],
    formats: [OnceLock<Option<Format>>; 64],
}

impl Host {
    /// Recognises the ggml that this process has loaded.
    pub fn find() -> Result<Self, HostError> {
        Self::recognise(Library::loaded_ggml()?)
    }

    /// Recognises the ggml in `library`.
    pub fn recognise(library: Library) -> Result<Self, HostError> {
        let api = Api::load(&library)?;
        let found = Fingerprint::measure(&api);
        let Some(layout) = LAYOUTS.iter().find(|layout| layout.fingerprint() == found) else {
            // SAFETY: the version is a constant string.
            let version = unsafe { constant((api.version)()) }.to_owned();
            return Err(HostError::UnknownLayout { version, found });
        };
        if let Some(marker) = layout.missing_marker(&library) {
            return Err(HostError::MissingSymbol(marker));
        }
        let (ops, formats) = ([const { OnceLock::new() }; _], [const { OnceLock::new() }; _]);
        Ok(Self { library, api, removed: Mutex::default(), layout, ops, formats })
    }

    /// How the host orders its function tables.
    pub fn layout(&self) -> &'static Layout {
        self.layout
    }

    /// The object in which the host's symbols are found.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// The name of the host's op `number`. Each host numbers its ops anew.
    ///
    /// # Safety
    /// The host has such an op: it does not check.
    pub(crate) unsafe fn op(&self, number: u32) -> &'static str {
        // SAFETY: the caller's promise, and the names are constants.
        let ask = || unsafe { constant((self.api.op_name)(number)) };
        self.ops.get(number as usize).map_or_else(ask, |name| name.get_or_init(ask))
    }

    /// The format of the host's type `id`, unless a fork has given that id other blocks.
    ///
    /// # Safety
    /// The host has such a type: it does not check.
    pub(crate) unsafe fn format(&self, id: u32) -> Option<Format> {
        *self.formats.get(id as usize)?.get_or_init(|| {
            // SAFETY: the caller's promise.
            let block =
                unsafe { ((self.api.blck_size)(id) as u64, (self.api.type_size)(id) as u64) };
            Format::from_id(id).filter(|f| (f.block_elements(), f.block_bytes()) == block)
        })
    }
}
