//! Memory, transfers and events, through each host's own table layouts.

use anyhow::{Context as _, Result, ensure};
use ggml_rs_client::{Backend, BufferType, Context, Format, Tensor, Usage};

use crate::harness::{Suite, succeed};

const VALUES: usize = 1001;

type Test = fn(&Backend, &Context) -> Result<()>;

pub fn register(suite: &mut Suite) {
    let tests: [(&str, Test); _] = [
        ("failed_allocation_leaves_the_device_usable", failed_allocation),
        ("set_and_get_at_offsets", set_and_get),
        ("memset_and_clear", memset_and_clear),
        ("copy_within_the_device", copy_within_device),
        ("copy_through_pinned_memory", copy_through_pinned),
        ("asynchronous_transfers_keep_their_order", asynchronous_order),
        ("a_large_upload_arrives_whole_and_in_order", large_upload),
        ("asynchronous_copy_between_backends", copy_between_backends),
        ("held_inputs_arrive_before_anything_sees_them", held_inputs),
        ("event_orders_two_backends", event_orders_backends),
    ];
    for (name, test) in tests {
        suite
            .on_device(name, move |backend| test(backend, &Context::new(backend.device().host())))
            .on_every_host();
    }
    let upload = |backend: &Backend| large_upload(backend, &Context::new(backend.device().host()));
    suite.on_device("a_large_upload_arrives_where_no_thread_can_start", upload).driven_by(
        |child| {
            // No address space holds such a stack.
            succeed(child()?.env("RUST_MIN_STACK", (1_u64 << 60).to_string())).map(drop)
        },
    );
}

fn pattern(first: i32) -> Vec<i32> {
    (first..).take(VALUES).collect()
}

/// A tensor of -1s in a buffer of its own.
fn tensor_in(context: &Context, memory: BufferType) -> Result<Tensor<'_>> {
    let tensor = context.tensor(Format::I32, &[VALUES]);
    context.allocate(memory, Usage::Any)?.clear(0xFF);
    Ok(tensor)
}

fn on_device<'c>(backend: &Backend, context: &'c Context) -> Result<Tensor<'c>> {
    tensor_in(context, backend.device().buffer_type())
}

fn failed_allocation(backend: &Backend, context: &Context) -> Result<()> {
    let device = backend.device();
    let (free, total) = device.free_and_total_memory();
    ensure!(0 < free && free <= total, "{free} of {total} bytes are free");
    ensure!(
        context.buffer(device.buffer_type(), 2 * total, Usage::Any).is_err(),
        "twice the card's memory was granted"
    );

    let values = context.tensor(Format::F32, &[4]);
    let largest = values.top_k(1);
    context.allocate(device.buffer_type(), Usage::Compute)?;
    values.set(&[1.0f32, 2.0, 9.0, 3.0]);
    backend.compute(&context.graph(&[largest]))?;
    ensure!(largest.get::<i32>() == [2]);
    Ok(())
}

fn set_and_get(backend: &Backend, context: &Context) -> Result<()> {
    let tensor = on_device(backend, context)?;
    let mut expected = pattern(0);
    tensor.set(&expected);
    ensure!(tensor.get::<i32>() == expected);
    tensor.set_at(401, &[7u8, 8, 9]);
    bytemuck::cast_slice_mut(&mut expected)[401..404].copy_from_slice(&[7u8, 8, 9]);
    ensure!(tensor.get::<i32>() == expected);
    ensure!(tensor.get_at::<u8>(402, 2) == [8, 9]);
    Ok(())
}

fn memset_and_clear(backend: &Backend, context: &Context) -> Result<()> {
    let tensors = [(); 2].map(|()| context.tensor(Format::I32, &[VALUES]));
    let buffer = context.allocate(backend.device().buffer_type(), Usage::Any)?;
    buffer.clear(0x11);
    tensors[1].memset(0xA5, 3, 333);
    let mut expected = vec![0x11u8; 4 * VALUES];
    ensure!(tensors[0].get::<u8>() == expected);
    expected[3..336].fill(0xA5);
    ensure!(tensors[1].get::<u8>() == expected);
    buffer.clear(0);
    ensure!(tensors.iter().all(|tensor| tensor.get::<i32>() == [0; VALUES]));
    Ok(())
}

fn copy_within_device(backend: &Backend, context: &Context) -> Result<()> {
    let (source, target) = (on_device(backend, context)?, on_device(backend, context)?);
    source.set(&pattern(5));
    source.copy_to(target);
    source.set(&pattern(6));
    ensure!(target.get::<i32>() == pattern(5));
    Ok(())
}

