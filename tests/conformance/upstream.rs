//! Subsets of llama.cpp's own, unmodified `test-backend-ops`, small enough for the simulator.

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use crate::FORMATS;
use crate::harness::{Card, Counters, Llama, Printed, Suite, succeed};

/// The formats in which a KV cache is usually kept.
const CACHE_FORMATS: &str = "(f32|f16|bf16|q8_0|q4_0)";
/// The ops of upstream's fusion graphs, but for MUL, which also applies the router's weights.
/// Their only SWIGLU_OAI case is too large for the simulator.
const FUSED_OPS: [&str; 9] = [
    "MUL_MAT",
    "MUL_MAT_ID",
    "ADD",
    "ADD_ID",
    "REPEAT",
    "GET_ROWS",
    "SWIGLU",
    "SWIGLU_CLAMP",
    "GEGLU",
];

const FUNCTIONS: &str = "ABS,SGN,NEG,STEP,TANH,ELU,RELU,SIGMOID,GELU,GELU_QUICK,GELU_ERF,SILU,\
    HARDSWISH,HARDSIGMOID,EXP,EXPM1,SOFTPLUS,XIELU,FLOOR,CEIL,ROUND,TRUNC,SQR,SQRT,LOG,SIN,COS,CLAMP,\
    LEAKY_RELU,SCALE,REGLU,GEGLU_ERF,GEGLU_QUICK";
const RECURRENT: &str =
    "GATED_DELTA_NET,SSM_SCAN,RWKV_WKV6,RWKV_WKV7,GATED_LINEAR_ATTN,SOLVE_TRI,TRI";
const ENCODERS: &str =
    "IM2COL,CONV_2D,CONV_2D_DW,CONV_TRANSPOSE_1D,POOL_1D,POOL_2D,UPSCALE,GROUP_NORM,ROLL";
const SPARSE: &str = "LIGHTNING_INDEXER,TOP_K_MASK,DSV4_HC_COMB,DSV4_HC_PRE,DSV4_HC_POST";
/// Upstream's graphs of small ops, and some ops of each that must be fused at least once.
const SMALL_FUSIONS: [(&str, &[&str]); 4] = [
    ("RMS_NORM_MUL_ROPE", &["RMS_NORM", "MUL", "ROPE", "SET_ROWS"]),
    ("NORM_MUL_ADD,RMS_NORM_MUL_ADD", &["NORM", "RMS_NORM", "MUL", "ADD"]),
    ("TOPK_MOE", &["SOFT_MAX", "SIGMOID", "SQRT", "ADD", "FILL", "ARGSORT", "DIV", "SCALE"]),
    ("MOE_REDUCE", &["MUL", "ADD"]),
];

