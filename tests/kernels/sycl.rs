//! The SYCL binding on the real runtime, and what upstream's cases do not reach of its kernels.

use std::sync::Arc;

use fastrand::Rng;
use ggml_rs_core::{Architecture, Format, Geometry};
use ggml_rs_kernels_common::{Command, Memory, Transfer};
use ggml_rs_ops::catalogue;
use ggml_rs_ops::matmul::tensor_core::Instruction;
use ggml_rs_ops::matmul::{Choice, candidates};
use ggml_rs_tests::Card;

use crate::driver::{running_out_of_memory_is_reported_and_survived, submit};
use crate::gpu::{self, Gpu};
use crate::matmul::check;
use crate::matmul_cases::random_case;
use crate::{formats, grouped_matmul, top_k};

/// In one process, so that each kernel is compiled once.
fn top_k_with_narrow_warps() {
    top_k::TESTS.iter().for_each(|test| (test.body)());
}

fn every_decoder_matches_ggml() {
    formats::decoders_match_ggml_on_random_blocks();
}

fn projections_are_right() {
    let mut rng = Rng::with_seed(1);
    grouped_matmul::check_one_token(&mut rng, [Format::Q4_K, Format::Q6_K]);
    grouped_matmul::check_batch(&mut rng, Format::Q4_K, "dot4");
    if Gpu::new().caps.has_matrix_unit {
        grouped_matmul::check_batch(&mut rng, Format::Q4_K, "xmx");
    }
}

/// On the CPU this checks the kernel's layout against `emulate_xmx`, not the instruction itself.
fn xmx_tiles_are_right() {
    let (mut gpu, mut rng) = (Gpu::new(), Rng::with_seed(1));
    if !gpu.caps.has_matrix_unit {
        return eprintln!("skipped: the card has no matrix engines");
    }
    for format in [Format::Q4_K, Format::BF16] {
        for (tokens, is_routed) in [(9, false), (37, false), (20, true)] {
            let case = random_case(&mut gpu, &mut rng, format, tokens, is_routed);
            let mut plans = candidates(&case.op, &gpu.caps);
            plans.retain(
                |it| matches!(it.choice, Choice::TensorCore(t) if t.instruction == Instruction::Xmx),
            );
            assert!(!plans.is_empty(), "no XMX plan for {:?}", case.op);
            plans.iter().for_each(|plan| check(&mut gpu, &case, plan));
        }
    }
}

/// Listing the devices again gives a second context, as a second card has.
fn long_and_strided_copies_cross_contexts() {
    let (mut first, mut second) = (Gpu::new(), Gpu::on(gpu::first_device()));
    // Each run is longer than one piece of a copy through the host.
    const RUN: u64 = 5 << 20;
    let values: Vec<i32> = (0..2 * RUN as i32).collect();
    let source = first.tensor(Format::I32, [2 * RUN, 1, 1, 1], &values);
    let target = second.empty(Format::I32, [2 * RUN + 1, 1, 1, 1]);
    let fill = Command::Fill { address: target.address, bytes: 8 * RUN + 4, value: 0xff };
    submit(&mut second, fill).unwrap();

    let event = first.device.event().unwrap();
    first.stream.signal(&*event).unwrap();
    second.stream.follow(&*event).unwrap();
    let run = Transfer::flat(source.address, target.address, 4 * RUN);
    let runs = Transfer { runs: 2, destination_stride: 4 * RUN + 4, ..run };
    submit(&mut second, Command::Copy(runs)).unwrap();
    let (low, high) = values.split_at(RUN as usize);
    assert!(second.read::<i32>(&target) == [low, &[-1], high].concat());
}

fn an_event_orders_two_streams_and_a_recording_runs_only_when_replayed() {
    let (mut gpu, mut other) = (Gpu::new(), Gpu::new());
    let [first, second] = [0; 2].map(|_| gpu.tensor(Format::I32, [1, 1, 1, 1], &[0]));
    gpu.stream.begin_recording().unwrap();
    submit(&mut gpu, Command::Fill { address: first.address, bytes: 1, value: 7 }).unwrap();
    let recording = gpu.stream.end_recording().unwrap();
    assert_eq!(gpu.read::<i32>(&first), [0]);

    let event = gpu.device.event().unwrap();
    event.wait().unwrap();
    // SAFETY: `gpu` owns the tensor.
    unsafe { gpu.stream.replay(&*recording) }.unwrap();
    gpu.stream.signal(&*event).unwrap();
    other.stream.follow(&*event).unwrap();
    submit(&mut other, Command::Copy(Transfer::flat(first.address, second.address, 4))).unwrap();
    assert_eq!(other.read::<i32>(&second), [7]);
}

fn memory_is_counted_and_a_launch_is_held_to_the_limits() {
    running_out_of_memory_is_reported_and_survived();
    let mut gpu = Gpu::new();
    let device = Arc::clone(&gpu.device);
    let allocation = device.allocate(Memory::Device, 64 << 20).unwrap();
    let usage = device.memory_usage().unwrap();
    assert!(usage.free > 0 && usage.free <= usage.total - (64 << 20));
    assert!(device.largest_allocation() >= 64 << 20);
    drop(allocation);
    assert!(device.allocate(Memory::Device, device.largest_allocation() + 1).is_err());

    let kernel = &catalogue(gpu.caps.architecture)[0];
    let fine = Geometry { blocks: 1, threads: gpu.caps.max_threads, shared_bytes: 0 };
    for geometry in [
        Geometry { threads: fine.threads + gpu.caps.warp_size, ..fine },
        Geometry { shared_bytes: gpu.caps.shared_bytes + 1, ..fine },
    ] {
        let error = submit(&mut gpu, Command::launch(kernel, geometry, &0u8)).unwrap_err();
        assert!(error.to_string().contains("beyond the device's limits"), "{error}");
    }
}

crate::on_cards!(
    // Warps of 32 are the simulator's too, and have no XMX.
    |card| card != Card::Simulated(Architecture::Sycl(32)) =>
    top_k_with_narrow_warps,
    every_decoder_matches_ggml,
    projections_are_right,
    xmx_tiles_are_right,
    long_and_strided_copies_cross_contexts,
    an_event_orders_two_streams_and_a_recording_runs_only_when_replayed,
    memory_is_counted_and_a_launch_is_held_to_the_limits,
);
