//! The devices and backends of another ggml registry, driven as the host would drive them.

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::path::PathBuf;
use std::{array, iter, mem, ptr};

use crate::api::constant;
use crate::library::path_of;
use crate::{AllocationDeps, ForeignRegistry, Graph, Handle, Host, Node, OllamaProps, raw};

/// How many nodes past the end of a graph a fusion of ggml's may look at, with room to spare.
const OVERRUN: usize = 32;
/// With any batch size above one, Ollama's CUDA backend captures no graph.
const UNCAPTURED_BATCH_SIZE: c_int = 2;

/// Another registry's device. Registries are never unloaded while their devices are in use.
pub struct ForeignDevice {
    host: &'static Host,
    device: Handle<raw::Device>,
    index: usize,
}

impl ForeignRegistry {
    /// Its devices.
    pub fn devices(&self) -> Vec<ForeignDevice> {
        let (host, api) = (self.host, &self.host.api);
        // SAFETY: the registry is live, and the indices are in range.
        unsafe {
            let device = |index| Handle((api.backend_reg_dev_get)(self.raw, index));
            let indices = 0..(api.backend_reg_dev_count)(self.raw);
            indices.map(|index| ForeignDevice { host, device: device(index), index }).collect()
        }
    }
}

impl ForeignDevice {
    /// The device's position in its registry.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        // SAFETY: the device is live, and owns its name.
        unsafe { constant((self.host.api.backend_dev_name)(self.device.0)) }
    }

    /// Whether it is a GPU, integrated or not.
    pub fn is_gpu(&self) -> bool {
        // SAFETY: the device is live.
        let kind = unsafe { (self.host.api.backend_dev_type)(self.device.0) };
        [raw::DEVICE_TYPE_GPU, raw::DEVICE_TYPE_IGPU].contains(&kind)
    }

    /// The type of the buffers in the device's own memory.
    pub fn buffer_type(&self) -> *mut raw::BufferType {
        // SAFETY: the device is live.
        unsafe { (self.host.api.backend_dev_buffer_type)(self.device.0) }
    }

    /// The device's PCI address. Asking may create a context on the card.
    pub fn id(&self) -> Option<&str> {
        // SAFETY: that is the struct of every other host. The device owns its id.
        unsafe {
            let usual = || self.props::<raw::DeviceProps>().device_id;
            let id = self.ollama_props().map_or_else(usual, |props| props.device_id);
            (!id.is_null()).then(|| constant(id))
        }
    }

    /// What the device tells Ollama, if that is the host.
    pub fn ollama_props(&self) -> Option<OllamaProps> {
        // SAFETY: that is Ollama's struct.
        self.host.layout().is_ollama.then(|| unsafe { self.props() })
    }

    /// # Safety
    /// `T` is the host's `ggml_backend_dev_props`.
    unsafe fn props<T>(&self) -> T {
        // SAFETY: the caller's promise. Zero is a valid value of every field.
        unsafe {
            let mut props: T = mem::zeroed();
            (self.host.api.backend_dev_get_props)(self.device.0, (&raw mut props).cast());
            props
        }
    }

    fn registry(&self) -> *mut raw::Registry {
        // SAFETY: the device is live.
        unsafe { (self.host.api.backend_dev_backend_reg)(self.device.0) }
    }

    /// The file that the device's backend was loaded from, in which its registry is a static.
    pub fn library_path(&self) -> Option<PathBuf> {
        path_of(self.registry().addr())
    }

    /// Whether the backend lists `name` among the options that it was built with.
    pub fn has_feature(&self, name: &str) -> bool {
        type List = unsafe extern "C" fn(*mut raw::Registry) -> *const [*const c_char; 2];
        let (registry, find) = (self.registry(), self.host.api.backend_reg_get_proc_address);
        // SAFETY: that is the function's signature. Its pairs of name and value end with nulls.
        unsafe {
            let list = find(registry, c"ggml_backend_get_features".as_ptr());
            mem::transmute::<*mut c_void, Option<List>>(list).is_some_and(|list| {
                let features = list(registry);
                let names = (0..).map(|index| (*features.add(index))[0]);
                names.take_while(|name| !name.is_null()).any(|found| constant(found) == name)
            })
        }
    }

    /// Whether the device computes `node`.
    pub fn supports(&self, node: Node<'_>) -> bool {
        // SAFETY: the device and the node are live.
        unsafe { (self.host.api.backend_dev_supports_op)(self.device.0, node.as_ptr()) }
    }

    /// Whether the device thinks `node` worth an upload of its weights.
    pub fn offloads(&self, node: Node<'_>) -> bool {
        // SAFETY: the device and the node are live.
        unsafe { (self.host.api.backend_dev_offload_op)(self.device.0, node.as_ptr()) }
    }

    /// The bytes that the device's kernels may touch from the start of `node`.
    pub fn allocation_bytes(&self, node: Node<'_>) -> usize {
        // SAFETY: the device and the node are live.
        unsafe { (self.host.api.backend_buft_get_alloc_size)(self.buffer_type(), node.as_ptr()) }
    }

    /// Creates a backend, with a stream of its own.
    pub fn open(&self) -> Option<ForeignBackend> {
        // SAFETY: the device is live, and the parameters may be null.
        let backend = unsafe { (self.host.api.backend_dev_init)(self.device.0, ptr::null()) };
        (!backend.is_null()).then(|| ForeignBackend {
            host: self.host,
            device: self.device.0,
            backend,
            // SAFETY: zero is a valid value of every field, and makes an empty GGML_OP_NONE node.
            marker: Box::new(unsafe { mem::zeroed() }),
            nodes: Vec::new(),
        })
    }
}

