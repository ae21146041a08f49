//! Large uploads from pageable memory, as of the experts that `-ncmoe` leaves in a mapped file.
//!
//! NVIDIA's driver copies such memory to a pinned buffer on the calling thread, which is several
//! times slower than the bus. Here several threads do that, each through two buffers of its own.

use std::num::NonZero;
use std::sync::Mutex;
use std::{panic, ptr, thread};

use ggml_rs_core::Architecture;
use ggml_rs_kernels_common::{Allocation, Command, Device, Error, Event, Memory, Stream, Transfer};

use crate::card::Card;
use crate::lock;

/// Small enough that all buffers stay in a desktop processor's cache.
const PIECE_BYTES: u64 = 2 << 20;
/// Starting a thread costs a tenth of the time of this much.
const THREAD_BYTES: u64 = 2 * PIECE_BYTES;
/// These fill a PCIe 5 link.
const MOST_THREADS: usize = 8;

struct Buffer {
    memory: Box<dyn Allocation>,
    /// Follows the last upload from it.
    emptied: Box<dyn Event>,
}

/// The buffers of each thread. Uploads from them must be done before this is dropped.
pub struct Staging(Vec<[Buffer; 2]>);

impl Staging {
    /// Whether `transfer` is work for more than one thread.
    pub fn suits(transfer: &Transfer) -> bool {
        transfer.runs == 1 && transfer.bytes >= 2 * THREAD_BYTES
    }

    /// `None` where the driver's own way may be as good, or memory cannot be pinned.
    pub fn of(card: &Card) -> Option<Self> {
        let info = card.device.info();
        let has_bus = matches!(info.caps.architecture, Architecture::Cuda(_)) && !info.integrated;
        (has_bus && card.settings.stock.pins).then(|| Self::new(&*card.device).ok()).flatten()
    }

    fn new(device: &dyn Device) -> Result<Self, Error> {
        let buffer = || {
            let memory = device.allocate(Memory::Pinned, PIECE_BYTES)?;
            Ok::<_, Error>(Buffer { memory, emptied: device.event()? })
        };
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
        (0..threads).map(|_| Ok([buffer()?, buffer()?])).collect::<Result<_, _>>().map(Self)
    }

    /// Queues an upload. When this returns, its source has been read.
    ///
    /// # Safety
    /// As for [`Stream::submit`].
    pub unsafe fn upload(
        &mut self,
        stream: &mut dyn Stream,
        transfer: Transfer,
    ) -> Result<(), Error> {
        let offsets = Mutex::new((0..transfer.bytes).step_by(PIECE_BYTES as usize));
        let stream = Mutex::new(stream);
        let work = |buffers: &[Buffer; 2]| {
            for buffer in buffers.iter().cycle() {
                let Some(offset) = lock(&offsets).next() else { break };
                let (staged, bytes) =
                    (buffer.memory.address(), PIECE_BYTES.min(transfer.bytes - offset));
                buffer.emptied.wait()?;
                let source = (transfer.source + offset) as *const u8;
                // SAFETY: the caller vouches for the source, and the card has finished with the buffer.
                unsafe { ptr::copy_nonoverlapping(source, staged as *mut u8, bytes as usize) };
                let piece = Transfer::flat(staged, transfer.destination + offset, bytes);
                let mut stream = lock(&stream);
                // SAFETY: the caller vouches for the destination, and the event guards the buffer.
                unsafe { stream.submit(&[Command::Upload(piece)]) }?;
                stream.signal(&*buffer.emptied)?;
            }
            Ok(())
        };
        let threads = ((transfer.bytes / THREAD_BYTES) as usize).clamp(1, self.0.len());
        thread::scope(|scope| {
            // Where the system refuses a thread, as at a container's limit, the rest take its pieces.
            let start = |it| thread::Builder::new().spawn_scoped(scope, move || work(it)).ok();
            let others = Vec::from_iter(self.0[1..threads].iter().map_while(start));
            let outcomes = others
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|why| panic::resume_unwind(why)));
            work(&self.0[0]).and(outcomes.collect())
        })
    }
}
