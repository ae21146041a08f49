//! The flags, variables, JSON keys and words that the first release's manual shows keep working.
//! Add to these lists; never take from them.

use std::process::Command;

use anyhow::{Result, ensure};
use ggml_rs_dispatch::Rules;
use ggml_rs_tuning::case;
use ggml_rs_tuning::profile::Profile;

use crate::harness::{Card, Llama, Suite, Tool, given_path, run, succeed};

const FLAGS: [(&str, &str); 6] = [
    ("run", "vendor plugin no-prompt"),
    ("profile", "device vendor plugin"),
    ("doctor", "host vendor plugin"),
    ("explain", "host plugin vendor device case model tokens arch json hf-repo hf-file"),
    ("tune", "host plugin vendor device model tokens case again sweep defaults rotate timeout"),
    (
        "bench",
        "host plugin vendor device stock-device no-stock delegate case filter list json rotate \
         timeout peak-tbps peak-tflops model hf-repo hf-file n-prompt n-gen n-depth n-gpu-layers \
         threads rounds svg",
    ),
];

/// Each with a bad value, whose mention shows that the variable is read.
const VARIABLES: [(&str, &str); 8] = [
    ("cuda", "GGML_RS_DELEGATE"),
    ("cuda", "GGML_RS_REPLAY"),
    ("cuda", "GGML_RS_LOG"),
    ("cuda", "GGML_RS_PROFILE"),
    ("cuda", "GGML_RS_FORCE"),
    ("sycl", "GGML_RS_SYCL_RUNTIME"),
    ("sycl", "GGML_RS_SYCL_DEVICE"),
    ("sycl", "GGML_RS_SYCL_SUB_GROUP"),
];

const CASES: [&str; 7] = [
    "mul_mat:q4_K,q8_0:4096x4096:1,16",
    "swiglu:q5_K:5120x17408:512",
    "mul_mat_id:q4_K:2048x768:32",
    "swiglu_id:q8_0:2048x768:4:2/16",
    "top_k:131072x1:2048",
    "top_k:8192x1:40:flat",
    "top_k:8192x4:40:masked",
];

const KERNELS: [&str; 12] = [
    "matvec tokens=1 warps=8 team=32 stages=2 resident=1",
    "matvec_float tokens=1 team=32",
    "few tokens=16 row_warps=4 parts=2",
    "mma tokens=32 row_warps=4 parts=1 splits=1 weight_stages=2 activation_stages=2",
    "wgmma tokens=64 row_warps=4 parts=1 splits=1 weight_stages=2 activation_stages=2",
    "imma tokens=128 row_warps=8 parts=1 splits=1 weight_stages=1 activation_stages=3",
    "iwmma tokens=64 row_warps=4 parts=1 splits=1 weight_stages=1 activation_stages=1",
    "wmma tokens=16 row_warps=4 parts=1 splits=1 weight_stages=1 activation_stages=1",
    "mfma tokens=16 row_warps=4 parts=1 splits=1 weight_stages=1 activation_stages=1",
    "xmx tokens=16 row_warps=4 parts=1 splits=1 weight_stages=1 activation_stages=1",
    "dot4 tokens=8 row_warps=4 parts=1 splits=1 weight_stages=1 activation_stages=1",
    "tiled",
];

const PROFILE: &str = r#"version = 1
device = "Tesla T4"
architecture = "sm_75"
processors = 40
driver = "CUDA 13.0"
kernels = "3d1e1081daa80cfc"
products = [
  { op = "OP", format = "q8_0", shape = "2048x768", EXPERTS tokens = "5-8", run = "stock", kernel = "KERNEL", micros = { at = 8, default = 2.0, ours = 1.5, stock = 1.0 } },
]
"#;

pub fn register(suite: &mut Suite) {
    suite.test("flags", flags);
    suite.on_cuda_simulator("variables", variables);
    suite.test("json_keys", json_keys);
    suite.test("words", words);
}

fn flags() -> Result<()> {
    for (command, flags) in FLAGS {
        let help =
            succeed(Command::new(given_path("GGML_RS_TEST_CLI")?).args([command, "--help"]))?;
        for flag in flags.split_whitespace().map(|flag| format!("--{flag}")) {
            ensure!(
                help.stdout.split_whitespace().any(|word| word == flag),
                "{command} lacks {flag}"
            );
        }
    }
    Ok(())
}

fn variables() -> Result<()> {
    for (vendor, variable) in VARIABLES {
        let card = if vendor == "sycl" { Card::sycl()[0] } else { Card::main() };
        let mut command = Llama::Pinned.command("llama-completion", card)?;
        let printed = run(command.arg("--list-devices").env(variable, "nonsense"))?;
        let is_read = printed.plugin_lines().iter().any(|line| line.contains("nonsense"));
        ensure!(is_read && !printed.stderr.contains("ignoring GGML_RS_S"), "{variable}: {printed}");
    }
    Ok(())
}

fn json_keys() -> Result<()> {
    let tool = Tool::new(Card::main())?;
    let line =
        "explain --arch sm_90 --case mul_mat:q4_K:4096x14336:1 --case mul_mat:f32:1073741824x1:1";
    let (printed, report) = tool.json(&mut tool.command(line)?)?;
    let [planned, refused] = [0, 1].map(|index| &report["cases"][index]);
    ensure!(planned["status"] == "planned" && refused["status"] == "refused", "{printed}");
    let keys = ["kernel", "source", "run", "reason", "launches", "passed_over"];
    ensure!(
        keys.iter().all(|&key| !planned[key].is_null()) && refused["reason"].is_string(),
        "{report}"
    );
    Ok(())
}

fn words() -> Result<()> {
    CASES.iter().try_for_each(|spec| case::parse(spec).map(drop))?;
    "warps=4; swiglu q5_K 1024-: mma tokens=32; q8_0 4096x4096 4-16: stock; ours"
        .parse::<Rules>()?;
    let ops = ["mul_mat", "swiglu", "mul_mat_id", "swiglu_id"];
    for (op, kernel) in ops.into_iter().cycle().zip(KERNELS) {
        let experts = if op.ends_with("_id") { "experts = \"8/128\"," } else { "" };
        let text = PROFILE.replace("OP", op).replace("EXPERTS", experts).replace("KERNEL", kernel);
        let written = text.parse::<Profile>()?.to_string();
        ensure!(
            [op, kernel, "products = [", "processors = 40"].iter().all(|it| written.contains(it)),
            "{written}"
        );
    }
    Ok(())
}