/// A backend of a [`ForeignDevice`].
pub struct ForeignBackend {
    host: &'static Host,
    device: *mut raw::Device,
    backend: *mut raw::Backend,
    marker: Box<raw::Tensor>,
    nodes: Vec<*mut raw::Tensor>,
}

// SAFETY: a ggml backend may move between threads, and `nodes` is only read during one call.
unsafe impl Send for ForeignBackend {}

impl ForeignBackend {
    /// Queues the nodes of `graph` in `range`, in such a way that the backend launches them
    /// directly.
    ///
    /// ggml's CUDA backend keeps a graph of its own for each first node, and captures it when two
    /// calls in a row are alike. That would abort inside a recording of ours. So each slice starts
    /// with one and the same idle node, which differs on every call.
    ///
    /// # Safety
    /// The backend supports the nodes and can reach their memory until they have run.
    pub unsafe fn compute(&mut self, graph: &Graph<'_>, range: Range<usize>) -> raw::Status {
        let mut slice = self.slice(graph, range);
        // SAFETY: the caller vouches for the nodes, and a backend keeps no pointer to the slice.
        unsafe { self.queue(&mut slice, UNCAPTURED_BATCH_SIZE) }
    }

    /// # Safety
    /// As for [`compute`](Self::compute), for all of `graph`.
    unsafe fn queue(&mut self, graph: &mut raw::Graph, batch_size: c_int) -> raw::Status {
        // SAFETY: the caller's promise.
        unsafe { (self.host.api.backend_graph_compute_async)(self.backend, graph, batch_size) }
    }

    /// The nodes in `range` as a graph, which is valid until the next call.
    fn slice(&mut self, graph: &Graph<'_>, range: Range<usize>) -> raw::Graph {
        // A stride, since every version of that backend compares those.
        self.marker.nb[1] = self.marker.nb[1].wrapping_add(1);
        self.nodes.clear();
        self.nodes.push(&raw mut *self.marker);
        self.nodes.extend(range.map(|index| graph.node(index).as_ptr()));
        let count = self.nodes.len();
        self.nodes.extend(iter::repeat_n(&raw mut *self.marker, OVERRUN));
        // The use counts and their hash set stay, since the backend's fusions consult them.
        raw::Graph {
            size: 0,
            n_nodes: count as i32,
            n_leafs: 0,
            nodes: self.nodes.as_mut_ptr(),
            grads: ptr::null_mut(),
            grad_accs: ptr::null_mut(),
            leafs: ptr::null_mut(),
            uid: 0,
            ..graph.raw
        }
    }

