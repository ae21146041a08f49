//! The exact values of a case's tensors.

use crate::case::Value;

/// Every element of every tensor that owns memory. NaN stands for one that nothing has written.
pub struct Memory(pub(super) Vec<Vec<f64>>);

impl Memory {
    /// One element.
    pub fn get(&self, value: Value, at: [u64; 4]) -> f64 {
        self.0[value.owner][value.index(at)]
    }

    /// The same for a tensor that repeats without end.
    pub(crate) fn repeated(&self, value: Value, at: [u64; 4]) -> f64 {
        self.get(value, std::array::from_fn(|d| at[d] % value.shape()[d]))
    }

    /// The row that holds an element.
    pub fn row(&self, value: Value, [_, i1, i2, i3]: [u64; 4]) -> Vec<f64> {
        (0..value.shape()[0]).map(|i0| self.get(value, [i0, i1, i2, i3])).collect()
    }

    /// All elements, in order.
    pub(crate) fn all(&self, value: Value) -> Vec<f64> {
        positions(value.shape()).map(|at| self.get(value, at)).collect()
    }

    pub(crate) fn set(&mut self, value: Value, at: [u64; 4], number: f64) {
        self.0[value.owner][value.index(at)] = number;
    }

    /// Sets elements in order, from the first.
    pub(crate) fn fill(&mut self, value: Value, numbers: Vec<f64>) {
        positions(value.shape()).zip(numbers).for_each(|(at, number)| self.set(value, at, number));
    }
}

/// Every position in a shape, in the order of packed memory.
pub fn positions([n0, n1, n2, n3]: [u64; 4]) -> impl Iterator<Item = [u64; 4]> {
    (0..n0 * n1 * n2 * n3).map(move |i| [i % n0, i / n0 % n1, i / n0 / n1 % n2, i / n0 / n1 / n2])
}
