//! Recorded work, as an executable CUDA graph.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUgraph, CUgraphExec};
use ggml_rs_kernels_common::{Error, Recording};

use crate::context::{Context, Handle};
use crate::driver::call;
use crate::resources::release;

pub(crate) struct CudaRecording {
    context: Arc<Context>,
    pub(crate) executable: Handle<CUgraphExec>,
}

impl CudaRecording {
    /// Instantiates `graph` and destroys it.
    ///
    /// # Safety
    /// `graph` is a captured graph of the bound `context` that nothing else uses.
    pub(crate) unsafe fn new(context: &Arc<Context>, graph: CUgraph) -> Result<Self, Error> {
        let mut executable = ptr::null_mut();
        // SAFETY: the caller vouches for the graph, and an executable does not refer back to it.
        unsafe {
            let instantiated = call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            release(context, || call!(cuGraphDestroy(graph)));
            instantiated?;
        }
        Ok(Self { context: Arc::clone(context), executable: Handle(executable) })
    }
}

impl Recording for CudaRecording {}

impl Drop for CudaRecording {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once; the driver defers that while a launch is in flight.
        release(&self.context, || unsafe { call!(cuGraphExecDestroy(self.executable.0)) });
    }
}
