//! The ggml that loaded us.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use ggml_rs_core::Format;

use crate::api::{Api, constant};
use crate::{Fingerprint, Handle, LAYOUTS, Layout, Library, path_of, raw};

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
    let oldest = LAYOUTS.iter().rfind(|layout| !layout.is_ollama).unwrap_or(&LAYOUTS[0]);
    format!("a host from {} to {}", oldest.name, LAYOUTS[0].name)
}

/// It came with the flag that marks a node to be computed.
const COMPUTE_FLAG: &CStr = c"ggml_build_forward_select";

/// A ggml whose layout we know.
pub struct Host {
    pub(crate) library: Library,
    pub(crate) api: Api,
    /// The backends that we have taken off the host's list, or loaded ourselves.
    pub(crate) unlisted: Mutex<Vec<Handle<raw::Registry>>>,
    /// Whether a node says if it is to be computed. Before that, all were.
    pub(crate) has_compute_flag: bool,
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
        let rows = LAYOUTS.iter().filter(|layout| layout.fingerprint() == found);
        let complete = rows.clone().find(|layout| layout.missing_marker(&library).is_none());
        let Some(layout) = complete.or_else(|| rows.clone().next_back()) else {
            // SAFETY: the version is a constant string.
            let version = unsafe { constant((api.version)()) }.to_owned();
            return Err(HostError::UnknownLayout { version, found });
        };
        if let Some(marker) = layout.missing_marker(&library) {
            return Err(HostError::MissingSymbol(marker));
        }
        let (ops, formats) = ([const { OnceLock::new() }; _], [const { OnceLock::new() }; _]);
        let has_compute_flag = library.symbol(COMPUTE_FLAG).is_some();
        let unlisted = Mutex::default();
        Ok(Self { library, api, unlisted, has_compute_flag, layout, ops, formats })
    }

    /// ggml's version and commit, as in `1.0.0 f5e6915`.
    pub fn build(&self) -> String {
        // SAFETY: both are constant strings.
        unsafe { format!("{} {}", constant((self.api.version)()), constant((self.api.commit)())) }
    }

    /// Whether our tests have shown that this build's ops mean what we compute.
    pub fn is_tested(&self) -> bool {
        let build = self.build();
        self.layout.tested.iter().any(|tested| build.starts_with(tested))
    }

    /// The file that holds ggml's core.
    pub fn path(&self) -> Option<PathBuf> {
        path_of(self.api.version as usize)
    }

    /// Decodes whole blocks with the host's own decoder, if it has one for `format`.
    ///
    /// # Safety
    /// `format` is that of one of the host's tensors.
    pub unsafe fn decode(&self, format: Format, blocks: &[u8]) -> Option<Vec<f32>> {
        // SAFETY: the caller's promise. The traits are an entry of a static table.
        let traits = unsafe { &*(self.api.get_type_traits)(format as u32) };
        let block = (traits.blck_size as u64, traits.type_size as u64);
        let is_as_expected = block == (format.block_elements(), format.block_bytes())
            && blocks.as_ptr().cast::<u32>().is_aligned();
        let to_float = traits.to_float.filter(|_| is_as_expected)?;
        let mut values = vec![0.0; blocks.len() / traits.type_size * traits.blck_size as usize];
        // SAFETY: both sides hold that many elements, and no block needs more alignment.
        unsafe { to_float(blocks.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64) };
        Some(values)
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
