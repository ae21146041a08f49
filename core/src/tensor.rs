//! A checked description of a tensor in device memory.

use std::ops::Range;

use crate::Format;

/// A four-dimensional strided tensor. Dimension 0 runs along a row, as in ggml.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    /// How the elements are stored.
    pub format: Format,
    /// Elements along each dimension.
    pub shape: [u64; 4],
    /// Bytes between neighbours along each dimension; along dimension 0, between blocks.
    pub strides: [u64; 4],
    /// The device address. Before allocation it is the offset in the tensor that this one views,
    /// which has the alignment that the address will have.
    pub address: u64,
}

impl Tensor {
    /// A tensor with no gaps.
    pub fn packed(format: Format, shape: [u64; 4], address: u64) -> Self {
        let row = format.row_bytes(shape[0]);
        let plane = row * shape[1];
        let strides = [format.block_bytes(), row, plane, plane * shape[2]];
        Self { format, shape, strides, address }
    }

    /// The same memory, with dimension `order[d]` as its dimension `d`.
    #[must_use]
    pub fn permuted(&self, order: [usize; 4]) -> Self {
        Self {
            shape: order.map(|d| self.shape[d]),
            strides: order.map(|d| self.strides[d]),
            ..*self
        }
    }

    /// The elements in `range` along a dimension. Along a row, those are whole blocks.
    #[must_use]
    pub fn sliced(&self, dimension: usize, range: Range<u64>) -> Self {
        let step = if dimension == 0 { self.format.block_elements() } else { 1 };
        let mut part = *self;
        part.shape[dimension] = range.end - range.start;
        part.address += range.start / step * self.strides[dimension];
        part
    }

    /// A packed tensor at the same address.
    #[must_use]
    pub fn reshaped(&self, shape: [u64; 4]) -> Self {
        Self::packed(self.format, shape, self.address)
    }

    /// The number of elements.
    pub fn elements(&self) -> u64 {
        self.shape[0] * self.rows()
    }

    /// The number of rows in all planes.
    pub fn rows(&self) -> u64 {
        self.shape[1] * self.planes()
    }

    /// The number of matrices.
    pub fn planes(&self) -> u64 {
        self.shape[2] * self.shape[3]
    }

    /// Whether the elements of each row are adjacent.
    pub fn has_packed_rows(&self) -> bool {
        self.strides[0] == self.format.block_bytes()
            || self.shape[0] == self.format.block_elements()
    }

    /// Whether the whole tensor is in order and has no gaps.
    pub fn is_packed(&self) -> bool {
        let packed = Self::packed(self.format, self.shape, self.address);
        self.has_packed_rows()
            && (1..4).all(|d| self.shape[d] == 1 || self.strides[d] == packed.strides[d])
    }

    /// Whether every row starts on a multiple of `bytes`.
    pub fn rows_aligned_to(&self, bytes: u64) -> bool {
        self.address.is_multiple_of(bytes)
            && (1..4).all(|d| self.shape[d] == 1 || self.strides[d].is_multiple_of(bytes))
    }

    /// Whether every block has the alignment that it would have in a packed tensor.
    pub fn is_aligned(&self) -> bool {
        let bytes = self.format.alignment();
        self.rows_aligned_to(bytes) && self.strides[0].is_multiple_of(bytes)
    }

    /// The addresses from the first byte to the last.
    pub fn extent(&self) -> Range<u64> {
        if self.elements() == 0 {
            return self.address..self.address;
        }
        let blocks = self.shape[0].div_ceil(self.format.block_elements());
        let last = (blocks - 1) * self.strides[0]
            + (1..4).map(|d| (self.shape[d] - 1) * self.strides[d]).sum::<u64>();
        self.address..self.address + last + self.format.block_bytes()
    }

    /// Whether the extents of two allocated tensors share a byte.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (self.extent(), other.extent());
        a.start.max(b.start) < a.end.min(b.end)
    }
}
