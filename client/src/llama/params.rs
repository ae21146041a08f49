//! Setting fields of llama.h's structs without knowing their layout.
//!
//! A struct starts as the host's own defaults, and goes back to it whole. A field is found by the
//! defaults of its neighbours, wherever the host has moved them. Where those are not found, it is
//! left as it is.

use std::arch::asm;
use std::mem::MaybeUninit;

use anyhow::{Result, ensure};

use super::placement::Override;
use crate::Format;
use crate::api::Handle;

const BYTES: usize = 1024;
const POINTER: usize = size_of::<Handle>();

/// `embeddings`, `offload_kqv`, `no_perf`, `op_offload`, `swa_full` and `kv_unified`.
const SWITCHES: [u8; 6] = [0, 1, 1, 1, 1, 0];
const SWA_FULL: usize = 4;

/// Room for any of the structs. x86-64 and AArch64 pass and return large ones in memory, of which
/// the callee touches only its own part.
#[repr(C, align(8))]
pub struct Opaque(MaybeUninit<[u8; BYTES]>);

impl Opaque {
    /// Padding, and all after the host's struct, holds whatever the stack did.
    fn bytes(&mut self) -> &mut [u8; BYTES] {
        // SAFETY: for all that the compiler knows, the empty assembly writes every byte.
        unsafe {
            asm!("/* {0} */", in(reg) self.0.as_mut_ptr(), options(nostack, preserves_flags));
            self.0.assume_init_mut()
        }
    }
}

/// `llama_model_params` with the null-terminated lists `devices` and `overrides`.
pub fn model(
    mut params: Opaque,
    devices: &[Handle],
    overrides: &[Override],
    gpu_layers: Option<i32>,
) -> Result<Opaque> {
    let bytes = params.bytes();
    // `devices`, `tensor_buft_overrides`, and `n_gpu_layers`, whose default means all.
    let start = [&[0; 2 * POINTER][..], &(-1i32).to_ne_bytes()].concat();
    ensure!(bytes.starts_with(&start), "{}", unknown("llama_model_params"));
    put(bytes, 0, &devices.as_ptr().expose_provenance().to_ne_bytes());
    put(bytes, POINTER, &overrides.as_ptr().expose_provenance().to_ne_bytes());
    put(bytes, 2 * POINTER, &gpu_layers.unwrap_or(-1).to_ne_bytes());
    Ok(params)
}

/// `llama_context_params` as llama-bench and llama-server have them. `cb_eval` is a function's
/// address and its user data. The caller checks that the context gets its `tokens`.
pub fn context(mut params: Opaque, tokens: u32, cb_eval: [usize; 2]) -> Opaque {
    let bytes = params.bytes();
    put(bytes, 0, &tokens.to_ne_bytes());
    // `cb_eval` and its user data, `type_k` and `type_v`.
    let f16 = (Format::F16 as u32).to_ne_bytes();
    if let Some(at) = find(bytes, &[&[0; 2 * POINTER][..], &f16, &f16].concat()) {
        put(bytes, at, cb_eval.map(usize::to_ne_bytes).as_flattened());
    }
    if let Some(at) = find(bytes, &SWITCHES) {
        bytes[at + SWA_FULL] = 0;
    }
    params
}

pub fn unknown(name: &str) -> String {
    format!("this llama.cpp has rearranged {name}; update ggml-rs, or compare with llama-bench")
}

/// The first place of `defaults`, which follow or start with a pointer.
fn find(bytes: &[u8], defaults: &[u8]) -> Option<usize> {
    (0..bytes.len()).step_by(POINTER).find(|&at| bytes[at..].starts_with(defaults))
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..][..value.len()].copy_from_slice(value);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opaque(words: &[u32]) -> Opaque {
        let mut bytes = [0xa5; BYTES];
        put(&mut bytes, 0, bytemuck::cast_slice(words));
        Opaque(MaybeUninit::new(bytes))
    }

    #[test]
    fn fields_are_found_wherever_a_host_has_moved_them() {
        for added in [0, 2, 6] {
            let fields = |tokens, [function, data]: [u32; 2], swa_full| {
                let (middle, end) = ([function, 0, data, 0, 1, 1], [0, 0, 0x01010100, swa_full]);
                [&[tokens, 2048][..], &vec![0; added], &middle, &vec![7; added], &end].concat()
            };
            let mut set = context(opaque(&fields(512, [0, 0], 1)), 99, [5, 6]);
            assert_eq!(set.bytes(), opaque(&fields(99, [5, 6], 0)).bytes());
        }
    }

    #[test]
    fn what_is_not_recognised_is_left_alone_or_refused() {
        let mut set = context(opaque(&[512, 2048, 0, 0, 0, 0, 8, 8]), 99, [5, 6]);
        assert_eq!(set.bytes(), opaque(&[99, 2048, 0, 0, 0, 0, 8, 8]).bytes());
        assert!(model(opaque(&[0, 0, 0, 0, u32::MAX]), &[], &[], None).is_ok());
        assert!(model(opaque(&[0, 0, u32::MAX, 1]), &[], &[], None).is_err());
    }
}
