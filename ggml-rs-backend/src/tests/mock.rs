//! A device and a stock backend that write what they are asked into one journal.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use ggml_rs_core::Caps;
use ggml_rs_ffi::{AllocationDeps, Graph, Node, raw};
use ggml_rs_kernels_common::{
    Allocation, Command, Device, DeviceInfo, Error, Event, Memory, MemoryUsage, Recording, Stream,
    Vendor,
};

use crate::stock::{Delegate, may_synchronise};
use crate::{error, lock};

#[derive(Clone, Default)]
pub struct Journal {
    entries: Arc<Mutex<Vec<String>>>,
    failing: Arc<Mutex<Option<(&'static str, usize)>>>,
    free_bytes: Arc<AtomicU64>,
    allocations: Arc<AtomicU64>,
    commands: Arc<Mutex<Vec<Command>>>,
    /// The slices that are to pass before one grows stock's pool.
    growth: Arc<Mutex<Option<usize>>>,
}

/// Counts down, and says whether nothing was left.
fn is_due(left: &mut usize) -> bool {
    mem::replace(left, left.saturating_sub(1)) == 0
}

impl Journal {
    /// The entries since the last call.
    pub fn take(&self) -> Vec<String> {
        mem::take(&mut lock(&self.entries))
    }

    /// The commands that were submitted since the last call.
    pub fn take_commands(&self) -> Vec<Command> {
        mem::take(&mut lock(&self.commands))
    }

    /// Makes the next call fail whose entry starts with `prefix`.
    pub fn fail_next(&self, prefix: &'static str) {
        self.fail_after(prefix, 0);
    }

    /// The same, once `spared` such calls have succeeded.
    pub fn fail_after(&self, prefix: &'static str, spared: usize) {
        *lock(&self.failing) = Some((prefix, spared));
    }

    pub fn grow_pool_after(&self, slices: usize) {
        *lock(&self.growth) = Some(slices);
    }

    fn write(&self, entry: impl ToString) -> Result<(), Error> {
        let entry = entry.to_string();
        let failing = lock(&self.failing)
            .take_if(|(prefix, spared)| entry.starts_with(*prefix) && is_due(spared));
        lock(&self.entries).push(entry);
        failing.map_or(Ok(()), |_| Err(Error::OutOfMemory))
    }
}

pub struct MockDevice {
    journal: Journal,
    info: DeviceInfo,
    events: AtomicU64,
}

impl MockDevice {
    pub fn new(journal: Journal) -> Self {
        let info = DeviceInfo {
            description: "mock".into(),
            driver: "mock 1".into(),
            pci_address: None,
            integrated: false,
            caps: Caps::H100,
        };
        Self { journal, info, events: AtomicU64::new(1) }
    }
}

/// An allocation, an event or a recording.
struct Numbered(u64);

impl Allocation for Numbered {
    fn address(&self) -> u64 {
        self.0
    }
}

impl Event for Numbered {
    fn wait(&self) -> Result<(), Error> {
        Ok(())
    }

    fn handle(&self) -> *mut c_void {
        ptr::without_provenance_mut(self.0 as usize)
    }
}

impl Recording for Numbered {}

impl Device for MockDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        Ok(MemoryUsage { free: self.journal.free_bytes.load(Ordering::Relaxed), total: 0 })
    }

    fn allocate(&self, _: Memory, _: u64) -> Result<Box<dyn Allocation>, Error> {
        self.journal.write("allocate")?;
        let earlier = self.journal.allocations.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(Numbered((1 + earlier) << 48)))
    }

    fn stream(&self) -> Result<Box<dyn Stream>, Error> {
        Ok(Box::new(self.journal.clone()))
    }

    fn event(&self) -> Result<Box<dyn Event>, Error> {
        Ok(Box::new(Numbered(self.events.fetch_add(1, Ordering::Relaxed))))
    }
}

impl Stream for Journal {
    unsafe fn submit(&mut self, commands: &[Command]) -> Result<(), Error> {
        lock(&self.commands).extend_from_slice(commands);
        self.write("submit")
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.write("wait")
    }

    fn signal(&mut self, event: &dyn Event) -> Result<(), Error> {
        self.write(format!("signal {}", event.handle().addr()))
    }

    fn follow(&mut self, event: &dyn Event) -> Result<(), Error> {
        self.write(format!("follow {}", event.handle().addr()))
    }

    fn begin_recording(&mut self) -> Result<(), Error> {
        self.write("begin")
    }

    fn end_recording(&mut self) -> Result<Box<dyn Recording>, Error> {
        self.write("end")?;
        Ok(Box::new(Numbered(0)))
    }

    fn end_recording_over(
        &mut self,
        spare: Box<dyn Recording>,
    ) -> Result<Box<dyn Recording>, Error> {
        self.write("overwrite").and(Ok(spare))
    }

    unsafe fn replay(&mut self, _: &dyn Recording) -> Result<(), Error> {
        self.write("replay")
    }
}

impl Delegate for Journal {
    fn supports(&self, _: Node<'_>) -> bool {
        true
    }

    fn may_synchronise(&self, node: Node<'_>) -> bool {
        may_synchronise(node, true)
    }

    fn optimize(&mut self, _: &Graph<'_>, _: &AllocationDeps) -> Result<(), error::Error> {
        Ok(self.write("stock optimize")?)
    }

    unsafe fn compute(
        &mut self,
        _: &Graph<'_>,
        range: Option<Range<usize>>,
        start: &dyn Event,
        end: &dyn Event,
    ) -> Result<(), error::Error> {
        let (start, end) = (start.handle().addr(), end.handle().addr());
        let grows = lock(&self.growth).take_if(is_due).is_some();
        self.free_bytes.fetch_sub(grows.into(), Ordering::Relaxed);
        let range = range.map_or("whole".into(), |range| format!("{range:?}"));
        self.write(format!("stock {range} from {start} to {end}"))
            .map_err(|_| error::Error::Foreign("stock", raw::STATUS_FAILED))
    }
}

pub const VENDOR: Vendor =
    Vendor { name: "RS", stock_name: None, targets: &[], enumerate: || Ok(Vec::new()) };
