pub(super) fn lower(
    _: &ggml_rs_dispatch::MulMat,
    _: &ggml_rs_dispatch::mul_mat::MulMatPlan,
    _: u64,
    _: &mut Vec<crate::Command>,
) {
}
