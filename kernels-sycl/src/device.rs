//! Finding the devices and describing them.

use std::sync::Arc;

use ggml_rs_kernels_common::{
    Allocation, Device, DeviceInfo, Error, Event, Memory, MemoryUsage, Stream,
    available_host_memory, usable,
};

use crate::context::Context;
use crate::resources::{SyclAllocation, SyclEvent};
use crate::runtime::{self, call};
use crate::settings::Settings;
use crate::stream::SyclStream;
use crate::sys::{RsFacts, RsKind};
use crate::{TARGETS, selection};

struct SyclDevice {
    index: u32,
    facts: RsFacts,
    info: DeviceInfo,
    context: &'static Context,
}

/// Lists the devices that we have code for. If there is none, the error is the first device's.
pub(crate) fn enumerate() -> Result<Vec<Arc<dyn Device>>, Error> {
    let settings = Settings::from_env().map_err(Error::Unavailable)?;
    let count = runtime::initialise(settings.runtime.as_deref())?;
    let all: Vec<RsFacts> = (0..count).map(facts).collect();
    let chosen = selection::choose(&all, &settings).into_iter();
    let opened = chosen.map(|index| SyclDevice::open(index, all[index], &settings));
    usable(opened, &selection::why_none(&all, &settings))
}

/// The runtime lists the devices of every installed driver, and a broken one must not hide the rest.
fn facts(index: u32) -> RsFacts {
    let mut facts = RsFacts::default();
    // SAFETY: `facts` outlives the call.
    if let Err(error) = unsafe { call!(rs_device_facts(index, &mut facts)) } {
        tracing::warn!("skipping the SYCL runtime's device {index}: {error}");
        facts.kind = RsKind::RS_OTHER;
    }
    facts
}

impl SyclDevice {
    fn open(index: usize, facts: RsFacts, settings: &Settings) -> Result<Self, Error> {
        let target = selection::target(&facts, settings, TARGETS).map_err(Error::Unavailable)?;
        let (index, info) = (index as u32, selection::describe(&facts, target));
        let context = Context::new(index, target, info.caps.clone(), facts.kind);
        Ok(Self { index, facts, info, context })
    }
}

impl Device for SyclDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        let total = self.facts.memory_bytes;
        let mut reported = total;
        if self.info.integrated {
            // The driver's figure is MemFree, which leaves out the page cache.
            reported = available_host_memory()?;
        } else if self.facts.reports_free_memory != 0 {
            // SAFETY: `reported` outlives the call.
            unsafe { call!(rs_free_memory(self.index, &mut reported)) }?;
        }
        Ok(MemoryUsage::at_most(reported, total, self.context.allocated_bytes()))
    }

    fn largest_allocation(&self) -> u64 {
        self.facts.largest_allocation
    }

    fn allocate(&self, memory: Memory, bytes: u64) -> Result<Box<dyn Allocation>, Error> {
        // The runtime may grant more, which only kernels compiled with a further option can address.
        if bytes > self.largest_allocation() {
            return Err(Error::OutOfMemory);
        }
        Ok(Box::new(SyclAllocation::new(self.context, memory, bytes)?))
    }

    fn stream(&self) -> Result<Box<dyn Stream>, Error> {
        Ok(Box::new(SyclStream::new(self.context)?))
    }

    fn event(&self) -> Result<Box<dyn Event>, Error> {
        Ok(Box::new(SyclEvent::new()?))
    }
}
