//! The fusions that span families. Planned ops are joined in this order.

families! {
    mixer,
    compressor,
    shared_expert,
    heads,
    router_logits,
    experts,
    normed_sum,
    grouped_matmul,
    sorted_routes,
}
