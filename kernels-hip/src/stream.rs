//! Commands on a HIP stream.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use ggml_rs_core::Geometry;
use ggml_rs_kernels_common::{
    Allocation, Command, Error, Event, Launch, Memory, Recording, Stream, Transfer,
};

use crate::api::{self, Api, Handle};
use crate::context::Context;
use crate::resources::{HipAllocation, HipRecording, Owned};
use crate::runtime::call;

/// Every kernel's first parameter; see `entry.h`.
#[repr(C)]
struct Placement {
    first_block: u32,
    threads: u32,
}

/// Cuts a grid into launches of fewer than 2^32 threads, each with its number of blocks.
fn launches(Geometry { blocks, threads, .. }: Geometry) -> impl Iterator<Item = (Placement, u32)> {
    let most = u32::MAX / threads.max(1);
    // An empty grid is passed on, for the runtime to reject.
    (0..blocks.max(1)).step_by(most as usize).map(move |first_block| {
        (Placement { first_block, threads }, most.min(blocks - first_block))
    })
}

pub(crate) struct HipStream {
    own: Owned,
    /// What the first node of each recording writes to.
    anchor: Option<HipAllocation>,
}

impl HipStream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        // SAFETY: dropping `Self` waits for the stream's work first.
        let owned = unsafe {
            Owned::new(context, |api, stream| {
                call!(api, hipStreamCreateWithFlags(stream, api::hipStreamNonBlocking))?;
                Ok(api.hipStreamDestroy)
            })
        };
        owned.map(|own| Self { own, anchor: None })
    }

    fn bind(&self) -> Result<(&'static Api, Handle), Error> {
        Ok((self.own.context.bind()?, self.own.handle))
    }

    fn begin_capture(&self) -> Result<(), Error> {
        let (api, stream) = self.bind()?;
        // SAFETY: the stream lives as long as `self`.
        unsafe { call!(api, hipStreamBeginCapture(stream, api::hipStreamCaptureModeRelaxed)) }
    }

    /// Returns the graph.
    fn end_capture(&self) -> Result<Owned, Error> {
        // SAFETY: on success the runtime hands over a new graph.
        unsafe {
            Owned::new(&self.own.context, |api, graph| {
                call!(api, hipStreamEndCapture(self.own.handle, graph)).and(Ok(api.hipGraphDestroy))
            })
        }
    }

    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn launch(&self, api: &Api, launch: &Launch) -> Result<(), Error> {
        let function = self.own.context.function(&launch.symbol)?;
        let Geometry { threads, shared_bytes, .. } = launch.geometry;
        launches(launch.geometry).try_for_each(|(placement, blocks)| {
            let mut parameters =
                [&raw const placement as usize, launch.arguments.as_ptr() as usize].map(Handle);
            let (stream, parameters) = (self.own.handle, parameters.as_mut_ptr());
            // SAFETY: every kernel takes these two structs, which the runtime copies at once.
            let status = unsafe {
                (api.hipModuleLaunchKernel)(
                    function,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    parameters,
                    ptr::null_mut(),
                )
            };
            api.check(&launch.symbol, status)
        })
    }

    /// The runtime finds each end's memory from its address.
    ///
    /// # Safety
    /// As for [`Stream::submit`].
    unsafe fn copy(&self, api: &Api, transfer: &Transfer) -> Result<(), Error> {
        let (kind, stream) = (api::hipMemcpyDefault, self.own.handle);
        transfer.pitched().try_for_each(|part| {
            let [to, from] = [part.destination, part.source].map(|at| Handle(at as usize));
            let [to_pitch, pitch, bytes, runs] =
                [part.destination_stride, part.source_stride, part.bytes, part.runs]
                    .map(|n| n as usize);
            // SAFETY: the caller vouches for every run.
            unsafe {
                if runs == 1 {
                    return call!(api, hipMemcpyAsync(to, from, bytes, kind, stream));
                }
                call!(api, hipMemcpy2DAsync(to, to_pitch, from, pitch, bytes, runs, kind, stream))
            }
        })
    }
}