pub fn register(suite: &mut Suite) {
    let weights = FORMATS.iter().map(|format| format.name()).collect::<Vec<_>>().join("|");
    let cache = CACHE_FORMATS;
    let dense = r"type_b=f32,m=16,n=\d+,k=(4|256),";
    let routed = r".*,n_mats=.*,m=(8|16|32|33|64|65),n=\d{1,2},k=\d{1,3},";
    let subsets = [
        ("MUL_MAT_FUSION", r"^type=\w+,glu_op=\d+,m=\d{1,2},n=(31|32|64),".into()),
        // Together, since a process takes seconds to prepare ggml's quantizers for the IQ formats.
        ("MUL_MAT,MUL_MAT_ID", format!("^type_a=({weights}),({dense}|{routed})")),
        ("MUL_MAT_ID_FUSION", ",m=32,".into()),
        ("MUL_MAT_PREC_SRC1_BF16", ".".into()),
        ("MUL_MAT_PREC_SRC1_BF16_SRC0", ".".into()),
        ("MUL_MAT_PREC_SRC1_F32", ".".into()),
        ("TOP_K", r"ne=\[(\d{1,4}|16395|33024|131083),[12],".into()),
        ("SWIGLU", ".".into()),
        ("SET_ROWS", format!("^type_src=f32,type_dst={cache},")),
        ("GET_ROWS", format!(r"^type={cache},n=\d{{1,3}},m=\d,")),
        (
            "CPY",
            format!(r"^type_src=(f32,type_dst={cache}|{cache},type_dst=f32),ne_src=\[256,\d,\d,"),
        ),
        ("ADD,SUB,MUL,DIV", r"^type=f(16|32),ne=\[(10,5|1280,1),.*nr=\[\d,\d,".into()),
        ("ADD_ID", ".".into()),
        ("REPEAT", ".".into()),
        (
            FUNCTIONS,
            r"^type=f32,ne(_a)?=\[(5,7,11,13|10,5,4,3|10,10,10,10|10,2,2,2)\](?!.*v=1)".into(),
        ),
        ("SILU,SIGMOID,REGLU", r"ne_a=\[128,2,2,2\]".into()),
        ("NORM,RMS_NORM,L2_NORM", r"ne=\[\d+,\d,\d,\d\].*eps=0.000001".into()),
        ("SOFT_MAX", r"ne=\[(\d{1,4},1[56]|\d{6},[13]),\d{1,2},".into()),
        ("SUM_ROWS,MEAN,ARGSORT", r"ne=\[\d{1,4},\d,".into()),
        ("CONCAT", r"^type=(f16,.*v=3|f32,ne_a=\[0,|q8_0,.*ne_b_d=(7|256),dim=[01],v=0)".into()),
        ("PAD", r"ne_a=\[(11,22|33,17),(?!.*tfrm=[02])".into()),
        (
            "ROPE,ROPE_BACK",
            r"ne_a=\[\d+,\d+,\d,\d\].*(fs=1.4\d+,ef=0.7\d+,af=1.4.*ff=1|n_offs=[1-9]|truncate=0)"
                .into(),
        ),
        ("RMS_NORM_MUL_ROPE", r"\[(64|128|256),[1-4],\d,".into()),
        ("NORM_MUL_ADD,RMS_NORM_MUL_ADD", r"\[64,.*eps=0.000001".into()),
        ("TOPK_MOE", r"\[(8|71|128|256|512),[1-8]\d?,.*scale_w=2".into()),
        ("MOE_REDUCE", r"n_embd=63,|n_tokens=32,".into()),
        // These show that ggml reads the parameters as the families' own cases do.
        (RECURRENT, r"^(?!.*(tokens|head|count)=(\d{3}|[4-9]\d))(?!.*\d{4})".into()),
        (ENCODERS, r"^(?!.*\d{3})(?!.*(s0|stride0|k0)=[13])(?!.*cwhn=1)".into()),
        (SPARSE, r"^(?!.*\d{4})(?!.*(nb|kv)=\d{3})".into()),
    ];
    for (op, parameters) in subsets {
        for &card in Card::of_each_vendor() {
            let parameters = parameters.clone();
            let name = if op == FUNCTIONS { "functions" } else { op };
            suite.test(&format!("{name}::{card}"), move || run_subset(card, op, &parameters));
        }
    }
}

/// A run in which some cases passed on our kernels, and none failed.
pub struct Outcome {
    pub passed: u64,
    /// The lines of the cases that either side refused.
    pub refused: Vec<String>,
    pub counters: Counters,
}

pub fn run_cases(card: Card, op: &str, parameters: &str) -> Result<Outcome> {
    let mut command = Llama::Pinned.command("test-backend-ops", card)?;
    judge(&succeed(command.args(["test", "-b", &card.device(), "-o", op, "-p", parameters]))?)
}

/// Reads what `test-backend-ops` printed.
pub fn judge(printed: &Printed) -> Result<Outcome> {
    let refused = printed.stdout.lines().filter(|line| line.contains("not supported"));

    let counts = Regex::new(r"(\d+)/(\d+) tests passed")?.captures(&printed.stdout);
    let counts = counts.with_context(|| format!("no count of passes: {printed}"))?;
    let (passed, ran) = (counts[1].parse::<u64>()?, counts[2].parse::<u64>()?);
    ensure!(passed > 0 && passed == ran, "{printed}");

    let counters = Counters::read(printed)?;
    ensure!(counters.total("ours") > 0, "{passed} cases passed, but {counters:?}");
    Ok(Outcome { passed, refused: refused.map(String::from).collect(), counters })
}

fn run_subset(card: Card, op: &str, parameters: &str) -> Result<()> {
    let Outcome { passed, refused, counters } = run_cases(card, op, parameters)?;
    ensure!(refused.is_empty(), "refused:\n{}\n{counters:?}", refused.join("\n"));
    if op == "MUL_MAT_FUSION" {
        let is_fused = |op: &&str| {
            counters.of("ours", op) > 0 && counters.of("fused", op) == counters.of("ours", op)
        };
        ensure!(FUSED_OPS.iter().all(is_fused), "{passed} cases passed, but {counters:?}");
    }
    let expected = SMALL_FUSIONS.iter().filter(|fusion| fusion.0 == op).flat_map(|fusion| fusion.1);
    let unfused: Vec<_> = expected.filter(|op| counters.of("fused", op) == 0).collect();
    ensure!(unfused.is_empty(), "{unfused:?} were never fused: {counters:?}");
    Ok(())
}