    /// In Ollama, the bytes that the backend's pool needs for the nodes in `range`, and for all that
    /// it was asked about before. Nothing is allocated.
    ///
    /// # Safety
    /// The backend supports the nodes. It has computed nothing and never will: its pool is a mock.
    pub unsafe fn measure(&mut self, graph: &Graph<'_>, range: Range<usize>) -> Option<usize> {
        type Reserve =
            unsafe extern "C" fn(*mut raw::Backend, *mut raw::Graph, bool) -> raw::Status;
        type Size = unsafe extern "C" fn(*mut raw::Backend) -> usize;
        // SAFETY: those are the slots' signatures, and the caller vouches for the nodes.
        unsafe {
            let (reserve, size) =
                (self.slot::<Reserve>("graph_reserve")?, self.slot::<Size>("buffer_size")?);
            let status = reserve(self.backend, &mut self.slice(graph, range), false);
            (status == raw::STATUS_SUCCESS).then(|| size(self.backend))
        }
    }

    /// A function of the backend's table for which the host has no wrapper.
    ///
    /// # Safety
    /// `F` is the type of that function pointer.
    unsafe fn slot<F>(&self, name: &str) -> Option<F> {
        let slot = self.host.layout().backend.iter().position(|&slot| slot == name)?;
        // SAFETY: the caller's promise. The table follows the GUID.
        unsafe { self.backend.cast::<Option<F>>().add(1 + slot).read() }
    }

    /// Queues `graph` as the host would have, so that the backend may replay it by its own means.
    ///
    /// # Safety
    /// As for [`compute`](Self::compute), and no recording of ours is open.
    pub unsafe fn compute_whole(&mut self, graph: &Graph<'_>) -> raw::Status {
        // SAFETY: the caller vouches for the nodes, and a backend keeps no pointer to the graph.
        unsafe { self.queue(&mut { graph.raw }, graph.batch_size) }
    }

    /// Computes `node` on copies of it and its sources, whose addresses `copy` gives, and waits.
    ///
    /// # Safety
    /// The backend supports the node, and can reach the copies, which are as long as the tensors.
    pub unsafe fn compute_on_copies(
        &mut self,
        node: Node<'_>,
        copy: impl Fn(Node<'_>) -> *mut u8,
    ) -> raw::Status {
        let moved = |tensor: Node<'_>| tensor.moved_to(copy(tensor));
        let mut sources: [_; raw::MAX_SOURCES] = array::from_fn(|i| node.source(i).map(moved));
        let src = sources.each_mut().map(|it| it.as_mut().map_or(ptr::null_mut(), ptr::from_mut));
        let mut result = raw::Tensor { src, ..moved(node) };
        let mut nodes = [&raw mut result];
        // SAFETY: zero is a valid value of every field. The caller vouches for the copies, and the
        // headers outlive the wait.
        unsafe {
            let mut graph = raw::Graph { n_nodes: 1, nodes: nodes.as_mut_ptr(), ..mem::zeroed() };
            let status = self.queue(&mut graph, raw::UNKNOWN_BATCH_SIZE);
            (self.host.api.backend_synchronize)(self.backend);
            status
        }
    }

    /// Makes `event` stand for the work queued so far.
    ///
    /// # Safety
    /// `event` is live, and is what the backend's own events hold as their context.
    pub unsafe fn signal(&mut self, event: *mut c_void) {
        let mut event = raw::Event { device: self.device, context: event };
        // SAFETY: the caller's promise.
        unsafe { (self.host.api.backend_event_record)(&mut event, self.backend) }
    }

    /// Holds later work back until what `event` now stands for is done.
    ///
    /// # Safety
    /// As for [`signal`](Self::signal).
    pub unsafe fn follow(&mut self, event: *mut c_void) {
        let mut event = raw::Event { device: self.device, context: event };
        // SAFETY: the caller's promise.
        unsafe { (self.host.api.backend_event_wait)(self.backend, &mut event) }
    }

    /// Lets the backend reorder `graph` and ask for longer lifetimes. No host function does this.
    pub fn optimize(&mut self, graph: &Graph<'_>, deps: &AllocationDeps) {
        type Optimize =
            unsafe extern "C" fn(*mut raw::Backend, *mut raw::Graph, *mut raw::OptimizeParams);
        let (mut graph, mut params) = (graph.raw, deps.0);
        // SAFETY: that is its signature. A backend that takes two arguments ignores the third.
        unsafe {
            if let Some(optimize) = self.slot::<Optimize>("graph_optimize") {
                optimize(self.backend, &mut graph, &mut params);
            }
        }
    }
}

impl Drop for ForeignBackend {
    fn drop(&mut self) {
        // SAFETY: the backend is ours to free, once.
        unsafe { (self.host.api.backend_free)(self.backend) }
    }
}
