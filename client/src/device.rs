//! Devices, their streams of work and their events.

use anyhow::{Result, ensure};
use bytemuck::Pod;

use crate::api::{self, Handle};
use crate::host::text;
use crate::{Graph, Host, Tensor};

/// A device in the host's registry. It lives as long as the process.
#[derive(Clone, Copy)]
pub struct Device {
    pub(crate) host: &'static Host,
    pub(crate) raw: Handle,
}

// SAFETY: ggml's devices may be queried from any thread; each thread starts its own backend.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// A kind of memory that buffers are allocated from.
#[derive(Clone, Copy)]
pub struct BufferType {
    host: &'static Host,
    pub(crate) raw: Handle,
}

impl Device {
    /// The host that registered it.
    pub fn host(&self) -> &'static Host {
        self.host
    }

    /// Its name, such as `CUDA0`.
    pub fn name(&self) -> String {
        // SAFETY: the device is live and returns a C string.
        unsafe { text((self.host.api.ggml_backend_dev_name)(self.raw)) }
    }

    /// The product name of the hardware.
    pub fn description(&self) -> String {
        // SAFETY: the device is live and returns a C string.
        unsafe { text((self.host.api.ggml_backend_dev_description)(self.raw)) }
    }

    /// Whether a ggml-rs plugin provides it.
    pub fn is_ours(&self) -> bool {
        self.name().starts_with("RS-")
    }

    /// Whether it is a discrete or an integrated GPU.
    pub fn is_gpu(&self) -> bool {
        // SAFETY: the device is live.
        let kind = unsafe { (self.host.api.ggml_backend_dev_type)(self.raw) };
        matches!(kind, api::DEVICE_TYPE_GPU | api::DEVICE_TYPE_INTEGRATED_GPU)
    }

    /// Whether it is an integrated GPU.
    pub fn is_integrated(&self) -> bool {
        // SAFETY: the device is live.
        unsafe {
            (self.host.api.ggml_backend_dev_type)(self.raw) == api::DEVICE_TYPE_INTEGRATED_GPU
        }
    }

    /// Free and total memory, in bytes.
    pub fn free_and_total_memory(&self) -> (usize, usize) {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the device is live and both pointers are to locals.
        unsafe { (self.host.api.ggml_backend_dev_memory)(self.raw, &mut free, &mut total) };
        (free, total)
    }

    /// The device's own memory.
    pub fn buffer_type(&self) -> BufferType {
        // SAFETY: the device is live.
        let raw = unsafe { (self.host.api.ggml_backend_dev_buffer_type)(self.raw) };
        BufferType { host: self.host, raw }
    }

    /// Host memory that is pinned for transfers to this device, if it offers any.
    pub fn pinned_buffer_type(&self) -> Option<BufferType> {
        // SAFETY: the device is live.
        let raw = unsafe { (self.host.api.ggml_backend_dev_host_buffer_type)(self.raw) };
        (!raw.is_null()).then_some(BufferType { host: self.host, raw })
    }

    /// Whether it accepts the op that produces `node`.
    pub fn supports(&self, node: Tensor) -> bool {
        // SAFETY: the device and the tensor are live.
        unsafe { (self.host.api.ggml_backend_dev_supports_op)(self.raw, node.raw) }
    }

    /// Whether it accepts every node.
    pub fn supports_all(&self, graph: &Graph) -> bool {
        graph.nodes().all(|node| self.supports(node))
    }

    /// Starts a stream of work.
    pub fn backend(&self) -> Result<Backend> {
        // SAFETY: the device is live, and null means no parameters.
        let raw = unsafe { (self.host.api.ggml_backend_dev_init)(self.raw, std::ptr::null()) };
        ensure!(!raw.is_null(), "{} could not start a backend", self.name());
        Ok(Backend { device: *self, raw })
    }

    /// Makes an event.
    pub fn event(&self) -> Result<Event> {
        // SAFETY: the device is live.
        let raw = unsafe { (self.host.api.ggml_backend_event_new)(self.raw) };
        ensure!(!raw.is_null(), "{} has no events", self.name());
        Ok(Event { host: self.host, raw })
    }
}

