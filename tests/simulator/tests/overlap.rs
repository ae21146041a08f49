//! The simulator shows a kernel under PDL what a card may show it.

use std::slice;
use std::sync::{Mutex, PoisonError};

use ggml_rs_core::{Architecture, Geometry};
use ggml_rs_simulator::engine::{Kernel, Overlap};
use ggml_rs_simulator::memory::Guarded;

use self::When::{AfterWait, BeforeWait, Never};

const THREADS: usize = 128;

#[derive(Clone, Copy)]
enum When {
    Never,
    BeforeWait,
    AfterWait,
}

/// A launch of `fixtures/relay.h`, from one buffer to another.
#[derive(Clone, Copy)]
struct Link {
    from: usize,
    to: usize,
    reads: When,
    writes: When,
    triggers: When,
    fences: When,
}

fn link(from: usize, to: usize) -> Link {
    Link { from, to, reads: AfterWait, writes: AfterWait, triggers: BeforeWait, fences: Never }
}

fn hasty(from: usize, to: usize) -> Link {
    Link { reads: BeforeWait, ..link(from, to) }
}

/// Runs the chain on buffers of zeros, and says whether all end as they would without PDL.
fn is_right(chain: &[Link]) -> Result<bool, String> {
    // The engine remembers one chain.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let buffers = [(); 4].map(|()| Guarded::new(4 * THREADS, 16).unwrap());
    let starts = buffers.each_ref().map(|buffer| buffer.range().start);
    // SAFETY: a buffer has that many words, and no kernel runs while they are borrowed.
    let words = |at: usize| unsafe { slice::from_raw_parts_mut(starts[at] as *mut u32, THREADS) };
    (0..4).for_each(|at| words(at).fill(0));

    let kernel = Kernel::find(Architecture::Cuda(90), "rs_relay").unwrap();
    let geometry = Geometry { blocks: 1, threads: THREADS as u32, shared_bytes: 0 };
    let mut expected = [0; 4];
    for (index, &Link { from, to, reads, writes, triggers, fences }) in chain.iter().enumerate() {
        let times = [reads, writes, triggers, fences].map(|when| when as usize);
        let arguments = [&[starts[from], starts[to]][..], &times].concat();
        let regions = vec![buffers[from].pages(), buffers[to].pages()];
        let overlap = Overlap { regions, follows_kernel: index > 0 };
        // SAFETY: the buffers are guarded, outlive the chain, and are used by nothing else.
        unsafe { kernel.run(geometry, 32, bytemuck::cast_slice(&arguments), 0, &overlap) }?;
        expected[to] = expected[from] + 1;
    }
    Ok((0..4).all(|at| words(at).iter().all(|&word| word == expected[at])))
}

#[test]
fn a_result_shows_only_after_the_wait() {
    assert_eq!(is_right(&[link(0, 1), link(1, 2), link(2, 3)]), Ok(true));
    assert_eq!(is_right(&[link(0, 1), hasty(1, 2)]), Ok(false));
    assert_eq!(is_right(&[Link { triggers: AfterWait, ..link(0, 1) }, hasty(1, 2)]), Ok(false));
}

#[test]
fn what_no_kernel_writes_may_be_read_at_once() {
    assert_eq!(is_right(&[hasty(0, 1), hasty(0, 2)]), Ok(true));
}

#[test]
fn an_older_result_shows_if_a_kernel_between_triggers_after_its_wait() {
    let between = |triggers| is_right(&[link(0, 1), Link { triggers, ..link(0, 2) }, hasty(1, 3)]);
    assert_eq!(between(BeforeWait), Ok(false));
    assert_eq!(between(AfterWait), Ok(true));
    assert_eq!(between(Never), Ok(true));
}

#[test]
fn the_end_of_a_kernel_shows_its_result_only_with_a_fence() {
    let first = |fences| is_right(&[Link { triggers: Never, fences, ..link(0, 1) }, hasty(1, 2)]);
    assert_eq!(first(Never), Ok(false));
    assert_eq!(first(AfterWait), Ok(true));
}

#[test]
fn a_write_before_the_wait_needs_a_fence() {
    let writer = |to, fences| Link { writes: BeforeWait, fences, ..hasty(0, to) };
    let fault = is_right(&[writer(1, Never)]).unwrap_err();
    assert!(fault.contains("before pdl_wait()"), "{fault}");
    assert_eq!(is_right(&[link(0, 1), writer(2, BeforeWait)]), Ok(true));
}

#[test]
fn a_running_kernel_overwrites_an_early_write() {
    let writer = Link { writes: BeforeWait, fences: BeforeWait, ..hasty(0, 2) };
    let first = Link { triggers: AfterWait, ..link(1, 2) };
    assert_eq!(is_right(&[link(0, 1), first, writer]), Ok(false));
}
