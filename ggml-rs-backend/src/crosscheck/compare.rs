//! Whether two results of a node differ by more than rounding.

use ggml_rs_core::{Format, Tensor};
use ggml_rs_ffi::{Host, Node};

/// The relative RMS error beyond which a meaning has changed. It is no test of accuracy: a false
/// alarm would cost the user an op for good, and another meaning gives an error near 1.
const TOLERANCE: f64 = 0.01;
/// The same where the CPU rounds coarsely: to 8 or 16 bits, or the angles of late positions.
const COARSE_TOLERANCE: f64 = 0.1;
/// Among fewer values, a coarse sum that nearly cancels can have any relative error.
const FEWEST_COARSE_VALUES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Agrees,
    /// By this relative error.
    Differs(f64),
    /// These data do not tell.
    Unclear,
    /// The CPU backend lacks the op, or the host lacks the memory or a decoder.
    Impossible,
}

/// The bytes of a node's tensors.
pub struct Results<'a> {
    pub ours: &'a [u8],
    pub theirs: &'a [u8],
    /// What a node that works in place found there. It may write one row of a whole cache.
    pub before: Option<&'a [u8]>,
    pub first_source: Option<&'a [u8]>,
}

impl Results<'_> {
    pub fn compare(&self, host: &Host, node: Node<'_>) -> Finding {
        let is_narrow = |tensor: Node<'_>| {
            let is_wide = |it: Tensor| matches!(it.format, Format::F32 | Format::I32 | Format::I64);
            !tensor.describe().is_ok_and(is_wide)
        };
        let is_coarse = node.sources().chain([node]).any(is_narrow)
            || ["MUL_MAT", "FLASH_ATTN", "ROPE"].iter().any(|op| node.op().starts_with(op));
        let values = self.values(host, node);
        values.map_or(Finding::Impossible, |[ours, theirs]| judge(&ours, &theirs, is_coarse))
    }

    /// Ours and theirs.
    fn values(&self, host: &Host, node: Node<'_>) -> Option<[Vec<f32>; 2]> {
        let output = node.describe().ok()?;
        let is_written = |&(start, end): &(usize, usize)| {
            let has_changed = |old: &[u8]| {
                [self.ours, self.theirs].iter().any(|new| new[start..end] != old[start..end])
            };
            self.before.is_none_or(has_changed)
        };
        let written: Vec<_> = runs(&output).filter(is_written).collect();
        let read = |bytes| {
            let values = decode(host, output.format, bytes, written.iter().copied())?;
            if !matches!(node.op(), "ARGSORT" | "TOP_K" | "ARGMAX") {
                return Some(values);
            }
            let source = node.source(0)?.describe().ok()?;
            let keys = decode(host, source.format, self.first_source?, runs(&source))?;
            Some(picked(&values, &keys, source.shape[0] as usize, node.op() == "TOP_K"))
        };
        Some([read(self.ours)?, read(self.theirs)?])
    }
}

/// The start and end of each row within a tensor's bytes, or of each element if rows have gaps.
fn runs(tensor: &Tensor) -> impl Iterator<Item = (usize, usize)> {
    let Tensor { format, mut shape, strides, .. } = *tensor;
    let mut bytes = format.block_bytes();
    if tensor.has_packed_rows() {
        (bytes, shape[0]) = (format.row_bytes(shape[0]), 1);
    }
    (0..shape.iter().product()).map(move |mut index: u64| {
        let mut start = 0;
        for (length, stride) in shape.into_iter().zip(strides) {
            start += index % length * stride;
            index /= length;
        }
        (start as usize, (start + bytes) as usize)
    })
}

fn decode(
    host: &Host,
    format: Format,
    bytes: &[u8],
    runs: impl Iterator<Item = (usize, usize)>,
) -> Option<Vec<f32>> {
    let mut blocks = Vec::new();
    runs.for_each(|(start, end)| blocks.extend_from_slice(&bytes[start..end]));
    let words = blocks.as_chunks::<4>().0.iter();
    match format {
        _ if blocks.is_empty() => Some(Vec::new()),
        Format::F32 => Some(words.map(|&word| f32::from_le_bytes(word)).collect()),
        Format::I32 => Some(words.map(|&word| i32::from_le_bytes(word) as f32).collect()),
        // SAFETY: the format is that of one of the host's tensors.
        _ => unsafe { host.decode(format, &blocks) },
    }
}

