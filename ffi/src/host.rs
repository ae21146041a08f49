//! The ggml that loaded us.

use std::ffi::CStr;
use std::sync::OnceLock;

use ggml_rs_dispatch::Format;

use crate::api::{Api, constant};
use crate::ops::number_ops;
use crate::{Fingerprint, LAYOUTS, Layout, Library, OpKind};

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
    #[error("this ggml is not supported: it lacks the op {0}; use {known}", known = known_hosts())]
    MissingOp(&'static str),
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
    layout: &'static Layout,
    ops: Vec<OpKind>,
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
        let ops = number_ops(&api)?;
        Ok(Self { library, api, layout, ops, formats: [const { OnceLock::new() }; _] })
    }

    /// How the host orders its function tables.
    pub fn layout(&self) -> &'static Layout {
        self.layout
    }

    /// The object in which the host's symbols are found.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// What the host's op `number` means.
    pub fn op_kind(&self, number: u32) -> OpKind {
        self.ops.get(number as usize).copied().unwrap_or(OpKind::Other)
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
