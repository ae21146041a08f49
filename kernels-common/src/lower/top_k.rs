pub(super) fn lower(
    _: &ggml_rs_dispatch::TopK,
    _: &ggml_rs_dispatch::top_k::TopKPlan,
    _: u64,
    _: &mut Vec<crate::Command>,
) {
}
