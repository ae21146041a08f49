//! A vendor's binding against the simulated driver: memory, copies, limits and recordings.

use ggml_rs_core::{Format, Geometry, Tensor};
use ggml_rs_kernels_common::{Command, Error, Memory, Transfer};
use ggml_rs_ops::elementwise::Fill;
use ggml_rs_ops::matmul::Matmul;
use ggml_rs_ops::{Op, catalogue};
use ggml_rs_tests::Card;

use crate::gpu::Gpu;

pub fn submit(gpu: &mut Gpu, command: Command) -> Result<(), Error> {
    // SAFETY: every command here names memory that `gpu` owns, or is rejected before it runs.
    unsafe { gpu.stream.submit(&[command]) }
}

pub fn running_out_of_memory_is_reported_and_survived() {
    let gpu = Gpu::new();
    let total = gpu.device.memory_usage().unwrap().total;
    for bytes in [total + 1, u64::MAX] {
        assert_eq!(gpu.device.allocate(Memory::Device, bytes).err(), Some(Error::OutOfMemory));
    }
    assert_eq!(gpu.device.allocate(Memory::Device, 1000).unwrap().address() % 256, 0);
}

fn a_strided_copy_leaves_the_gaps_poisoned() {
    let mut gpu = Gpu::new();
    let input = gpu.tensor(Format::I32, [4, 1, 1, 1], &[1, 2, 3, 4]);
    let output = gpu.empty(Format::I32, [6, 1, 1, 1]);
    let flat = Transfer::flat(input.address, output.address, 8);
    submit(&mut gpu, Command::Copy(Transfer { runs: 2, destination_stride: 12, ..flat })).unwrap();
    assert_eq!(gpu.read::<i32>(&output), [1, 2, -1, 3, 4, -1]);
}

fn a_fill_past_an_allocation_is_rejected() {
    let mut gpu = Gpu::new();
    let address = gpu.allocate(256);
    let error = submit(&mut gpu, Command::Fill { address, bytes: 257, value: 0 }).unwrap_err();
    assert!(error.to_string().contains("pass the end"), "{error}");
}

fn launch_limits_are_enforced() {
    let mut gpu = Gpu::new();
    let kernel = &catalogue(gpu.caps.architecture)[0];
    let fine = Geometry { blocks: 1, threads: kernel.max_threads, shared_bytes: 0 };
    for geometry in [
        Geometry { blocks: 0, ..fine },
        Geometry { threads: kernel.max_threads + 1, ..fine },
        Geometry { shared_bytes: gpu.caps.shared_bytes + 1, ..fine },
    ] {
        let error = submit(&mut gpu, Command::launch(kernel, geometry, &[0u8; 4096])).unwrap_err();
        assert!(error.to_string().contains("the limit is"), "{error}");
    }
}

fn a_recording_holds_the_work_of_joined_streams_and_runs_only_when_replayed() {
    let (mut gpu, mut other) = (Gpu::new(), Gpu::new());
    let first = gpu.tensor(Format::I32, [1, 1, 1, 1], &[0]);
    let second = gpu.tensor(Format::I32, [1, 1, 1, 1], &[0]);
    let event = gpu.device.event().unwrap();

    for join in [false, true] {
        gpu.stream.begin_recording().unwrap();
        submit(&mut gpu, Command::Fill { address: first.address, bytes: 1, value: 7 }).unwrap();
        gpu.stream.signal(&*event).unwrap();
        other.stream.follow(&*event).unwrap();
        submit(&mut other, Command::Copy(Transfer::flat(first.address, second.address, 4)))
            .unwrap();
        if join {
            other.stream.signal(&*event).unwrap();
            gpu.stream.follow(&*event).unwrap();
        }
        let recording = gpu.stream.end_recording();
        assert_eq!(recording.is_ok(), join);
        assert_eq!(gpu.read::<i32>(&second), [0]);
        if let Ok(recording) = recording {
            // SAFETY: `gpu` owns both tensors.
            unsafe { gpu.stream.replay(&*recording) }.unwrap();
        }
    }
    assert_eq!(gpu.read::<i32>(&second), [7]);
}

