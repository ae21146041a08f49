//! Commands on an in-order SYCL queue.

use std::any::Any;
use std::ptr;

use ggml_rs_core::Geometry;
use ggml_rs_kernels_common::{Command, Error, Event, Launch, Recording, Stream, Transfer};

use crate::context::{Context, Handle};
use crate::contract::SHARED_ALIGNMENT;
use crate::runtime::{call, call_as};
use crate::sys::RsQueue;

/// The most that a copy through the host holds at a time.
const STAGING_BYTES: u64 = 16 << 20;

pub(crate) struct SyclStream {
    context: &'static Context,
    queue: Handle<RsQueue>,
    recording: Option<Vec<Command>>,
}

/// Replaying submits these again: the runtime's own graphs need a GPU to be tested.
struct SyclRecording(Vec<Command>);

impl Recording for SyclRecording {}

impl SyclStream {
    pub(crate) fn new(context: &'static Context) -> Result<Self, Error> {
        Ok(Self { context, queue: context.take_queue()?, recording: None })
    }

    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn run(&self, command: &Command) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match command {
                Command::Launch(launch) => self.launch(launch),
                Command::Upload(transfer) | Command::Copy(transfer) => self.fetch(transfer),
                Command::Download(transfer) => self.copy_runs(transfer),
                Command::Fill { bytes: 0, .. } => Ok(()),
                &Command::Fill { address, bytes, value } => {
                    call!(rs_fill(self.queue.0, address, value, bytes))
                }
            }
        }
    }

    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn launch(
        &self,
        Launch { symbol, geometry, arguments, .. }: &Launch,
    ) -> Result<(), Error> {
        let (caps, Geometry { blocks, threads, shared_bytes }) = (&self.context.caps, *geometry);
        // The CPU would run a launch that is too large for the GPU that it stands in for.
        if threads > caps.max_threads || shared_bytes > caps.shared_bytes {
            let cause = format!("{geometry} is beyond the device's limits");
            return Err(Error::Driver { call: symbol.clone(), cause });
        }
        let (queue, kernel) = (self.queue.0, self.context.kernel(symbol)?.0);
        let (local, length) = (shared_bytes + SHARED_ALIGNMENT, arguments.len() as u64);
        // SAFETY: every kernel takes one struct, which the runtime copies before it returns.
        call_as(symbol, |shim| unsafe {
            shim.rs_launch(queue, kernel, blocks, threads, local, arguments.as_ptr(), length)
        })
    }

    /// Copies to this device.
    ///
    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn fetch(&self, transfer: &Transfer) -> Result<(), Error> {
        if self.context.owns(transfer.source) {
            // SAFETY: the caller's promise.
            return unsafe { self.copy_runs(transfer) };
        }
        // A queue cannot reach another context's memory, nor on some cards a mapped file.
        let reader = Context::owner_of(transfer.source).map(Self::new).transpose()?;
        let mut buffer = vec![0u8; transfer.bytes.min(STAGING_BYTES) as usize];
        self.finish()?;
        for (destination, source, bytes) in pieces(transfer, STAGING_BYTES) {
            let staged = buffer.as_mut_ptr();
            // SAFETY: the caller vouches for both ends, and the buffer is idle after each step.
            unsafe {
                match &reader {
                    Some(reader) => reader.copy_now(staged as u64, source, bytes)?,
                    None => ptr::copy_nonoverlapping(source as *const u8, staged, bytes as usize),
                }
                self.copy_now(destination, staged as u64, bytes)?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Stream::submit`], and each end is in this context or on the host.
    unsafe fn copy_runs(&self, transfer: &Transfer) -> Result<(), Error> {
        // SAFETY: the caller vouches for every run.
        pieces(transfer, u64::MAX).try_for_each(|(to, from, bytes)| unsafe {
            call!(rs_copy(self.queue.0, to, from, bytes))
        })
    }

    /// # Safety
    /// As for [`copy_runs`](Self::copy_runs).
    unsafe fn copy_now(&self, destination: u64, source: u64, bytes: u64) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { call!(rs_copy(self.queue.0, destination, source, bytes)) }.and(self.finish())
    }

    fn finish(&self) -> Result<(), Error> {
        // SAFETY: queues are never destroyed.
        unsafe { call!(rs_queue_wait(self.queue.0)) }
    }

    /// Only delegation would put events in a recording.
    fn require_live(&self, call: &str) -> Result<(), Error> {
        let refusal = || Error::Driver { call: call.into(), cause: "it cannot be recorded".into() };
        self.recording.is_none().then_some(()).ok_or_else(refusal)
    }
}

/// The destination, source and length of each piece of each run, of at most `limit` bytes.
fn pieces(transfer: &Transfer, limit: u64) -> impl Iterator<Item = (u64, u64, u64)> {
    let &Transfer { source, destination, bytes, runs, source_stride, destination_stride } =
        transfer;
    (0..runs).flat_map(move |run| {
        let (to, from) = (destination + run * destination_stride, source + run * source_stride);
        let offsets = (0..bytes).step_by(limit as usize);
        offsets.map(move |offset| (to + offset, from + offset, limit.min(bytes - offset)))
    })
}

impl Stream for SyclStream {
    unsafe fn submit(&mut self, commands: &[Command]) -> Result<(), Error> {
        if let Some(recording) = &mut self.recording {
            recording.extend_from_slice(commands);
            return Ok(());
        }
        // SAFETY: the caller's promise covers every command.
        commands.iter().try_for_each(|command| unsafe { self.run(command) })
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.finish()
    }

    fn signal(&mut self, event: &dyn Event) -> Result<(), Error> {
        self.require_live("signalling an event")?;
        // SAFETY: a plugin has one vendor, so the handle is a live event of the shim's.
        unsafe { call!(rs_event_signal(event.handle().cast(), self.queue.0)) }
    }

    fn follow(&mut self, event: &dyn Event) -> Result<(), Error> {
        self.require_live("following an event")?;
        // SAFETY: as for `signal`.
        unsafe { call!(rs_queue_follow(self.queue.0, event.handle().cast())) }
    }

    fn begin_recording(&mut self) -> Result<(), Error> {
        self.recording = Some(Vec::new());
        Ok(())
    }

    fn end_recording(&mut self) -> Result<Box<dyn Recording>, Error> {
        Ok(Box::new(SyclRecording(self.recording.take().unwrap_or_default())))
    }

    unsafe fn replay(&mut self, recording: &dyn Recording) -> Result<(), Error> {
        let SyclRecording(commands) =
            (recording as &dyn Any).downcast_ref().expect("a plugin has one vendor");
        // SAFETY: the caller vouches for the recorded commands.
        unsafe { self.submit(commands) }
    }
}

impl Drop for SyclStream {
    fn drop(&mut self) {
        self.context.return_queue(self.queue);
    }
}
