//! The device interface and the portable kernels.
//!
//! A vendor crate implements [`Device`] and [`Stream`] and compiles the sources in `device/`.
//! [`lower`] turns a plan into the [`Command`]s that a stream runs, so vendor crates never see a
//! tensor, and a new op adds a kernel but no method.

pub mod args;
#[cfg(feature = "build")]
pub mod build;
mod command;
mod device;
pub mod exit;
mod functions;
mod lower;
mod target;

pub use command::{Command, Launch, RowMap, Transfer};
pub use device::{
    Allocation, Device, DeviceInfo, Error, Event, Memory, MemoryUsage, Recording, Stream, Vendor,
    available_host_memory, usable,
};
pub use functions::Functions;
pub use lower::lower;
pub use target::{Aligned, Image, Target, Usage};