/// The keys that `indices` pick from rows of `width`, since ties may be broken either way.
fn picked(indices: &[f32], keys: &[f32], width: usize, is_unordered: bool) -> Vec<f32> {
    let rows = keys.chunks(width.max(1));
    let picks = (indices.len() / rows.len().max(1)).max(1);
    let pick = |(indices, row): (&[f32], &[f32])| {
        let key = |&index: &f32| row.get(index as usize).copied().unwrap_or(f32::NAN);
        let mut keys: Vec<_> = indices.iter().map(key).collect();
        if is_unordered {
            keys.sort_by(f32::total_cmp);
        }
        keys
    };
    indices.chunks(picks).zip(rows).flat_map(pick).collect()
}

/// The CPU overflows where we do not, so only its finite values count.
fn judge(ours: &[f32], theirs: &[f32], is_coarse: bool) -> Finding {
    let (mut error, mut size, mut count) = (0.0, 0.0, 0);
    for (&ours, &theirs) in ours.iter().zip(theirs).filter(|(_, theirs)| theirs.is_finite()) {
        error += (f64::from(ours) - f64::from(theirs)).powi(2);
        size += f64::from(theirs).powi(2);
        count += 1;
    }
    let error: f64 = if error == 0.0 { 0.0 } else { f64::sqrt(error / size) };
    match is_coarse {
        false if error <= TOLERANCE => Finding::Agrees,
        true if error <= COARSE_TOLERANCE => Finding::Agrees,
        true if count < FEWEST_COARSE_VALUES => Finding::Unclear,
        _ => Finding::Differs(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_agrees_and_another_meaning_does_not() {
        let off = |factor: f32, count, is_coarse| {
            judge(&vec![2.0 * factor; count], &vec![2.0; count], is_coarse)
        };
        assert_eq!([off(1.001, 1, false), off(1.05, 64, true)], [Finding::Agrees; 2]);
        assert_eq!([off(1.5, 1, false), off(1.5, 64, true)], [Finding::Differs(0.5); 2]);
        assert_eq!(off(1.5, 1, true), Finding::Unclear);
    }

    #[test]
    fn only_the_cpu_may_overflow() {
        assert_eq!(judge(&[7e4, 0.0], &[f32::INFINITY, 0.0], false), Finding::Agrees);
        assert!(matches!(judge(&[f32::NAN], &[1.0], false), Finding::Differs(_)));
        assert!(matches!(judge(&[1.0], &[0.0], false), Finding::Differs(_)));
    }

    #[test]
    fn ties_and_the_order_of_top_k_do_not_count() {
        let keys = [5.0, 9.0, 5.0, 1.0, 2.0, 3.0];
        assert_eq!(picked(&[1.0, 0.0, 2.0, 1.0], &keys, 3, true), [5.0, 9.0, 2.0, 3.0]);
        assert_eq!(picked(&[2.0, 1.0, 1.0, 2.0], &keys, 3, true), [5.0, 9.0, 2.0, 3.0]);
        assert_eq!(picked(&[1.0, 0.0, 2.0, 1.0], &keys, 3, false), [9.0, 5.0, 3.0, 2.0]);
    }

    #[test]
    fn gaps_in_a_view_are_passed_over() {
        let mut tensor = Tensor::packed(Format::F32, [2, 2, 1, 1], 0);
        tensor.strides[1] = 16;
        assert_eq!(Vec::from_iter(runs(&tensor)), [(0, 8), (16, 24)]);
        tensor.strides.swap(0, 1);
        assert_eq!(Vec::from_iter(runs(&tensor)), [(0, 4), (16, 20), (4, 8), (20, 24)]);
    }
}
