//! What every table's functions find behind the objects that ggml passes back.

use std::ffi::CString;
use std::sync::OnceLock;

use ggml_rs_ffi::{Handle, Node, Object, raw};

use crate::card::Card;

/// Filled as the registry is made.
pub(super) static GPUS: OnceLock<Vec<&'static Gpu>> = OnceLock::new();

/// All our devices.
pub(super) fn gpus() -> &'static [&'static Gpu] {
    GPUS.get().map_or(&[], Vec::as_slice)
}

/// A card and the objects by which ggml knows it, all of which last as long as the process.
pub(super) struct Gpu {
    pub card: Card,
    pub device: Handle<raw::Device>,
    pub buffer_type: Handle<raw::BufferType>,
    pub pinned_type: Handle<raw::BufferType>,
    pub pinned_name: CString,
    pub description: CString,
    pub pci_address: Option<CString>,
    /// Its place among our devices, as text.
    pub ordinal: CString,
}

/// The state of a device and of its buffer types, which are made before their [`Gpu`].
pub(super) type Link = &'static OnceLock<Gpu>;

impl Gpu {
    /// # Safety
    /// `object` is one of our devices or buffer types.
    pub unsafe fn of<Raw>(object: *mut Raw) -> &'static Self {
        // SAFETY: the caller's promise. The link is set before ggml sees the object.
        unsafe { Object::<Link>::state(object) }.wait()
    }

    /// # Safety
    /// As for [`Node::new`].
    pub unsafe fn node<'a>(&self, tensor: *const raw::Tensor) -> Node<'a> {
        // SAFETY: the caller's promise.
        unsafe { Node::new(self.card.host, tensor) }
    }
}
