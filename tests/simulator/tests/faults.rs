//! The simulator finds the mistakes that it is meant to, in the kernels of `fixtures/`.

use ggml_rs_core::Architecture::{self, Hip};
use ggml_rs_core::Geometry;
use ggml_rs_simulator::engine::{Kernel, Overlap};
use ggml_rs_simulator::memory::Guarded;
use half::f16;

#[derive(Clone, Copy)]
enum Mistake {
    None,
    NoBarrier,
    NoWait,
    NoAwaitInputs,
    ReadPastInput,
    WritePastShared,
    MisalignedLoad,
    LaneSkipsShuffle,
    NoArrival,
    OtherLayout,
    OwnPartOnly,
}

const HOPPER: Architecture = Architecture::Cuda(90);

/// Runs one block and returns the first `words` of its output.
fn run(
    (card, symbol): (Architecture, &str),
    (threads, shared_bytes): (u32, u32),
    input: &[u8],
    words: usize,
    mistake: Mistake,
    seed: u64,
) -> Result<Vec<u32>, String> {
    let buffers = [input.len(), 4 * words].map(|bytes| Guarded::new(bytes, 16).unwrap());
    let [source, output] = buffers.each_ref().map(|buffer| buffer.range().start);
    let arguments = [source as u64, output as u64, mistake as u64];
    let geometry = Geometry { blocks: 1, threads, shared_bytes };
    let kernel = Kernel::find(card, symbol).unwrap();
    // SAFETY: both buffers are guarded, of these sizes, and used by nothing else.
    unsafe {
        input.as_ptr().copy_to(source as *mut u8, input.len());
        let arguments = bytemuck::bytes_of(&arguments);
        kernel.run(geometry, card.warp_size(), arguments, seed, &Overlap::default())?;
        Ok(std::slice::from_raw_parts(output as *const u32, words).to_vec())
    }
}

/// Whether the result is right.
fn reverse(threads: u32, mistake: Mistake, seed: u64) -> Result<bool, String> {
    reverse_by(HOPPER, threads, mistake, seed)
}

fn reverse_by(
    card: Architecture,
    threads: u32,
    mistake: Mistake,
    seed: u64,
) -> Result<bool, String> {
    let input: Vec<u32> = (0..4 * threads).collect();
    let bytes = bytemuck::cast_slice(&input);
    let output =
        run((card, "rs_reverse"), (threads, 16 * threads), bytes, input.len(), mistake, seed)?;
    Ok(output.iter().eq(input.iter().rev()))
}

fn a(row: usize, k: usize) -> f32 {
    ((7 * row + 3 * k) % 11) as f32 - 5.0
}

fn b(n: usize, k: usize) -> f32 {
    ((5 * n + k * k) % 13) as f32 - 6.0
}

/// Whether the result of one WMMA or MFMA is right.
fn matrix_product(family: Architecture, mistake: Mistake) -> Result<bool, String> {
    let (symbol, wave) = ((family, "rs_matrix_product"), family.warp_size());
    let depth = wave as usize / 2;
    let matrix =
        |of: fn(usize, usize) -> f32| (0..16 * depth).map(move |i| of(i / depth, i % depth));
    let input: Vec<u16> = matrix(a).chain(matrix(b)).map(|x| f16::from_f32(x).to_bits()).collect();
    let output = run(symbol, (wave, 0), bytemuck::cast_slice(&input), 256, mistake, 0)?;
    let expected = (0..256).map(|i| (0..depth).map(|k| a(i / 16, k) * b(i % 16, k)).sum::<f32>());
    Ok(output.into_iter().map(f32::from_bits).eq(expected))
}