/// The stock backend's norm is the first node of a model's graph.
fn a_recording_may_start_on_another_stream() {
    let (mut gpu, mut other) = (Gpu::new(), Gpu::new());
    let (byte, event) = (gpu.tensor(Format::I32, [1, 1, 1, 1], &[0]), gpu.device.event().unwrap());
    for value in [1, 2] {
        gpu.stream.begin_recording().unwrap();
        gpu.stream.signal(&*event).and(other.stream.follow(&*event)).unwrap();
        submit(&mut other, Command::Fill { address: byte.address, bytes: 1, value }).unwrap();
        other.stream.signal(&*event).and(gpu.stream.follow(&*event)).unwrap();
        let recording = gpu.stream.end_recording().unwrap();
        // SAFETY: `gpu` owns the tensor.
        unsafe { gpu.stream.replay(&*recording) }.unwrap();
        assert_eq!(gpu.read::<i32>(&byte), [i32::from(value)]);
    }
}

fn a_recording_over_a_spare_holds_the_new_work_whether_or_not_that_fits() {
    let mut gpu = Gpu::new();
    let words = gpu.tensor(Format::I32, [2, 1, 1, 1], &[0, 0]);
    let mut spare = None;
    for (values, expected) in [(&[1][..], [1, 0]), (&[2], [2, 0]), (&[3, 4], [3, 4])] {
        gpu.stream.begin_recording().unwrap();
        for (address, &value) in (words.address..).step_by(4).zip(values) {
            submit(&mut gpu, Command::Fill { address, bytes: 1, value }).unwrap();
        }
        let recording = match spare.take() {
            Some(spare) => gpu.stream.end_recording_over(spare),
            None => gpu.stream.end_recording(),
        };
        // SAFETY: `gpu` owns the tensor.
        unsafe { gpu.stream.replay(&**spare.insert(recording.unwrap())) }.unwrap();
        assert_eq!(gpu.read::<i32>(&words), expected);
    }
}

fn waiting_while_recording_spoils_the_recording_but_not_the_stream() {
    let mut gpu = Gpu::new();
    gpu.stream.begin_recording().unwrap();
    assert!(gpu.stream.wait().is_err());
    assert!(gpu.stream.end_recording().is_err());
    assert_eq!(gpu.stream.wait(), Ok(()));
}

fn weights_that_are_wrongly_called_constant_are_read_too_soon_under_pdl() {
    let mut gpu = Gpu::new();
    let input = gpu.tensor(Format::F32, [1024, 1, 1, 1], &[1f32; 1024]);
    for constant_weights in [false, true] {
        let weights = gpu.empty(Format::Q8_0, [1024, 64, 1, 1]);
        let words =
            Tensor::packed(Format::F32, [weights.strides[1] / 4, 64, 1, 1], weights.address);
        let output = gpu.empty(Format::F32, [64, 1, 1, 1]);
        let clear = Fill { value: 0.0, output: words };
        let multiply = Matmul { constant_weights, ..Matmul::new(weights, input, output) };
        let mut commands = Vec::new();
        for plan in [clear.plan(&gpu.caps), multiply.plan(&gpu.caps)].map(Result::unwrap) {
            plan.lower(gpu.allocate(plan.scratch_bytes.max(1)), &mut commands);
        }
        commands.into_iter().for_each(|command| submit(&mut gpu, command).unwrap());
        let is_right = gpu.read::<f32>(&output).iter().all(|&sum| sum == 0.0);
        assert_eq!(is_right, !(constant_weights && gpu.caps.uses_pdl()));
    }
}

crate::on_cards!(
    |card| matches!(card, Card::Simulated(_)) && card.vendor() != "sycl" =>
    running_out_of_memory_is_reported_and_survived,
    a_strided_copy_leaves_the_gaps_poisoned,
    a_fill_past_an_allocation_is_rejected,
    launch_limits_are_enforced,
    a_recording_holds_the_work_of_joined_streams_and_runs_only_when_replayed,
    a_recording_may_start_on_another_stream,
    a_recording_over_a_spare_holds_the_new_work_whether_or_not_that_fits,
    waiting_while_recording_spoils_the_recording_but_not_the_stream,
    weights_that_are_wrongly_called_constant_are_read_too_soon_under_pdl,
);
