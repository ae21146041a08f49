//! llama.cpp says why a call failed only in its log.

use std::ffi::{c_char, c_int};
use std::mem;
use std::sync::{Mutex, PoisonError};

use crate::api::{Handle, LOG_LEVEL_ERROR};
use crate::host::text;

static ERRORS: Mutex<String> = Mutex::new(String::new());

pub unsafe extern "C" fn keep_errors(level: c_int, message: *const c_char, _: Handle) {
    if level == LOG_LEVEL_ERROR {
        // SAFETY: llama.cpp passes a C string.
        *ERRORS.lock().unwrap_or_else(PoisonError::into_inner) += &unsafe { text(message) };
    }
}

/// The first error since the last call, in brackets. Later ones only say that it was passed on.
pub fn take() -> String {
    let errors = mem::take(&mut *ERRORS.lock().unwrap_or_else(PoisonError::into_inner));
    errors.lines().next().map(|line| format!(" ({})", line.trim())).unwrap_or_default()
}
