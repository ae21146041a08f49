//! The host's list of backends, whose order decides which of two devices for one card is used.

use std::ffi::{CStr, c_char, c_void};
use std::sync::PoisonError;
use std::{mem, ptr};

use crate::api::constant;
use crate::library::keep_loaded;
use crate::{Handle, Host, raw};

/// The functions of libggml that keep the list. A program that uses libggml-base alone has none.
pub struct Registries {
    host: &'static Host,
    count: unsafe extern "C" fn() -> usize,
    get: unsafe extern "C" fn(usize) -> *mut raw::Registry,
    register: unsafe extern "C" fn(*mut raw::Registry),
    unload: unsafe extern "C" fn(*mut raw::Registry),
    load: unsafe extern "C" fn(*const c_char) -> *mut raw::Registry,
}

/// A backend, which may have left the list.
#[derive(Clone, Copy)]
pub struct ForeignRegistry {
    pub(crate) host: &'static Host,
    pub(crate) raw: *mut raw::Registry,
}

impl ForeignRegistry {
    /// Its name, such as `CUDA`.
    pub fn name(&self) -> &'static str {
        // SAFETY: the registry is live, and its name is a constant.
        unsafe { constant((self.host.api.backend_reg_name)(self.raw)) }
    }
}

impl Host {
    /// The list, if the host has one.
    pub fn registries(&'static self) -> Option<Registries> {
        macro_rules! function {
            ($name:literal) => {
                // SAFETY: every ggml that exports the name gives it the field's signature.
                unsafe {
                    mem::transmute_copy::<*mut c_void, _>(&self.library.symbol($name)?.as_ptr())
                }
            };
        }
        Some(Registries {
            host: self,
            count: function!(c"ggml_backend_reg_count"),
            get: function!(c"ggml_backend_reg_get"),
            register: function!(c"ggml_backend_register"),
            unload: function!(c"ggml_backend_unload"),
            load: function!(c"ggml_backend_load"),
        })
    }

    /// The backend called `name`, even if it is not on the list.
    pub fn foreign_registry(&'static self, name: &str) -> Option<ForeignRegistry> {
        let unlisted = self.unlisted.lock().unwrap_or_else(PoisonError::into_inner);
        let unlisted = unlisted.iter().map(|it| ForeignRegistry { host: self, raw: it.0 });
        let listed = self.registries().into_iter().flat_map(|registries| registries.list());
        listed.chain(unlisted).find(|it| it.name() == name)
    }
}

impl Registries {
    /// The backends, in order.
    pub fn list(&self) -> Vec<ForeignRegistry> {
        // SAFETY: the indices are in range.
        let get = |index| ForeignRegistry { host: self.host, raw: unsafe { (self.get)(index) } };
        // SAFETY: it takes no argument.
        (0..unsafe { (self.count)() }).map(get).collect()
    }

    /// Has the host load the backend at `path`.
    ///
    /// # Safety
    /// It is a ggml backend, and no other thread uses the list.
    pub unsafe fn load(&self, path: &CStr) {
        // SAFETY: the caller's promise.
        unsafe { (self.load)(path.as_ptr()) };
    }

    /// Puts `ours` on the list in front of `rivals`, or with `hides` in their place.
    ///
    /// # Safety
    /// `ours` is a live registry, and no other thread uses the list, as none may while a backend loads.
    pub unsafe fn put_before(
        &self,
        ours: *mut raw::Registry,
        rivals: &[ForeignRegistry],
        hides: bool,
    ) {
        let mut unlisted = self.host.unlisted.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller's promise. Unloading only edits the list, as the library is kept.
        unsafe {
            for rival in rivals {
                keep_loaded(rival.raw.addr());
                (self.unload)(rival.raw);
            }
            if !self.list().iter().any(|listed| ptr::eq(listed.raw, ours)) {
                (self.register)(ours);
            }
            for rival in rivals {
                if hides { unlisted.push(Handle(rival.raw)) } else { (self.register)(rival.raw) }
            }
        }
    }
}
