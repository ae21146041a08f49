//! Joins many small copies into a few strided ones.
//!
//! llama.cpp saves a sequence as a list of ranges. Without flash attention its values are transposed,
//! so each layer repeats the sequence's ranges of cells a thousand times, a row apart.

use ggml_rs_kernels_common::Transfer;

/// The most ranges that are looked through for the start of a repetition.
const LONGEST_PERIOD: usize = 1024;

/// Transfers that move the same bytes as `pieces`, each of which is one run.
pub(super) fn join(pieces: impl IntoIterator<Item = Transfer>) -> Vec<Transfer> {
    let pieces: Vec<_> = pieces.into_iter().filter(|piece| piece.bytes > 0).collect();
    let (mut joined, mut rest) = (Vec::new(), &pieces[..]);
    while !rest.is_empty() {
        let periods = 1..=LONGEST_PERIOD.min(rest.len() / 3);
        let mut repetitions = periods.map(|period| (period, repeats(rest, period)));
        let (period, runs) = repetitions.find(|&(_, runs)| runs > 2).unwrap_or((1, 1));
        joined.extend((0..period).map(|at| match runs {
            1 => rest[at],
            _ => {
                let (source_stride, destination_stride) =
                    steps(rest[at], rest[at + period]).expect("it repeats");
                Transfer { runs: runs as u64, source_stride, destination_stride, ..rest[at] }
            }
        }));
        rest = &rest[period * runs..];
    }
    joined
}

/// How far each end of `next` lies from that of `first`, if it could be its next run.
fn steps(first: Transfer, next: Transfer) -> Option<(u64, u64)> {
    let step = |from: u64, to: u64| to.checked_sub(from).filter(|&step| step >= first.bytes);
    let steps = step(first.source, next.source).zip(step(first.destination, next.destination));
    steps.filter(|_| first.bytes == next.bytes)
}

/// How often the first `period` pieces come, each at even steps.
fn repeats(pieces: &[Transfer], period: usize) -> usize {
    let is_even = |at: usize| {
        let step = steps(pieces[at - period], pieces[at]);
        step.is_some() && step == steps(pieces[at % period], pieces[at % period + period])
    };
    // The third time comes first, since any two of one size are evenly spaced.
    if !is_even(2 * period) {
        return 1;
    }
    (period..pieces.len()).find(|&at| !is_even(at)).unwrap_or(pieces.len()) / period
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(transfers: &[Transfer]) -> Vec<[u64; 3]> {
        let runs = |&it: &Transfer| {
            (0..it.runs).map(move |i| {
                [
                    it.source + i * it.source_stride,
                    it.destination + i * it.destination_stride,
                    it.bytes,
                ]
            })
        };
        let mut moves: Vec<_> = transfers.iter().flat_map(runs).filter(|it| it[2] > 0).collect();
        moves.sort_unstable();
        moves
    }

    /// The ranges, as starts and lengths, of each row of each layer, packed one after another.
    fn saved(layers: u64, rows: u64, ranges: &[(u64, u64)]) -> Vec<Transfer> {
        let (mut pieces, mut packed) = (Vec::new(), 0);
        for row in 0..layers * rows {
            packed += if row % rows == 0 { 12 } else { 0 };
            for &(start, bytes) in ranges {
                pieces.push(Transfer::flat(row * 8192 + start, packed, bytes));
                packed += bytes;
            }
        }
        pieces
    }

    #[test]
    fn a_transposed_cache_takes_one_copy_for_each_range_of_each_layer() {
        for ranges in [&[(0, 600)][..], &[(0, 2), (10, 2), (700, 2), (800, 64), (5000, 2)]] {
            let pieces = saved(3, 1024, ranges);
            let joined = join(pieces.clone());
            assert_eq!((joined.len(), moves(&joined)), (3 * ranges.len(), moves(&pieces)));
        }
    }

    #[test]
    fn any_list_moves_the_same_bytes() {
        for seed in 1..200u64 {
            let scatter = |i: u64, modulus| (i * i * seed + i / 3 * 7) % modulus;
            let piece = |i| {
                Transfer::flat(
                    16 * i + 4 * scatter(i, 3),
                    64 * scatter(i, 5) + 400 * (i / 2),
                    scatter(i, 2) + seed % 2,
                )
            };
            let pieces: Vec<_> = (0..seed).map(piece).collect();
            assert_eq!(moves(&join(pieces.clone())), moves(&pieces));
        }
    }
}
