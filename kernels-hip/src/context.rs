//! One card, and the kernels loaded onto it.

use std::ffi::c_int;

use ggml_rs_kernels_common::{Error, Functions, Target, exit};

use crate::api::{Api, Handle};
use crate::runtime::call;

pub(crate) struct Context {
    api: &'static Api,
    pub(crate) ordinal: c_int,
    functions: Functions<Handle, Handle>,
}

impl Context {
    pub(crate) fn new(api: &'static Api, ordinal: c_int, target: &'static Target) -> Self {
        Self { api, ordinal, functions: Functions::new(target) }
    }

    /// Makes this the calling thread's card, and gives the functions that act on it.
    pub(crate) fn bind(&self) -> Result<&'static Api, Error> {
        exit::check("hipSetDevice")?;
        // SAFETY: the ordinal came from the runtime.
        unsafe { call!(self.api, hipSetDevice(self.ordinal)) }.map(|()| self.api)
    }

    /// The kernel with this entry point. The card must be bound.
    pub(crate) fn function(&self, symbol: &str) -> Result<Handle, Error> {
        let load = |code: &'static [u8]| {
            let mut module = Handle::default();
            // SAFETY: the image is a whole code object in static memory.
            unsafe { call!(self.api, hipModuleLoadData(&mut module, code.as_ptr().cast())) }?;
            Ok(module)
        };
        self.functions.get(symbol, load, |module, name| {
            let mut function = Handle::default();
            // SAFETY: the module is never unloaded, and `name` outlives the call.
            unsafe { call!(self.api, hipModuleGetFunction(&mut function, module, name.as_ptr())) }?;
            Ok(function)
        })
    }
}