impl Stream for HipStream {
    unsafe fn submit(&mut self, commands: &[Command]) -> Result<(), Error> {
        let (api, stream) = self.bind()?;
        // SAFETY: the caller's promise covers every command.
        commands.iter().try_for_each(|command| unsafe {
            match command {
                Command::Launch(launch) => self.launch(api, launch),
                Command::Upload(transfer)
                | Command::Download(transfer)
                | Command::Copy(transfer) => self.copy(api, transfer),
                &Command::Fill { address, bytes, value } => {
                    let address = Handle(address as usize);
                    call!(api, hipMemsetAsync(address, value.into(), bytes as usize, stream))
                }
            }
        })
    }

    fn wait(&mut self) -> Result<(), Error> {
        let (api, stream) = self.bind()?;
        // SAFETY: the stream lives as long as `self`.
        unsafe { call!(api, hipStreamSynchronize(stream)) }
    }

    fn signal(&mut self, event: &dyn Event) -> Result<(), Error> {
        let (api, stream) = self.bind()?;
        // SAFETY: a plugin has one vendor, so the handle is a live HIP event.
        unsafe { call!(api, hipEventRecord(Handle(event.handle() as usize), stream)) }
    }

    fn follow(&mut self, event: &dyn Event) -> Result<(), Error> {
        let (api, stream) = self.bind()?;
        // SAFETY: as for `signal`.
        unsafe { call!(api, hipStreamWaitEvent(stream, Handle(event.handle() as usize), 0)) }
    }

    /// An event that is signalled before a recording's first node keeps standing for the nodes of
    /// its last recording, which the stock backend's work would then depend on. So there always is
    /// a first node.
    fn begin_recording(&mut self) -> Result<(), Error> {
        let anchor = match &self.anchor {
            Some(anchor) => anchor,
            None => self.anchor.insert(HipAllocation::new(&self.own.context, Memory::Device, 4)?),
        };
        let first = Command::Fill { address: anchor.address(), bytes: 4, value: 0 };
        self.begin_capture()?;
        // SAFETY: only this stream replays its recordings, and the anchor lives as long.
        unsafe { self.submit(&[first]) }.inspect_err(|_| drop(self.end_recording()))
    }

    fn end_recording(&mut self) -> Result<Box<dyn Recording>, Error> {
        // A spoiled capture leaves the stream refusing all work, until another has ended well.
        let reset = |_: &Error| drop(self.begin_capture().and_then(|()| self.end_capture()));
        Ok(Box::new(HipRecording::new(self.end_capture().inspect_err(reset)?)?))
    }

    unsafe fn replay(&mut self, recording: &dyn Recording) -> Result<(), Error> {
        let recording: &HipRecording =
            (recording as &dyn Any).downcast_ref().expect("a plugin has one vendor");
        let (api, stream) = self.bind()?;
        // SAFETY: the caller vouches for the recorded commands.
        unsafe { call!(api, hipGraphLaunch(recording.executable.handle, stream)) }?;
        self.signal(&recording.finished)
    }
}

/// HIP's header does not promise, as CUDA's does, that a destroyed stream finishes its work.
impl Drop for HipStream {
    fn drop(&mut self) {
        if let Err(error) = self.wait() {
            tracing::debug!("{error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_of_2_to_the_32_threads_takes_several_launches() {
        let cut = |blocks| {
            let parts = launches(Geometry { blocks, threads: 1024, shared_bytes: 0 });
            parts.map(|(placement, blocks)| (placement.first_block, blocks)).collect::<Vec<_>>()
        };
        let most = (1 << 22) - 1;
        assert_eq!(cut(most), [(0, most)]);
        assert_eq!(cut(2 * most + 5), [(0, most), (most, most), (2 * most, 5)]);
    }
}
