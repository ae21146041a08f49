//! A card as a ggml device.

use std::ffi::{c_char, c_int};
use std::ptr;

use ggml_rs_core::SCRATCH_LIMIT;
use ggml_rs_ffi::{DeviceInterface, Handle, OllamaProps, raw};

use super::gpu::{Gpu, Link};
use super::{backend, buffer, event, ollama, pinned};
use crate::card::{Card, c_string};
use crate::invocation;
use crate::stock::StockDevice;

pub(super) fn create(card: Card, registry: *mut raw::Registry) -> &'static Gpu {
    let link: Link = Box::leak(Box::default());
    let device = card.host.new_device(&INTERFACE, registry, link);
    link.get_or_init(|| Gpu {
        device: Handle(device),
        buffer_type: Handle(card.host.new_buffer_type(&buffer::TYPE, device, link)),
        pinned_type: Handle(card.host.new_buffer_type(&pinned::TYPE, device, link)),
        pinned_name: c_string(&format!("{card}_Host")),
        description: c_string(&card.device.info().description),
        pci_address: card.device.info().pci_address.as_deref().map(c_string),
        ordinal: c_string(&card.index.to_string()),
        card,
    })
}

const INTERFACE: DeviceInterface = DeviceInterface {
    get_name: Some(get_name),
    get_description: Some(get_description),
    get_memory: Some(get_memory),
    get_type: Some(get_type),
    get_props: Some(get_props),
    init_backend: Some(init_backend),
    get_buffer_type: Some(get_buffer_type),
    get_host_buffer_type: Some(get_host_buffer_type),
    supports_op: Some(supports_op),
    supports_buft: Some(supports_buft),
    offload_op: Some(offload_op),
    event_new: Some(event::new),
    event_free: Some(event::free),
    event_synchronize: Some(event::synchronize),
};

unsafe extern "C" fn get_name(device: *mut raw::Device) -> *const c_char {
    // SAFETY: ggml's contract.
    unsafe { Gpu::of(device) }.card.name().as_ptr()
}

unsafe extern "C" fn get_description(device: *mut raw::Device) -> *const c_char {
    // SAFETY: ggml's contract.
    unsafe { Gpu::of(device) }.description.as_ptr()
}

unsafe extern "C" fn get_memory(device: *mut raw::Device, free: *mut usize, total: *mut usize) {
    // SAFETY: ggml's contract.
    let card = unsafe { &Gpu::of(device).card };
    let usage = card.attempt("measuring memory", || card.memory_usage());
    // Hosts plan by this figure, and only Ollama asks what scratch memory a backend will take later.
    let scratch = if card.host.layout().is_ollama { 0 } else { SCRATCH_LIMIT };
    let spare = |free: u64| free.saturating_sub(scratch) as usize;
    let bytes = usage.map_or((0, 0), |usage| (spare(usage.free), usage.total as usize));
    // SAFETY: ggml's contract.
    unsafe { (*free, *total) = bytes };
}

unsafe extern "C" fn get_type(device: *mut raw::Device) -> c_int {
    // SAFETY: ggml's contract.
    let integrated = unsafe { Gpu::of(device) }.card.device.info().integrated;
    if integrated { raw::DEVICE_TYPE_IGPU } else { raw::DEVICE_TYPE_GPU }
}

unsafe extern "C" fn get_props(device: *mut raw::Device, props: *mut raw::DeviceProps) {
    let (mut memory_free, mut memory_total) = (0, 0);
    // SAFETY: ggml's contract.
    unsafe {
        let gpu = Gpu::of(device);
        // Ollama asks every card for these, and only those that it needs for their memory, which
        // takes a context.
        let is_ollama = gpu.card.host.layout().is_ollama;
        if !is_ollama {
            get_memory(device, &mut memory_free, &mut memory_total);
        }
        // llama.cpp takes two devices for one card only if they spell its address alike.
        let twin =
            gpu.card.attempt("finding stock's device", || Ok(gpu.card.twin())).ok().flatten();
        let id = twin.map(|twin| &twin.id).or(gpu.pci_address.as_ref());
        let usual = raw::DeviceProps {
            name: get_name(device),
            description: get_description(device),
            memory_free,
            memory_total,
            r#type: get_type(device),
            device_id: id.map_or(ptr::null(), |id| id.as_ptr()),
            caps: raw::DeviceCaps {
                r#async: true,
                host_buffer: gpu.card.settings.stock.pins,
                buffer_from_host_ptr: false,
                events: true,
                // With shared memory, a mapped file would hold the weights a second time.
                mmap_support: !gpu.card.device.info().integrated,
            },
        };
        if is_ollama {
            props.cast::<OllamaProps>().write(ollama::props(gpu, &usual, twin));
        } else {
            props.write(usual);
        }
    }
}

unsafe extern "C" fn init_backend(device: *mut raw::Device, _: *const c_char) -> *mut raw::Backend {
    // SAFETY: ggml's contract.
    let gpu = unsafe { Gpu::of(device) };
    gpu.card.attempt("creating a backend", || backend::create(gpu)).unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn get_buffer_type(device: *mut raw::Device) -> *mut raw::BufferType {
    // SAFETY: ggml's contract.
    unsafe { Gpu::of(device) }.buffer_type.0
}

unsafe extern "C" fn get_host_buffer_type(device: *mut raw::Device) -> *mut raw::BufferType {
    // SAFETY: ggml's contract.
    let gpu = unsafe { Gpu::of(device) };
    if gpu.card.settings.stock.pins { gpu.pinned_type.0 } else { ptr::null_mut() }
}

unsafe extern "C" fn supports_op(device: *mut raw::Device, tensor: *const raw::Tensor) -> bool {
    // SAFETY: ggml's contract.
    let (card, node) = unsafe { (&Gpu::of(device).card, Gpu::of(device).node(tensor)) };
    card.attempt("checking an op", || Ok(card.supports(node))).unwrap_or(false)
}

unsafe extern "C" fn supports_buft(device: *mut raw::Device, other: *mut raw::BufferType) -> bool {
    // SAFETY: ggml's contract.
    let gpu = unsafe { Gpu::of(device) };
    // `-ot 'ffn=CUDA0'` puts weights in stock's buffers, though its device is left out for ours.
    let holds_overrides = |twin: &StockDevice| {
        twin.foreign.buffer_type() == other
            && invocation::mentions(&format!("={}", twin.foreign.name()))
    };
    let is_twins = || Ok(gpu.card.twin().is_some_and(holds_overrides));
    gpu.buffer_type.0 == other || gpu.card.attempt("checking a buffer", is_twins).unwrap_or(false)
}

unsafe extern "C" fn offload_op(device: *mut raw::Device, tensor: *const raw::Tensor) -> bool {
    // SAFETY: ggml's contract.
    let (card, node) = unsafe { (&Gpu::of(device).card, Gpu::of(device).node(tensor)) };
    card.attempt("checking an op", || Ok(card.offloads(node))).unwrap_or(false)
}
