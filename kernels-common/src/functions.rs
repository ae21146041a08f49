//! The kernels that a driver has loaded.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::sync::{Mutex, PoisonError};

use crate::{Error, Target};

/// A driver's handles for one card's modules and functions. Each is loaded at its first use, and
/// stays loaded.
pub struct Functions<Module, Function> {
    target: &'static Target,
    /// Modules by their index in the target, and functions by symbol.
    loaded: Mutex<(HashMap<usize, Module>, HashMap<String, Function>)>,
}

impl<Module: Copy, Function: Copy> Functions<Module, Function> {
    /// With nothing of `target` loaded yet.
    pub fn new(target: &'static Target) -> Self {
        Self { target, loaded: Mutex::default() }
    }

    /// The kernel with this entry point. `load` is given an image's code, and `find` its module.
    ///
    /// # Errors
    /// Theirs, or that the target has no such kernel.
    pub fn get(
        &self,
        symbol: &str,
        load: impl FnOnce(&'static [u8]) -> Result<Module, Error>,
        find: impl FnOnce(Module, CString) -> Result<Function, Error>,
    ) -> Result<Function, Error> {
        let (modules, functions) = &mut *self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&function) = functions.get(symbol) {
            return Ok(function);
        }
        let (index, _) = self.target.find(symbol).ok_or_else(|| Error::Driver {
            call: format!("loading {symbol}"),
            cause: format!("it was not built for {}", self.target.architecture),
        })?;
        let module = match modules.entry(index) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => *entry.insert(load(&self.target.images[index].code.0)?),
        };
        let function = find(module, CString::new(symbol).expect("symbols are C identifiers"))?;
        functions.insert(symbol.into(), function);
        Ok(function)
    }
}
