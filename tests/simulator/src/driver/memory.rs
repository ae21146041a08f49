//! Allocations, copies and fills.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{mem, ptr};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUdevice, CUstream};

use super::context::current;
use super::streams::Work;
use super::{Driver, Out, Outcome, fail, put};
use crate::memory::Guarded;

const ALIGNMENT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Device(CUdevice),
    Pinned,
    Managed,
}

#[derive(Default)]
pub(crate) struct Allocations {
    /// By first address.
    blocks: BTreeMap<usize, (Place, Guarded)>,
    /// Whether device memory can be touched. It can from when work runs until the host has waited.
    is_open: bool,
    /// The stream of the last work, if that was a kernel which the next may overlap.
    pub(super) running: Option<usize>,
}

impl Allocations {
    pub(super) fn set_open(&mut self, is_open: bool) {
        self.running = self.running.filter(|_| is_open);
        if mem::replace(&mut self.is_open, is_open) != is_open {
            let on_cards =
                self.blocks.values().filter(|(place, _)| matches!(place, Place::Device(_)));
            on_cards.for_each(|(_, block)| block.set_open(is_open));
        }
    }

    fn block(&self, address: usize) -> Option<&(Place, Guarded)> {
        let (_, found) = self.blocks.range(..=address).next_back()?;
        found.1.range().contains(&address).then_some(found)
    }

    fn place(&self, address: usize) -> Option<Place> {
        Some(self.block(address)?.0)
    }

    /// The pages of each allocation on a card that holds one of `addresses`.
    pub(super) fn regions(&self, addresses: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
        let blocks = addresses.filter_map(|address| self.block(address));
        let on_cards = blocks.filter(|(place, _)| matches!(place, Place::Device(_)));
        let mut regions = Vec::from_iter(on_cards.map(|(_, block)| block.pages()));
        regions.sort_by_key(|pages| pages.start);
        regions.dedup();
        regions
    }

    fn used(&self, place: Place) -> usize {
        self.blocks
            .values()
            .filter(|(p, _)| *p == place)
            .map(|(_, block)| block.range().len())
            .sum()
    }

    fn allocate(&mut self, place: Place, bytes: usize, capacity: usize) -> Outcome<usize> {
        current()?;
        if bytes == 0 {
            return fail(CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
        }
        let fits = bytes <= capacity - self.used(place);
        let Some(block) = fits.then(|| Guarded::new(bytes, ALIGNMENT)).flatten() else {
            return fail(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
        };
        block.set_open(self.is_open || !matches!(place, Place::Device(_)));
        let address = block.range().start;
        self.blocks.insert(address, (place, block));
        Ok(address)
    }

    fn free(&mut self, place: Place, address: usize) -> Outcome {
        current()?;
        if self.blocks.get(&address).is_none_or(|(p, _)| *p != place) {
            return fail(CUDA_ERROR_INVALID_VALUE, format!("{address:#x} is no such allocation"));
        }
        self.blocks.remove(&address);
        self.running = None;
        Ok(())
    }

    /// Fails if `address` is in another card's memory, which only copies can reach.
    pub(crate) fn check_reach(&self, address: usize) -> Outcome {
        let card = current()?;
        match self.place(address) {
            Some(Place::Device(owner)) if owner != card => {
                fail(CUDA_ERROR_ILLEGAL_ADDRESS, format!("card {owner}'s memory on card {card}"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the bytes are in an allocation. It is an error for them to run out of one.
    fn holds(&self, address: usize, bytes: usize) -> Outcome<bool> {
        let nearest =
            self.blocks.range(..=address).next_back().map(|(_, (_, block))| block.range());
        let Some(range) = nearest.filter(|range| address <= range.end) else { return Ok(false) };
        if bytes > range.end - address {
            let cause = format!("{bytes} bytes at {address:#x} pass the end of {range:#x?}");
            return fail(CUDA_ERROR_INVALID_VALUE, cause);
        }
        Ok(true)
    }
}

/// Evenly spaced runs of bytes to copy. Each end is an address and a stride.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub(crate) source: (usize, usize),
    pub(crate) destination: (usize, usize),
    pub(crate) bytes: usize,
    pub(crate) runs: usize,
}

impl Transfer {
    pub(crate) fn flat(source: usize, destination: usize, bytes: usize) -> Self {
        Self { source: (source, 0), destination: (destination, 0), bytes, runs: 1 }
    }

    pub(crate) fn is_between_cards(&self, memory: &Allocations) -> bool {
        let places = [self.source.0, self.destination.0].map(|address| memory.place(address));
        matches!(places, [Some(Place::Device(from)), Some(Place::Device(to))] if from != to)
    }

    pub(crate) fn run(&self, memory: &Allocations) -> Outcome {
        if self.bytes == 0 || self.runs == 0 {
            return Ok(());
        }
        let holds =
            |(address, stride)| memory.holds(address, (self.runs - 1) * stride + self.bytes);
        if !(holds(self.source)? | holds(self.destination)?) {
            return fail(CUDA_ERROR_INVALID_VALUE, "neither end of a copy is in an allocation");
        }
        for run in 0..self.runs {
            let at = |(address, stride): (usize, usize)| (address + run * stride) as *mut u8;
            // SAFETY: each end is in an allocation, or is host memory that the caller vouches for.
            unsafe { ptr::copy(at(self.source), at(self.destination), self.bytes) };
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Fill {
    address: usize,
    bytes: usize,
    value: u8,
}

impl Fill {
    pub(crate) fn run(&self, memory: &Allocations) -> Outcome {
        if self.bytes == 0 {
            return Ok(());
        }
        memory.check_reach(self.address)?;
        if !memory.holds(self.address, self.bytes)? {
            return fail(CUDA_ERROR_INVALID_VALUE, "a fill outside every allocation");
        }
        // SAFETY: the bytes are in an allocation.
        unsafe { ptr::write_bytes(self.address as *mut u8, self.value, self.bytes) };
        Ok(())
    }
}

impl Driver {
    pub(crate) fn pin(&mut self, bytes: usize) -> Outcome<usize> {
        self.memory.allocate(Place::Pinned, bytes, self.card.memory_bytes)
    }
}

exports! {
    fn cuMemGetInfo_v2 | hipMemGetInfo(driver, free: Out<usize>, total: Out<usize>) {
        put(free, driver.card.memory_bytes - driver.memory.used(Place::Device(current()?)))?;
        put(total, driver.card.memory_bytes)
    }

    fn cuMemAlloc_v2 | hipMalloc(driver, address: Out<usize>, bytes: usize) {
        let place = Place::Device(current()?);
        put(address, driver.memory.allocate(place, bytes, driver.card.memory_bytes)?)
    }

    fn cuMemAllocManaged | hipMallocManaged(driver, address: Out<usize>, bytes: usize, _flags: u32) {
        put(address, driver.memory.allocate(Place::Managed, bytes, usize::MAX)?)
    }

    fn hipMemAdvise(_, _address: usize, _bytes: usize, _advice: u32, _card: CUdevice) {
        Ok(())
    }

    fn cuMemFree_v2 | hipFree(driver, address: usize) {
        let is_managed = driver.memory.place(address) == Some(Place::Managed);
        driver.memory.free(if is_managed { Place::Managed } else { Place::Device(current()?) }, address)
    }

    fn cuMemFreeHost | hipHostFree(driver, address: usize) {
        driver.memory.free(Place::Pinned, address)
    }

    fn cuMemsetD8Async | hipMemsetAsync(driver, at: usize, value: u8, bytes: usize, on: CUstream) {
        driver.submit(on, Work::Fill(Fill { address: at, bytes, value }))
    }
}