fn copy_through_pinned(backend: &Backend, context: &Context) -> Result<()> {
    let pinned = backend.device().pinned_buffer_type().context("no pinned memory is offered")?;
    ensure!(pinned.is_host() && !backend.device().buffer_type().is_host());
    let (source, target) = (tensor_in(context, pinned)?, tensor_in(context, pinned)?);
    let middle = on_device(backend, context)?;
    source.set(&pattern(5));
    source.copy_to(middle);
    middle.copy_to(target);
    ensure!(target.get::<i32>() == pattern(5));
    Ok(())
}

fn asynchronous_order(backend: &Backend, context: &Context) -> Result<()> {
    let tensor = on_device(backend, context)?;
    let written = [pattern(1), pattern(2)];
    let mut read = [pattern(0), pattern(0)];
    for (written, read) in written.iter().zip(&mut read) {
        // SAFETY: nothing touches the data before the wait below.
        unsafe {
            backend.set_async(tensor, written);
            backend.get_async(tensor, read);
        }
    }
    backend.synchronize();
    ensure!(read == written);
    Ok(())
}

/// Large enough to pass through several threads' buffers, more than once and with a short last piece.
fn large_upload(backend: &Backend, context: &Context) -> Result<()> {
    const COUNT: usize = (5 << 20) + 3;
    let tensor = context.tensor(Format::I32, &[COUNT]);
    context.allocate(backend.device().buffer_type(), Usage::Any)?;
    let written = [1, -7].map(|first| Vec::from_iter((first..).take(COUNT)));
    let mut read = [vec![0_i32; COUNT], vec![0; COUNT]];
    for (written, read) in written.iter().zip(&mut read) {
        // SAFETY: nothing touches the data before the wait below.
        unsafe {
            backend.set_async(tensor, written);
            backend.get_async(tensor, read);
        }
    }
    backend.synchronize();
    ensure!(read == written, "other values came back");
    Ok(())
}

fn copy_between_backends(backend: &Backend, context: &Context) -> Result<()> {
    let receiver = backend.device().backend()?;
    let (source, target) = (on_device(backend, context)?, on_device(backend, context)?);
    let (written, mut read) = (pattern(1), pattern(0));
    // SAFETY: the receiver's work follows the sender's, and nothing touches the data until it ends.
    unsafe {
        backend.set_async(source, &written);
        backend.copy_async(source, &receiver, target);
        receiver.get_async(target, &mut read);
    }
    receiver.synchronize();
    ensure!(read == written);
    Ok(())
}

/// Small writes to a compute buffer wait for the next work. There are more here than one launch takes.
fn held_inputs(backend: &Backend, context: &Context) -> Result<()> {
    let inputs = [(); 20].map(|()| context.tensor(Format::I32, &[VALUES]));
    context.allocate(backend.device().buffer_type(), Usage::Compute)?.clear(0xFF);
    let other = backend.device().backend()?;
    let write_all =
        |round: i32| inputs.iter().zip(round..).for_each(|(it, at)| it.set(&pattern(at)));

    write_all(100);
    let mut read = [pattern(0), pattern(0)];
    // SAFETY: nothing touches the data before the waits below.
    unsafe {
        backend.get_async(inputs[0], &mut read[0]);
        other.get_async(inputs[3], &mut read[1]);
    }
    other.synchronize();
    backend.synchronize();
    ensure!(read == [pattern(100), pattern(103)], "a stream overtook them");

    write_all(200);
    ensure!(inputs.iter().zip(200..).all(|(it, at)| it.get::<i32>() == pattern(at)));

    write_all(300);
    inputs[1].set_at(16, &[7u8; 19]);
    write_all(400);
    inputs[2].memset(0, 0, 4 * VALUES);
    inputs[1].set_at(16, &[9u8; 19]);
    inputs[1].copy_to(inputs[0]);
    let mut expected = pattern(401);
    bytemuck::cast_slice_mut(&mut expected)[16..35].fill(9u8);
    ensure!(inputs[0].get::<i32>() == expected && inputs[2].get::<i32>() == [0; VALUES]);

    // The buffer goes with these still held.
    write_all(500);
    Ok(())
}

fn event_orders_backends(backend: &Backend, context: &Context) -> Result<()> {
    let device = backend.device();
    let (reader, was_written, was_read) = (device.backend()?, device.event()?, device.event()?);
    let tensor = on_device(backend, context)?;
    // The second round records the events again.
    for written in [pattern(1), pattern(2)] {
        let mut read = pattern(0);
        // SAFETY: `was_read` follows both transfers, and is waited for before the data is touched.
        unsafe {
            backend.set_async(tensor, &written);
            backend.record(&was_written);
            reader.wait_for(&was_written);
            reader.get_async(tensor, &mut read);
        }
        reader.record(&was_read);
        was_read.synchronize();
        ensure!(read == written);
    }
    Ok(())
}
