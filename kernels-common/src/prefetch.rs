//! Keeps the memory busy between two launches that stream weights.
//!
//! A matmul's blocks ask for nothing while they add up and store their results, and the next one's
//! ask for nothing until they have started. So each block, as it leaves its loop, prefetches a share
//! of what the next will read first.

use crate::prefetch_args::PrefetchArgs;
use crate::{Command, Launch};

/// `PREFETCH_LINE_BYTES` in `prefetch.h`.
const LINE_BYTES: u64 = 128;

/// For each SM. On an H100 this takes the memory 1.4 us, and any more holds up the activations.
const SM_BYTES: u64 = 32 << 10;

/// Past more launches than attention takes, what was prefetched is likely to be gone again.
const MOST_BETWEEN: usize = 3;

/// The constant weights that a launch reads first. Its arguments start with a [`PrefetchArgs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streamed {
    /// Two runs, which it reads side by side.
    pub starts: [u64; 2],
    /// The length of each.
    pub run_bytes: u64,
}

/// Has each launch that streams weights prefetch for the next, on a card with so many `sms`.
pub fn link_prefetches(commands: &mut [Command], sms: u32) {
    let bytes = SM_BYTES * u64::from(sms);
    let mut earlier: Option<(usize, &mut Launch)> = None;
    for (index, command) in commands.iter_mut().enumerate() {
        let Command::Launch(launch @ Launch { streamed: Some(_), .. }) = command else { continue };
        if let Some(((at, earlier), next)) = earlier.zip(launch.streamed)
            && index - at <= MOST_BETWEEN + 1
        {
            let blocks = u64::from(earlier.geometry.blocks);
            let block_lines = 2 * (next.run_bytes.min(bytes / 2) / LINE_BYTES / blocks);
            let arguments = PrefetchArgs { starts: next.starts, block_lines };
            earlier.arguments[..size_of::<PrefetchArgs>()]
                .copy_from_slice(bytemuck::bytes_of(&arguments));
        }
        earlier = Some((index, launch));
    }
}

#[cfg(test)]
mod tests {
    use ggml_rs_core::{Geometry, Kernel};

    use super::*;

    const SMS: u32 = 4;

    fn launch(run_bytes: Option<u64>) -> Command {
        let geometry = Geometry { blocks: 3, threads: 32, shared_bytes: 0 };
        Command::launch(&Kernel::new("a.h", "a", 32), geometry, &PrefetchArgs::default()).streaming(
            run_bytes.map(|run_bytes| Streamed { starts: [1 << 30, 1 << 31], run_bytes }),
        )
    }

    /// The bytes of each run that each launch prefetches.
    fn prefetched(run_bytes: &[Option<u64>]) -> Vec<u64> {
        let mut commands = Vec::from_iter(run_bytes.iter().copied().map(launch));
        link_prefetches(&mut commands, SMS);
        let bytes = |command: &Command| {
            let Command::Launch(launch) = command else { unreachable!() };
            let arguments: PrefetchArgs = bytemuck::pod_read_unaligned(&launch.arguments);
            3 * arguments.block_lines / 2 * LINE_BYTES
        };
        commands.iter().map(bytes).collect()
    }

    #[test]
    fn a_prefetch_stays_within_the_next_weights_and_its_budget() {
        let sizes = [1 << 20, 1 << 20, 1000, 100].map(Some);
        assert_eq!(prefetched(&sizes), [3 * 170 * LINE_BYTES, 3 * 2 * LINE_BYTES, 0, 0]);
    }

    #[test]
    fn a_prefetch_passes_attention_but_no_more() {
        let some = Some(3 * LINE_BYTES);
        assert_eq!(prefetched(&[some, None, None, None, some]), [3 * LINE_BYTES, 0, 0, 0, 0]);
        assert_eq!(prefetched(&[some, None, None, None, None, some]), [0; 6]);
    }
}
