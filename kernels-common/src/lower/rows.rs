pub(super) fn lower(
    _: &ggml_rs_dispatch::Op,
    _: &ggml_rs_dispatch::rows::RowsPlan,
    _: &mut Vec<crate::Command>,
) {
}
