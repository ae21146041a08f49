//! The fusions that span families. Planned ops are joined in this order.

families! {
    heads,
    normed_sum,
    grouped_matmul,
}
