//! Functions and launches.

use std::{mem, slice};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUdevice, CUfunction, CUstream};
use ggml_rs_core::{Architecture, Geometry};

use super::context::{check_owner, current};
use super::memory::Allocations;
use super::streams::Work;
use super::{Card, Driver, Outcome, fail};
use crate::engine::{Kernel, Overlap};

pub(crate) struct Function {
    kernel: &'static Kernel,
    symbol: String,
    card: CUdevice,
    pub(crate) shared_limit: u32,
}

impl Function {
    /// The engine's kernel `name`, on the current card.
    pub(crate) fn new(architecture: Architecture, name: &str, shared_limit: u32) -> Outcome<Self> {
        let Some(kernel) = Kernel::find(architecture, name) else {
            return fail(CUDA_ERROR_NOT_FOUND, format!("the simulator was built without {name}"));
        };
        Ok(Self { kernel, symbol: name.into(), card: current()?, shared_limit })
    }

    fn check(&self, geometry: Geometry) -> Outcome {
        let limit = Geometry {
            blocks: i32::MAX.cast_unsigned(),
            threads: self.kernel.max_threads,
            shared_bytes: self.shared_limit,
        };
        if !(1..=limit.blocks).contains(&geometry.blocks)
            || !(1..=limit.threads).contains(&geometry.threads)
            || geometry.shared_bytes > limit.shared_bytes
        {
            return fail(CUDA_ERROR_INVALID_VALUE, format!("{geometry}; the limit is {limit}"));
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Launch {
    kernel: &'static Kernel,
    geometry: Geometry,
    arguments: Vec<u8>,
    /// Its stream, if it may start before the kernel ahead of it there has ended.
    overlaps_on: Option<usize>,
}

impl Launch {
    pub(crate) fn run(&self, card: &mut Card, memory: &mut Allocations) -> Outcome {
        let Self { kernel, geometry, arguments, overlaps_on } = self;
        // Any word of the arguments may be an address.
        let words = arguments.as_chunks().0.iter().map(|&word| usize::from_ne_bytes(word));
        words.clone().try_for_each(|word| memory.check_reach(word))?;
        let regions = memory.regions(words.filter(|_| overlaps_on.is_some()));
        let running = overlaps_on.filter(|_| !regions.is_empty());
        let follows_kernel = mem::replace(&mut memory.running, running) == running;
        let overlap = Overlap { regions, follows_kernel };
        card.seed = card.seed.wrapping_add(1);
        // SAFETY: the launch's caller vouches for the addresses, and the driver is locked.
        unsafe { kernel.run(*geometry, card.caps.warp_size, arguments, card.seed, &overlap) }
            .or_else(|fault| fail(CUDA_ERROR_LAUNCH_FAILED, format!("{fault} [{geometry}]")))
    }
}

impl Driver {
    /// # Safety
    /// `arguments` points to the struct that the kernel takes.
    pub(crate) unsafe fn launch(
        &mut self,
        function: CUfunction,
        [grid, block]: [[u32; 3]; 2],
        shared_bytes: u32,
        stream: CUstream,
        arguments: *const u8,
        uses_pdl: bool,
    ) -> Outcome {
        let ([blocks, 1, 1], [threads, 1, 1]) = (grid, block) else {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "only one-dimensional launches are simulated");
        };
        let (function, geometry) =
            (self.functions.get(function)?, Geometry { blocks, threads, shared_bytes });
        check_owner("function", function.card)?;
        function.check(geometry)?;
        if let Some(defect) = self.card.broken.defect(&function.symbol) {
            defect.strike();
            return Ok(());
        }
        let kernel = function.kernel;
        // SAFETY: the caller's promise.
        let arguments = unsafe { slice::from_raw_parts(arguments, kernel.argument_bytes as usize) };
        let (arguments, overlaps_on) = (arguments.to_vec(), uses_pdl.then_some(stream.addr()));
        self.submit(stream, Work::Launch(Launch { kernel, geometry, arguments, overlaps_on }))
    }
}
