//! A graph's small inputs, held back so that they reach the card together.
//!
//! llama.cpp writes six or more before each token, and waiting for one takes about 7 us. So they are
//! copied to pinned memory, and one launch delivers them ahead of the next work on any backend's
//! stream. Whatever else touches their memory first [settles](Mailbox::settle) them.

use std::ops::Range;
use std::sync::Mutex;
use std::{mem, ptr};

use ggml_rs_kernels_common::{Allocation, Command, Event, Memory, Stream, Transfer};
use ggml_rs_ops::copy::scatter::{self, ALIGNMENT, MOST_PIECES};
use ggml_rs_ops::copy::scatter_args::ScatterPiece;

use crate::card::Card;
use crate::error::Error;
use crate::lock;

/// Copying a longer input on the host takes as long as the wait that it spares.
const PIECE_BYTES: u32 = 128 << 10;
const CAPACITY: u32 = 4 * PIECE_BYTES;

/// That of one card.
#[derive(Default)]
pub struct Mailbox(Mutex<State>);

#[derive(Default)]
struct State {
    /// Made for the first input. The inner `None` means that memory cannot be pinned.
    pinned: Option<Option<Pinned>>,
    pieces: Vec<ScatterPiece>,
    /// Whether `pieces` are on their way. No more can be held until they are known to have arrived.
    is_sent: bool,
    deliveries: u64,
}

struct Pinned {
    memory: Box<dyn Allocation>,
    /// Follows the last delivery.
    delivered: Box<dyn Event>,
}

/// Names the last delivery that a stream is behind.
#[derive(Default)]
pub struct Receipt(u64);

impl Mailbox {
    /// Takes over an upload if it can, and says whether it did.
    ///
    /// # Safety
    /// The source is valid now, and the destination until it is settled.
    pub unsafe fn hold(&self, card: &Card, transfer: Transfer) -> bool {
        let Transfer { source, destination, bytes, runs, .. } = transfer;
        let mut state = lock(&self.0);
        let end = state.pieces.last().map_or(0, |last| last.offset + last.bytes);
        let offset = end.next_multiple_of(ALIGNMENT);
        let suits = runs == 1
            && (1..=PIECE_BYTES.min(CAPACITY - offset).into()).contains(&bytes)
            && destination.is_multiple_of(ALIGNMENT.into())
            && !state.is_sent
            && state.pieces.len() < MOST_PIECES
            && !state.touches(&(destination..destination + bytes));
        let pinned = suits.then(|| state.pinned.get_or_insert_with(|| Pinned::of(card)).as_ref());
        let Some(pinned) = pinned.flatten() else { return false };
        let place = pinned.memory.address() + u64::from(offset);
        // SAFETY: the caller vouches for the source. The piece fits, and the card is not reading.
        unsafe { ptr::copy_nonoverlapping(source as *const u8, place as *mut u8, bytes as usize) };
        state.pieces.push(ScatterPiece { destination, offset, bytes: bytes as u32 });
        true
    }

    /// Puts all that has been held ahead of the later work of `stream`, which is not recording.
    pub fn deliver(&self, stream: &mut dyn Stream, receipt: &mut Receipt) -> Result<(), Error> {
        let state = &mut *lock(&self.0);
        let (Some(Some(pinned)), [_, ..]) = (&state.pinned, &state.pieces[..]) else {
            return Ok(());
        };
        if !state.is_sent {
            let command = scatter::command(pinned.memory.address(), &state.pieces);
            // SAFETY: the promise of those who left the pieces, and `is_sent` guards their source.
            unsafe { stream.submit(&[command]) }?;
            // If that fails they stay held, and must not also be on their way.
            stream.signal(&*pinned.delivered).inspect_err(|_| drop(stream.wait()))?;
            (state.is_sent, state.deliveries) = (true, state.deliveries + 1);
        } else if receipt.0 != state.deliveries {
            stream.follow(&*pinned.delivered)?;
        }
        receipt.0 = state.deliveries;
        Ok(())
    }

    /// Notes that the stream which has `receipt` has done all its work.
    pub fn acknowledge(&self, receipt: &Receipt) {
        let mut state = lock(&self.0);
        if state.is_sent && receipt.0 == state.deliveries {
            state.is_sent = false;
            state.pieces.clear();
        }
    }

    /// If any piece lies in one of `ranges`, returns only when all have arrived.
    pub fn settle(
        &self,
        card: &Card,
        ranges: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<(), Error> {
        let state = &mut *lock(&self.0);
        let is_due = ranges.into_iter().any(|range| state.touches(&range));
        let (Some(Some(pinned)), true) = (&state.pinned, is_due) else { return Ok(()) };
        // Even after a failure, since their memory may be about to go.
        let pieces = mem::take(&mut state.pieces);
        if mem::take(&mut state.is_sent) {
            return Ok(pinned.delivered.wait()?);
        }
        // SAFETY: as in `deliver`, and this waits.
        unsafe { card.run_unsettled(&[scatter::command(pinned.memory.address(), &pieces)]) }
    }
}

impl State {
    fn touches(&self, range: &Range<u64>) -> bool {
        let end = |piece: &ScatterPiece| piece.destination + u64::from(piece.bytes);
        self.pieces.iter().any(|piece| piece.destination < range.end && range.start < end(piece))
    }
}

impl Pinned {
    fn of(card: &Card) -> Option<Self> {
        if !scatter::is_built(card.device.info().caps.architecture) || !card.settings.stock.pins {
            return None;
        }
        let memory = card.device.allocate(Memory::Pinned, CAPACITY.into());
        memory
            .and_then(|memory| Ok(Self { memory, delivered: card.device.event()? }))
            .inspect_err(|error| tracing::warn!("{card}: uploading inputs one by one: {error}"))
            .ok()
    }
}

/// The memory that a transfer or a fill reads and writes, gaps included.
pub fn reach(command: &Command) -> [Range<u64>; 2] {
    match *command {
        Command::Upload(it) | Command::Download(it) | Command::Copy(it) => {
            let end =
                |start: u64, stride: u64| start + it.runs.saturating_sub(1) * stride + it.bytes;
            [(it.source, it.source_stride), (it.destination, it.destination_stride)]
                .map(|(start, stride)| start..end(start, stride))
        }
        Command::Fill { address, bytes, .. } => [address..address + bytes, 0..0],
        Command::Launch(_) => [0..u64::MAX, 0..0],
    }
}
