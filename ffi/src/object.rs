//! The registries, devices, backends, buffer types and buffers that we hand to the host.

use std::ffi::c_void;

use crate::api::BufferTable;
use crate::raw::{Backend, Buffer, BufferType, Device, Registry};
use crate::{
    BackendInterface, BufferInterface, BufferTypeInterface, DeviceInterface, Host,
    RegistryInterface,
};

/// A pointer to one of ggml's long-lived objects, which any thread may use.
pub struct Handle<T>(pub *mut T);

// SAFETY: a handle is only an address; each use of it is unsafe on its own.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// One of ggml's structs with our state behind it, at an offset that is the same for all hosts.
#[repr(C)]
pub struct Object<T> {
    words: [usize; 24],
    state: T,
}

impl<T> Object<T> {
    fn create<Raw>(before: &[usize], table: &[usize], after: &[usize], state: T) -> *mut Raw {
        let words = padded(&[before, table, after].concat());
        Box::into_raw(Box::new(Self { words, state })).cast()
    }

    /// The state with which `object` was made.
    ///
    /// # Safety
    /// A [`Host`] made `object` with a state of this type, and it is not destroyed during `'a`.
    pub unsafe fn state<'a, Raw>(object: *mut Raw) -> &'a T {
        // SAFETY: the caller's promise.
        unsafe { &(*object.cast::<Self>()).state }
    }

    /// Drops `object` and its state.
    ///
    /// # Safety
    /// As for [`state`](Self::state), and nothing uses the object afterwards.
    pub unsafe fn destroy<Raw>(object: *mut Raw) {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(object.cast::<Self>()) });
    }
}

fn padded<const N: usize>(words: &[usize]) -> [usize; N] {
    let mut padded = [0; N];
    padded[..words.len()].copy_from_slice(words);
    padded
}

impl Host {
    /// Makes a `ggml_backend_reg`.
    pub fn new_registry<T>(&self, interface: &RegistryInterface, state: T) -> *mut Registry {
        const { assert!(cfg!(target_endian = "little"), "the version fills the low half of a word") };
        let version = self.layout().api_version as usize;
        Object::create(&[version], &interface.lay_out(self.layout().registry), &[], state)
    }

    /// Makes a `ggml_backend_device`.
    pub fn new_device<T>(
        &self,
        interface: &DeviceInterface,
        registry: *mut Registry,
        state: T,
    ) -> *mut Device {
        Object::create(&[], &interface.lay_out(self.layout().device), &[registry as usize], state)
    }

    /// Makes a `ggml_backend_buffer_type`.
    pub fn new_buffer_type<T>(
        &self,
        interface: &BufferTypeInterface,
        device: *mut Device,
        state: T,
    ) -> *mut BufferType {
        let table = interface.lay_out(self.layout().buffer_type);
        Object::create(&[], &table, &[device as usize], state)
    }

    /// Makes a `ggml_backend`.
    pub fn new_backend<T>(
        &self,
        interface: &BackendInterface,
        guid: &'static [u8; 16],
        device: *mut Device,
        state: T,
    ) -> *mut Backend {
        let table = interface.lay_out(self.layout().backend);
        Object::create(&[guid.as_ptr() as usize], &table, &[device as usize], state)
    }

    /// Makes a `ggml_backend_buffer`, which the host owns.
    ///
    /// # Safety
    /// `buffer_type` outlives the buffer, and `context` is what the functions of `interface` expect.
    pub unsafe fn new_buffer(
        &self,
        interface: &BufferInterface,
        buffer_type: *mut BufferType,
        context: *mut c_void,
        bytes: usize,
    ) -> *mut Buffer {
        let table = BufferTable(padded(&interface.lay_out(self.layout().buffer)));
        // SAFETY: the caller's promise; the host only stores the arguments.
        unsafe { (self.api.backend_buffer_init)(buffer_type, table, context, bytes) }
    }

    /// Makes a buffer that the host's CPU code reads and writes, whose context is `memory`.
    ///
    /// # Safety
    /// `memory` is `bytes` of host memory, aligned to 64, that last until the host calls `free`.
    pub unsafe fn new_host_buffer(
        &self,
        buffer_type: *mut BufferType,
        memory: *mut c_void,
        bytes: usize,
        free: unsafe extern "C" fn(*mut Buffer),
    ) -> *mut Buffer {
        let slots = self.layout().buffer;
        let free_slot = slots.iter().position(|&slot| slot == "free_buffer").expect("in every row");
        // SAFETY: the caller vouches for the memory. The new buffer's type follows its table.
        unsafe {
            let buffer = (self.api.backend_cpu_buffer_from_ptr)(memory, bytes);
            buffer.cast::<usize>().add(free_slot).write(free as usize);
            buffer.cast::<*mut BufferType>().add(slots.len()).write(buffer_type);
            buffer
        }
    }

    /// Allocates one of the host's ordinary CPU buffers, or returns null.
    pub fn new_cpu_buffer(&self, bytes: usize) -> *mut Buffer {
        // SAFETY: the CPU buffer type is a static of the host.
        unsafe { (self.api.backend_buft_alloc_buffer)((self.api.backend_cpu_buffer_type)(), bytes) }
    }

    /// The context with which `buffer` was made.
    ///
    /// # Safety
    /// `buffer` is live.
    pub unsafe fn buffer_context(&self, buffer: *mut Buffer) -> *mut c_void {
        // SAFETY: the context follows the table and the type.
        unsafe { buffer.cast::<*mut c_void>().add(self.layout().buffer.len() + 1).read() }
    }

    /// The device of `backend`, whoever made it.
    ///
    /// # Safety
    /// `backend` is live.
    pub unsafe fn backend_device(&self, backend: *mut Backend) -> *mut Device {
        // SAFETY: the caller's promise.
        unsafe { (self.api.backend_get_device)(backend) }
    }
}
