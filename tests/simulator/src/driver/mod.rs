//! Cards, memory, streams and graphs, with the functions that both vendors have for them. Statuses
//! and handles have CUDA's names; HIP's have the same values.
//!
//! Work runs when it is submitted, unless its stream is capturing. So a kernel's fault is the
//! launch's own error, and later calls are unaffected.

/// Exports functions, each under one name or several. A body has the locked [`Driver`] and returns
/// an [`Outcome`].
macro_rules! exports {
    (@one $name:ident($driver:tt $(, $argument:tt: $type:ty)* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> cudarc::driver::sys::CUresult {
            $crate::driver::enter(stringify!($name), |$driver| $body)
        }
    };
    ($(fn $($name:ident)|+ ($($parameter:tt)*) $body:block)*) => {$(
        exports!(@each $($name)+; ($($parameter)*) $body);
    )*};
    (@each $($name:ident)+; $parameters:tt $body:block) => {$(
        exports!(@one $name $parameters $body);
    )+};
}

mod broken;
pub(crate) mod card;
pub(crate) mod context;
mod fault;
pub(crate) mod kernels;
pub(crate) mod memory;
pub(crate) mod status;
pub(crate) mod streams;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::CUresult::{self, *};

use card::Card;
pub(crate) use status::{Outcome, fail, report};

/// Everything that exists between calls.
pub(crate) struct Driver {
    pub(crate) card: Card,
    memory: memory::Allocations,
    pub(crate) functions: Handles<kernels::Function>,
    pub(crate) queues: streams::Queues,
}

/// `None` until [`start`] succeeds.
static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

pub(crate) fn enter(function: &str, body: impl FnOnce(&mut Driver) -> Outcome) -> CUresult {
    report(match &mut *DRIVER.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(driver) => driver.card.fault.check(function).and_then(|()| body(driver)),
        None => fail(CUDA_ERROR_NOT_INITIALIZED, "the driver has not been started"),
    })
}

pub(crate) fn start() -> CUresult {
    let mut driver = DRIVER.lock().unwrap_or_else(PoisonError::into_inner);
    report(Card::from_environment().map(|card| {
        driver.get_or_insert_with(|| Driver {
            card,
            memory: Default::default(),
            functions: Default::default(),
            queues: Default::default(),
        });
    }))
}

/// Objects by handle. Handles are never reused, so that a stale one is an error.
pub(crate) struct Handles<T> {
    objects: BTreeMap<usize, T>,
    latest: usize,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        // Small numbers name the default streams.
        Self { objects: BTreeMap::new(), latest: 16 }
    }
}

impl<T> Handles<T> {
    pub(crate) fn insert<H>(&mut self, object: T) -> *mut H {
        self.latest += 1;
        self.objects.insert(self.latest, object);
        self.latest as *mut H
    }

    pub(crate) fn get<H>(&mut self, handle: *mut H) -> Outcome<&mut T> {
        self.objects.get_mut(&handle.addr()).map_or_else(Self::invalid, Ok)
    }

    fn remove<H>(&mut self, handle: *mut H) -> Outcome<T> {
        self.objects.remove(&handle.addr()).map_or_else(Self::invalid, Ok)
    }

    fn invalid<R>() -> Outcome<R> {
        fail(CUDA_ERROR_INVALID_HANDLE, format!("no such {}", std::any::type_name::<T>()))
    }
}

/// Where a caller wants a result. A null pointer is `None`.
pub(crate) type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

pub(crate) fn put<T>(out: Out<T>, value: T) -> Outcome {
    let Some(out) = out else { return fail(CUDA_ERROR_INVALID_VALUE, "a null result pointer") };
    out.write(value);
    Ok(())
}
