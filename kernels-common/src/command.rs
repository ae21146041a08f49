//! The work that a stream runs.

use bytemuck::NoUninit;
use ggml_rs_core::{Geometry, Kernel};

use crate::Streamed;

/// One step on a [`Stream`](crate::Stream). Steps take effect in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Runs a kernel.
    Launch(Launch),
    /// Copies from host memory to the device.
    Upload(Transfer),
    /// Copies from the device to host memory.
    Download(Transfer),
    /// Copies from the memory of this or another of the vendor's devices to this one's.
    Copy(Transfer),
    /// Sets device memory to one byte value.
    Fill {
        /// The first byte.
        address: u64,
        /// How many bytes.
        bytes: u64,
        /// Their new value.
        value: u8,
    },
}

/// A kernel with its geometry and arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// The entry point.
    pub symbol: String,
    /// The size of the launch.
    pub geometry: Geometry,
    /// The bytes of the kernel's one parameter, a family's launch struct.
    pub arguments: Vec<u8>,
    /// Tensor maps that come before those bytes in the parameter, or room for them. Only Hopper's
    /// kernels take any.
    pub maps: Vec<Option<RowMap>>,
    /// If it can prefetch for a later launch, what an earlier one should prefetch for it.
    pub streamed: Option<Streamed>,
}

/// Matrices of bytes, from which TMA takes part of eight rows at a time. The address and
/// strides are multiples of 16, and so is the part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowMap {
    /// The first byte.
    pub address: u64,
    /// The bytes in a row, which are even in number; the rows in a matrix; and the matrices.
    pub shape: [u64; 3],
    /// Bytes between rows, and between matrices.
    pub strides: [u64; 2],
    /// Bytes in the part of a row.
    pub part_bytes: u32,
    /// Whether the cache fetches 256 bytes at a time, and not 128.
    pub has_wide_fetches: bool,
}

impl Command {
    /// A launch of `kernel` with one of a family's launch structs.
    pub fn launch(kernel: &Kernel, geometry: Geometry, arguments: &impl NoUninit) -> Self {
        Self::launch_with_maps(kernel, geometry, arguments, Vec::new())
    }

    /// The same for a kernel that takes tensor maps.
    pub fn launch_with_maps(
        kernel: &Kernel,
        geometry: Geometry,
        arguments: &impl NoUninit,
        maps: Vec<Option<RowMap>>,
    ) -> Self {
        Self::Launch(Launch {
            symbol: kernel.symbol(),
            geometry,
            arguments: bytemuck::bytes_of(arguments).to_vec(),
            maps,
            streamed: None,
        })
    }

    /// The same launch with its [`Launch::streamed`].
    #[must_use]
    pub fn streaming(self, streamed: Option<Streamed>) -> Self {
        match self {
            Self::Launch(launch) => Self::Launch(Launch { streamed, ..launch }),
            other => other,
        }
    }
}

/// A copy of evenly spaced runs of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The first byte read.
    pub source: u64,
    /// The first byte written.
    pub destination: u64,
    /// Bytes in each run.
    pub bytes: u64,
    /// The number of runs.
    pub runs: u64,
    /// Bytes between the starts of the runs read.
    pub source_stride: u64,
    /// Bytes between the starts of the runs written.
    pub destination_stride: u64,
}

impl Transfer {
    /// A copy of one run.
    pub fn flat(source: u64, destination: u64, bytes: u64) -> Self {
        Self {
            source,
            destination,
            bytes,
            runs: 1,
            source_stride: bytes,
            destination_stride: bytes,
        }
    }

    /// The same copy as drivers take it: whole if each stride is from a run's length to 2^31, and
    /// otherwise run by run. An empty copy has no parts.
    pub fn pitched(self) -> impl Iterator<Item = Self> {
        let is_pitch = |stride| (self.bytes..1 << 31).contains(&stride);
        let is_whole = is_pitch(self.source_stride) && is_pitch(self.destination_stride);
        let runs = if is_whole { self.runs } else { 1 };
        let parts = if self.bytes == 0 { 0 } else { self.runs / runs.max(1) };
        (0..parts).map(move |part| Self {
            source: self.source + part * self.source_stride,
            destination: self.destination + part * self.destination_stride,
            runs,
            ..self
        })
    }
}
