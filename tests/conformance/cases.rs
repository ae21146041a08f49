//! Each family's own cases, against their f64 references.

use anyhow::{Result, anyhow, ensure};
use ggml_rs_client::Backend;
use ggml_rs_client::check;
use ggml_rs_ops::case::Case;
use regex_lite::Regex;

use crate::harness::{Suite, succeed};

/// What the plugin must log for a family, so that its cases are known to reach these paths.
const PLANS: [(&str, &[&str]); 17] = [
    ("attention", &["list_visible"]),
    ("norm", &["RMS_NORM \"\" and 3 more: norm_plain<true>", "RMS_NORM \"\" and 3 more: norm<1>"]),
    ("copy", &["GET_ROWS \"\" and 1 more: copy_items", "copy: joined 2 ops"]),
    ("hyper_connections", &["joined 5 ops: mix_streams"]),
    ("compressor", &["compressor: joined 10 ops", "compressor: joined 20 ops"]),
    (
        "experts",
        &[
            "experts: joined 4 ops: experts_up<Q4_K>",
            "experts: joined 6 ops: experts_up<Q5_K>",
            "experts: joined 6 ops: experts_up<IQ4_XS>",
            "experts: joined 4 ops: experts_up<Q6_K>",
            "experts: joined 4 ops: experts_up<MXFP4>",
            "experts: joined 6 ops: experts_up<Q5_0>",
            "experts: joined 4 ops: experts_up<Q8_0>",
            "experts: joined 4 ops: experts_up<Q4_0>",
        ],
    ),
    ("routing", &["SOFT_MAX \"\" and 5 more: pick_experts", "SOFT_MAX \"\" and 5 more: route"]),
    (
        "recurrent",
        &["SSM_CONV \"\" and 2 more", "GATED_DELTA_NET \"\" and 1 more", "recurrent: joined"],
    ),
    ("reduce", &["shared; running_sum", "shared; sum_segments"]),
    (
        "mixer",
        &[
            "mixer: joined 14 ops: scan_token<Delta>",
            "mixer: joined 16 ops: scan_token<Delta>",
            "mixer: joined 18 ops: scan_steps<Delta>",
            "mixer: joined 12 ops: scan_token<Mamba2>",
            "mixer: joined 14 ops: scan_token<Mamba2>",
            "mixer: joined 16 ops: stash_slots",
            "mixer: joined 14 ops: stash_slots",
        ],
    ),
    ("router_logits", &["router_logits<2, 1>", "router_logits<4, 4>"]),
    ("shared_expert", &["shared_expert: joined 6 ops"]),
    ("elementwise", &["CONT \"\" and 2 more", "RELU \"\" and 1 more"]),
    ("heads", &["heads: joined", "RMS_NORM \"\" and 4 more: transform_heads"]),
    ("normed_sum", &["normed_sum: joined"]),
    ("grouped_matmul", &["grouped_matmul: joined"]),
    ("sorted_routes", &["sorted_routes: joined"]),
];

pub fn register(suite: &mut Suite) {
    for (family, cases) in ggml_rs_ops::cases() {
        let test = suite.on_device(&format!("{family}::all"), move |backend| pass(backend, &cases));
        // Each architecture rounds in its own way, and `ggml-rs check` runs these on all.
        test.on_every_warp().and_on_every_card();
        if family.ends_with("matmul") {
            test.slow_on_sycl();
        }
        test.driven_by(move |child| {
            let log = succeed(child()?.env("GGML_RS_LOG", "debug"))?.stderr;
            let log = Regex::new(r#""\w+" and"#)?.replace_all(&log, "\"\" and");
            // Only Hopper has that fusion's kernels.
            let is_built = family != "experts" || log.contains("sm_90");
            let plans = PLANS.iter().filter(|it| it.0 == family && is_built).flat_map(|it| it.1);
            let missed: Vec<_> = plans.filter(|plan| !log.contains(**plan)).collect();
            ensure!(missed.is_empty(), "never planned: {missed:?}");
            Ok(())
        });
    }
}

fn pass(backend: &Backend, cases: &[Case]) -> Result<()> {
    let failure = |case: &Case| {
        let error = match check::run(backend, case, None) {
            Ok(Ok(())) => return None,
            Ok(Err(obstacle)) => anyhow!("{obstacle:?}"),
            Err(error) => error,
        };
        Some(format!("{}: {error:#}", case.name))
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
