//! The device interface, and the device code that every family uses.
//!
//! A vendor crate implements [`Device`] and [`Stream`], which runs [`Command`]s. So it never sees a
//! tensor, and a new op adds a kernel but no method.

pub mod args;
mod command;
mod device;
pub mod exit;
mod functions;
mod prefetch;
pub mod prefetch_args;
mod target;

pub use command::{Command, Launch, RowMap, Transfer};
pub use device::{
    Allocation, Device, DeviceInfo, Error, Event, Memory, MemoryUsage, Recording, Stream, Vendor,
    available_host_memory, usable,
};
pub use functions::Functions;
pub use prefetch::{Streamed, link_prefetches};
pub use target::{Aligned, Image, Target, Usage};

/// The folder of the decoders and the other shared headers.
pub const DEVICE_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/device");