/// Whether the result is right.
fn product(mistake: Mistake, swizzle: bool) -> Result<bool, String> {
    let stored_b = |n, at: usize| b(n, if swizzle { at ^ (n % 8 * 8) } else { at });
    let input: Vec<u16> = (0..64 * 64)
        .map(|i| a(i / 64, i % 64))
        .chain((0..16 * 64).map(|i| stored_b(i / 64, i % 64)))
        .map(|value| f16::from_f32(value).to_bits())
        .collect();
    let output =
        run((HOPPER, "rs_product"), (128, 2056), bytemuck::cast_slice(&input), 1024, mistake, 0)?;
    let expected = (0..1024).map(|i| (0..64).map(|k| a(i / 16, k) * b(i % 16, k)).sum::<f32>());
    Ok(output.into_iter().map(f32::from_bits).eq(expected))
}

#[track_caller]
fn assert_fault(outcome: Result<bool, String>, words: &str) {
    let message = outcome.expect_err("the mistake went unnoticed");
    assert!(message.contains(words), "{message}");
}

#[test]
fn right_kernels_give_right_results_in_any_order() {
    for seed in 0..20 {
        assert_eq!(reverse(256, Mistake::None, seed), Ok(true));
    }
    assert_eq!(product(Mistake::None, true), Ok(true));
}

#[test]
fn a_removed_barrier_spoils_the_result_in_any_order() {
    for seed in 0..20 {
        assert_eq!(reverse(256, Mistake::NoBarrier, seed), Ok(false));
    }
}

#[test]
fn background_work_lands_only_at_its_wait() {
    assert_eq!(reverse(256, Mistake::NoWait, 0), Ok(false));
    assert_eq!(product(Mistake::NoWait, true), Ok(false));
}

#[test]
fn a_wrong_tile_layout_spoils_the_result() {
    assert_eq!(product(Mistake::None, false), Ok(false));
}

#[test]
fn a_read_past_an_allocation_is_a_fault() {
    assert_fault(reverse(256, Mistake::ReadPastInput, 0), "thread 255: out-of-bounds access");
}

#[test]
fn a_write_past_shared_memory_is_a_fault() {
    // The first reaches the guard page, and the second only the slack before it.
    assert_fault(reverse(256, Mistake::WritePastShared, 0), "out-of-bounds access");
    assert_fault(reverse(96, Mistake::WritePastShared, 0), "out-of-bounds write");
}

#[test]
fn a_misaligned_vector_is_a_fault() {
    assert_fault(reverse(256, Mistake::MisalignedLoad, 0), "misaligned access");
}

#[test]
fn a_thread_must_await_its_inputs() {
    assert_fault(reverse(256, Mistake::NoAwaitInputs, 0), "without calling pdl_wait()");
}

#[test]
fn a_deadlock_names_who_waits_for_what() {
    assert_fault(
        reverse(64, Mistake::LaneSkipsShuffle, 0),
        "deadlock; threads 0-4 wait at a shuffle; threads 5-5 have returned",
    );
    assert_fault(product(Mistake::NoArrival, true), "threads 0-127 wait at barrier_wait");
}

#[test]
fn on_amd_a_removed_barrier_spoils_the_result_in_both_wave_sizes() {
    for card in [Hip(0x906), Hip(0x1100)] {
        for seed in 0..20 {
            assert_eq!(reverse_by(card, 256, Mistake::None, seed), Ok(true));
            assert_eq!(reverse_by(card, 256, Mistake::NoBarrier, seed), Ok(false));
        }
        assert_fault(reverse_by(card, 256, Mistake::ReadPastInput, 0), "out-of-bounds access");
    }
}

#[test]
fn on_amd_another_familys_layout_spoils_the_result() {
    for family in [0x908, 0x90a, 0x942, 0x1100, 0x1200].map(Hip) {
        assert_eq!(matrix_product(family, Mistake::None), Ok(true), "{family}");
        assert_eq!(matrix_product(family, Mistake::OtherLayout), Ok(false), "{family}");
    }
    assert_fault(matrix_product(Hip(0x1100), Mistake::OwnPartOnly), "give WMMA different operands");
}