impl BufferType {
    /// Whether the CPU can address it.
    pub fn is_host(&self) -> bool {
        // SAFETY: a buffer type lives as long as its device.
        unsafe { (self.host.api.ggml_backend_buft_is_host)(self.raw) }
    }

    /// The bytes that `tensor` takes in this memory, padding included.
    pub fn size_of(&self, tensor: Tensor) -> usize {
        // SAFETY: the buffer type and the tensor are live.
        unsafe { (self.host.api.ggml_backend_buft_get_alloc_size)(self.raw, tensor.raw) }
    }
}

/// A stream of work on one device.
pub struct Backend {
    device: Device,
    pub(crate) raw: Handle,
}

impl Backend {
    fn api(&self) -> &'static api::Api {
        &self.device.host.api
    }

    /// The device that it runs on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Computes a graph and waits for it.
    pub fn compute(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the graph's context keeps its tensors and their buffers alive.
        let status = unsafe { (self.api().ggml_backend_graph_compute)(self.raw, graph.raw) };
        ensure!(status == api::STATUS_SUCCESS, "graph compute returned status {status}");
        Ok(())
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) {
        // SAFETY: the backend is live.
        unsafe { (self.api().ggml_backend_synchronize)(self.raw) }
    }

    /// Queues a write to the start of `tensor`.
    ///
    /// # Safety
    /// `data` and the tensor must live, and `data` not change, until the write has finished.
    pub unsafe fn set_async<T: Pod>(&self, tensor: Tensor, data: &[T]) {
        let set = self.api().ggml_backend_tensor_set_async;
        // SAFETY: ggml checks the range, and the caller keeps both sides alive.
        unsafe { set(self.raw, tensor.raw, data.as_ptr().cast(), 0, size_of_val(data)) }
    }

    /// Queues a read from the start of `tensor`.
    ///
    /// # Safety
    /// `data` and the tensor must live, and `data` not be used, until the read has finished.
    pub unsafe fn get_async<T: Pod>(&self, tensor: Tensor, data: &mut [T]) {
        let get = self.api().ggml_backend_tensor_get_async;
        // SAFETY: ggml checks the range, and the caller keeps both sides alive.
        unsafe { get(self.raw, tensor.raw, data.as_mut_ptr().cast(), 0, size_of_val(data)) }
    }

    /// Queues a copy of `source` to `target`, which `receiver`'s later work sees.
    ///
    /// # Safety
    /// Both tensors must live until the copy has finished.
    pub unsafe fn copy_async(&self, source: Tensor, receiver: &Self, target: Tensor) {
        let copy = self.api().ggml_backend_tensor_copy_async;
        // SAFETY: ggml checks that the layouts match, and the caller keeps both alive.
        unsafe { copy(self.raw, receiver.raw, source.raw, target.raw) }
    }

    /// Makes `event` stand for the work queued so far.
    pub fn record(&self, event: &Event) {
        // SAFETY: the backend and the event are live.
        unsafe { (self.api().ggml_backend_event_record)(event.raw, self.raw) }
    }

    /// Holds later work back until `event` has happened.
    pub fn wait_for(&self, event: &Event) {
        // SAFETY: the backend and the event are live.
        unsafe { (self.api().ggml_backend_event_wait)(self.raw, event.raw) }
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { (self.api().ggml_backend_free)(self.raw) }
    }
}

/// A point in a backend's stream of work.
pub struct Event {
    host: &'static Host,
    raw: Handle,
}

impl Event {
    /// Blocks until it has happened.
    pub fn synchronize(&self) {
        // SAFETY: the event is live.
        unsafe { (self.host.api.ggml_backend_event_synchronize)(self.raw) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { (self.host.api.ggml_backend_event_free)(self.raw) }
    }
}
