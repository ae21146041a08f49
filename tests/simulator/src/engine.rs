//! Runs kernels on the lane engine in `engine/`.

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use ggml_rs_core::{Architecture, Geometry};

use crate::memory::Guarded;

/// What `platform.h` promises of `shared_memory()`.
const SHARED_ALIGNMENT: usize = 1024;

/// A kernel compiled for the CPU: `sim::Kernel`.
#[repr(C)]
pub struct Kernel {
    run: unsafe extern "C" fn(*const c_void),
    /// The size of its launch struct.
    pub argument_bytes: u32,
    /// The most threads that it may have in a block.
    pub max_threads: u32,
}

/// `sim::Launch`.
#[repr(C)]
struct Launch {
    kernel: *const Kernel,
    arguments: *const c_void,
    shared: *mut u8,
    seed: u64,
    blocks: u32,
    threads: u32,
    shared_bytes: u32,
    warp_size: u32,
    slack_before: u32,
    slack_after: u32,
    regions: *const Region,
    region_count: u32,
    follows_kernel: bool,
}

/// `sim::Region`.
#[repr(C)]
struct Region {
    start: usize,
    bytes: usize,
}

/// How a launch stands to its neighbours under PDL, which `engine/overlap.h` explains. The default
/// is a launch without PDL.
#[derive(Default)]
pub struct Overlap {
    /// The [pages](Guarded::pages) of the card's memory that its arguments name.
    pub regions: Vec<Range<usize>>,
    /// Whether the last launch with regions came right before it, and may still be running.
    pub follows_kernel: bool,
}

unsafe extern "C" {
    fn sim_run(launch: *const Launch) -> *const c_char;
}

static KERNELS: &[(&str, &Kernel)] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// The engine's state is global.
static ENGINE: Mutex<()> = Mutex::new(());

impl Kernel {
    /// The kernel with this entry point, as it is built for `architecture`.
    pub fn find(architecture: Architecture, symbol: &str) -> Option<&'static Self> {
        let wanted = crate::names::name(architecture, symbol);
        KERNELS.iter().find(|(name, _)| *name == wanted).map(|&(_, kernel)| kernel)
    }

    /// Runs a launch to its end. `seed` picks the order of blocks, warps and lanes.
    ///
    /// # Errors
    /// The description of the first fault.
    ///
    /// # Safety
    /// The addresses in `arguments` and `overlap` are of open [`Guarded`] memory that nothing else is
    /// using. If it follows kernels, so is the memory that those wrote.
    pub unsafe fn run(
        &self,
        geometry: Geometry,
        warp_size: u32,
        arguments: &[u8],
        seed: u64,
        overlap: &Overlap,
    ) -> Result<(), String> {
        assert_eq!(arguments.len(), self.argument_bytes as usize);
        assert!((1..=self.max_threads).contains(&geometry.threads) && matches!(warp_size, 32 | 64));
        let mut aligned = vec![0u128; arguments.len().div_ceil(16)];
        // SAFETY: `aligned` is a new buffer of at least as many bytes.
        unsafe { arguments.as_ptr().copy_to(aligned.as_mut_ptr().cast(), arguments.len()) };
        let shared = Guarded::new(geometry.shared_bytes as usize, SHARED_ALIGNMENT)
            .ok_or("the host has no room for shared memory")?;
        let (slack_before, slack_after) = shared.slack();
        let region = |pages: &Range<usize>| Region { start: pages.start, bytes: pages.len() };
        let regions = Vec::from_iter(overlap.regions.iter().map(region));
        let launch = Launch {
            kernel: self,
            arguments: aligned.as_ptr().cast(),
            shared: shared.range().start as *mut u8,
            seed,
            blocks: geometry.blocks,
            threads: geometry.threads,
            shared_bytes: geometry.shared_bytes,
            warp_size,
            slack_before: slack_before as u32,
            slack_after: slack_after as u32,
            regions: regions.as_ptr(),
            region_count: regions.len() as u32,
            follows_kernel: overlap.follows_kernel,
        };

        let _engine = ENGINE.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the launch is as `engine.h` describes, and the lock keeps the message alive.
        unsafe {
            let failure = sim_run(&launch);
            if failure.is_null() {
                return Ok(());
            }
            Err(CStr::from_ptr(failure).to_string_lossy().into_owned())
        }
    }
}
