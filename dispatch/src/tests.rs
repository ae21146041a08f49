use std::sync::Arc;

use ggml_rs_core::{Architecture, Caps, Format, Reason, Refusal, Standing, Tensor};
use ggml_rs_ops::common::Precision;
use ggml_rs_ops::matmul::{Choice, Matmul};
use ggml_rs_ops::top_k::TopK;

use crate::policy::is_as_timed;
use crate::{CANNOT_OBEY, Entry, Key, MatmulOp, Matrix, Policy, Routing, Rules, Table, TunedModel};

const NARROW: &str =
    "mma tokens=8 row_warps=4 parts=1 splits=1 weight_stages=2 activation_stages=2";

fn key(op: &str, format: Format) -> Key {
    let op: MatmulOp = op.parse().unwrap();
    let routing = op.routed.then_some(Routing { used: 4, experts: 32 });
    Key::new(op, format, Matrix { depth: 2048, rows: 4096 }, routing).unwrap()
}

fn every_kind() -> [Key; 4] {
    ["mul_mat", "swiglu", "mul_mat_id", "swiglu_id"].map(|op| key(op, Format::Q4_K))
}

fn forcing(caps: Caps, rules: &str) -> Policy {
    Policy { rules: rules.parse().unwrap(), ..Policy::new(caps) }
}

fn table(key: Key, tokens: &str, choice: Option<&str>, standing: Option<Standing>) -> Arc<Table> {
    let (tokens, choice) = (tokens.parse().unwrap(), choice.map(|text| text.parse().unwrap()));
    Arc::new(Table::new("test".into(), [Entry { key, tokens, choice, standing, line: 7 }]))
}

fn decide(policy: &Policy, op: Matmul) -> Result<(Choice, Standing, Reason), Refusal> {
    let decision = policy.decide(&op)?;
    Ok((decision.plan.choice.unwrap(), decision.plan.standing, decision.plan.reason))
}

fn choice(policy: &Policy, op: Matmul) -> String {
    decide(policy, op).unwrap().0.to_string()
}

#[test]
fn a_key_is_found_again_in_its_matmul() {
    for key in every_kind() {
        assert_eq!(Key::of(&key.at(37)), (key, 37));
        assert!(is_as_timed(&key.at(37)));
    }
}

#[test]
fn an_entry_decides_its_own_matmul_and_range_and_nothing_else() {
    let (tuned, defaults) = (key("swiglu", Format::Q4_K), Policy::new(Caps::T4));
    let tables = vec![table(tuned, "17-32", Some(NARROW), Some(Standing::Preferred))];
    let policy = Policy { tables, ..defaults.clone() };
    for tokens in [17, 32] {
        let expected = (NARROW.parse().unwrap(), Standing::Preferred, Reason::Faster);
        assert_eq!(decide(&policy, tuned.at(tokens)), Ok(expected));
    }
    let two_planes =
        |tensor: Tensor| Tensor::packed(tensor.format, [tensor.shape[0], tensor.shape[1], 2, 1], 0);
    let op = tuned.at(20);
    for other in [
        tuned.at(16),
        tuned.at(33),
        Key { gated: false, ..tuned }.at(20),
        Key { format: Format::Q5_K, ..tuned }.at(20),
        Key { matrix: Matrix { depth: 4096, rows: 2048 }, ..tuned }.at(20),
        Matmul { precision: Precision::F16, ..op.clone() },
        Matmul { input: two_planes(op.input), output: two_planes(op.output), ..op },
    ] {
        let expected = decide(&defaults, other.clone()).unwrap();
        assert_eq!((expected.1, expected.2), (Standing::Fallback, Reason::Unmeasured));
        assert_eq!(decide(&policy, other), Ok(expected));
    }
    assert!(!policy.awaits_tuning(&tuned.at(512)) && defaults.awaits_tuning(&tuned.at(512)));
}

#[test]
fn only_a_measurement_against_stock_changes_who_computes() {
    let key = key("mul_mat", Format::Q4_K);
    let verdict = |caps, standing| {
        let policy =
            Policy { tables: vec![table(key, "512", None, standing)], ..Policy::new(caps) };
        decide(&policy, key.at(512)).map(|(_, standing, reason)| (standing, reason)).unwrap()
    };
    use Standing::{Fallback, Preferred};
    assert_eq!(verdict(Caps::T4, None), (Fallback, Reason::Unmeasured));
    assert_eq!(verdict(Caps::T4, Some(Preferred)), (Preferred, Reason::Faster));
    assert_eq!(verdict(Caps::H100, None), (Preferred, Reason::LikelyFaster));
    assert_eq!(verdict(Caps::H100, Some(Fallback)), (Fallback, Reason::NotFaster));

    let tables = [None, Some(Preferred)].map(|standing| table(key, "512", None, standing)).into();
    let layered = decide(&Policy { tables, ..Policy::new(Caps::T4) }, key.at(512)).unwrap();
    assert_eq!((layered.1, layered.2), (Preferred, Reason::Faster));
}

#[test]
fn rules_come_before_tables_and_tables_in_order() {
    let key = key("mul_mat", Format::Q4_K);
    let tables =
        vec![table(key, "5-8", Some("tiled"), None), table(key, "1-8", Some(NARROW), None)];
    let policy = Policy { tables, ..forcing(Caps::H100, "8: matvec; 2: splits=2") };
    assert!(choice(&policy, key.at(8)).starts_with("matvec "));
    assert_eq!(choice(&policy, key.at(7)), "tiled");
    assert_eq!(choice(&policy, key.at(4)), NARROW);
    assert_eq!(choice(&policy, key.at(2)), NARROW.replace("splits=1", "splits=2"));
}

#[test]
fn ours_keeps_the_kernel_of_an_entry_and_default_drops_it() {
    let key = key("mul_mat", Format::Q4_K);
    let under = |rules| {
        let tables = vec![table(key, "1-8", Some(NARROW), Some(Standing::Fallback))];
        decide(&Policy { tables, ..forcing(Caps::T4, rules) }, key.at(4)).unwrap()
    };
    let built_in = decide(&Policy::new(Caps::T4), key.at(4)).unwrap().0;
    assert_ne!(built_in.to_string(), NARROW);
    assert_eq!(under("ours"), (NARROW.parse().unwrap(), Standing::Preferred, Reason::Forced));
    for rules in [" Default", "all: default"] {
        assert_eq!(under(rules), (built_in, Standing::Preferred, Reason::Forced));
    }
}

#[test]
fn every_kind_of_matmul_obeys_a_rule_at_every_size() {
    for (key, tokens) in every_kind().into_iter().flat_map(|k| [1, 8, 512, 4096].map(|t| (k, t))) {
        for rule in ["tiled", "matvec", "mma", "wgmma", "mma tokens=16", "wgmma tokens=64"] {
            let (choice, standing, reason) =
                decide(&forcing(Caps::H100, rule), key.at(tokens)).expect(rule);
            assert!(format!("{choice} ").starts_with(&format!("{rule} ")), "{rule}: {choice}");
            assert_eq!((standing, reason), (Standing::Preferred, Reason::Forced));
        }
    }
}

#[test]
fn a_parameter_alone_changes_only_the_kernels_that_have_it() {
    let key = key("swiglu", Format::Q4_K);
    let (policy, defaults) = (forcing(Caps::H100, "warps=1"), Policy::new(Caps::H100));
    assert_eq!(choice(&policy, key.at(1)), choice(&defaults, key.at(1)).replace("=8", "=1"));
    assert_eq!(decide(&policy, key.at(512)), decide(&defaults, key.at(512)));
}

#[test]
fn a_rule_that_cannot_be_obeyed_is_named_and_passed_over_unless_it_is_strict() {
    let op = key("mul_mat", Format::Q4_K).at(1);
    for rule in ["wgmma", "matvec_float", "warps=99", "team=0", "mma tokens=0", "mma parts=65535"] {
        let mut policy = forcing(Caps::T4, rule);
        assert_eq!(decide(&policy, op.clone()), decide(&Policy::new(Caps::T4), op.clone()));
        assert_eq!(policy.decide(&op.clone()).unwrap().unmet, Some(rule));
        policy.rules = policy.rules.strict();
        assert_eq!(decide(&policy, op.clone()), Err(CANNOT_OBEY), "{rule}");
    }
    assert!(Policy::new(Caps::T4).valid_choices(&op).contains("matvec tokens=1 warps="));
}

#[test]
fn a_scope_takes_any_word_of_each_kind_however_it_is_typed() {
    let policy = forcing(Caps::H100, " SwiGLU q4_k,Q5_K 2048X4096 1, 512 - : Stock ;;\r\n");
    let is_forced = |op, format, tokens| {
        decide(&policy, key(op, format).at(tokens)).unwrap().2 == Reason::Forced
    };
    assert!(is_forced("swiglu", Format::Q4_K, 1) && is_forced("swiglu", Format::Q5_K, 9000));
    assert!(!is_forced("swiglu", Format::Q4_K, 511) && !is_forced("swiglu", Format::Q6_K, 1));
    assert!(!is_forced("mul_mat", Format::Q4_K, 1) && !is_forced("swiglu_id", Format::Q4_K, 1));
    assert!("swiglu:q4_K:2048x4096:1: ours".parse::<Rules>().is_ok());
}

#[test]
fn a_bad_rule_lists_what_is_valid() {
    for (rules, fault) in [
        ("ours; q4: tiled", "in `q4: tiled`: `q4` is not one of mul_mat, swiglu, "),
        ("q4: tiled", "q4_0, q4_1"),
        ("fast", "`fast` is not one of matvec, "),
        ("wraps=1", "`wraps` is not one of activation_stages, "),
        ("9-3: ours", "the range 9-3 is empty"),
        ("q4_K:", "`` is not one of"),
    ] {
        let message = rules.parse::<Rules>().unwrap_err().to_string();
        assert!(message.contains(fault), "{rules}: {message}");
    }
}

#[test]
fn what_was_learnt_carries_over_to_shapes_nearby_unless_the_defaults_were_fitted() {
    let timed = key("mul_mat", Format::Q4_K);
    let tables = vec![table(timed, "5-8", Some(NARROW), Some(Standing::Preferred))];
    let reason = |caps, depth, rows| {
        let policy = Policy { tables: tables.clone(), ..Policy::new(caps) };
        let plan =
            policy.decide(&Key { matrix: Matrix { depth, rows }, ..timed }.at(8)).unwrap().plan;
        (plan.choice == NARROW.parse().ok()).then_some(plan.reason)
    };
    let ada = || Caps::typical(Architecture::Cuda(89));
    assert_eq!(reason(ada(), 2048, 4096), Some(Reason::Faster));
    assert_eq!(reason(ada(), 2560, 3072), Some(Reason::LikelyFaster));
    assert_eq!([reason(ada(), 2048, 8192), reason(Caps::H100, 2560, 3072)], [None, None]);
}

#[test]
fn a_rule_for_a_family_leaves_the_others_alone() {
    let row = |format, columns| Tensor::packed(format, [columns, 1, 1, 1], 0);
    let top_k = TopK { input: row(Format::F32, 100), output: row(Format::I32, 4) };
    let matmul = key("mul_mat", Format::Q4_K).at(1);
    let standings = |rules| {
        let policy = forcing(Caps::H100, rules);
        let plans = [policy.decide_in("top_k", &top_k), policy.decide_in("matmul", &matmul)];
        plans.map(|decision| decision.unwrap().plan.standing == Standing::Preferred)
    };
    assert_eq!(standings("Top_K: stock"), [false, true]);
    assert_eq!([standings("stock"), standings("matmul: stock")], [[true, false]; 2]);
    assert_eq!(standings("top_k, rope: ours; all: stock"), [true, false]);
    let policy = forcing(Caps::H100, "top_k: nothing");
    assert_eq!(policy.decide_in("top_k", &top_k).unwrap().unmet, Some("top_k: nothing"));
    assert!("attention 1-4: ours".parse::<Rules>().unwrap_err().0.contains("a family takes no"));
}

#[test]
fn a_graph_gets_the_rules_of_the_model_that_it_is_most_like() {
    let keys = |rows: &[usize]| {
        let sized =
            |&rows| Key { matrix: Matrix { depth: 256, rows }, ..key("mul_mat", Format::Q4_K) };
        rows.iter().map(sized).collect::<Vec<_>>()
    };
    let model = |rows: &[usize], rules: &str| TunedModel {
        weights: keys(rows).into_iter().collect(),
        steps: vec![("2-8".parse().unwrap(), rules.parse().unwrap())],
        ..TunedModel::default()
    };
    let models = [model(&[1, 2, 3], "all: ours"), model(&[1, 2, 3, 4], "all: stock")].into();
    let policy = Policy { models, ..forcing(Caps::T4, "256x2: stock") };
    let graph = |rows, tokens| {
        // The last matmul gives one token's logits.
        let tokens = [tokens].into_iter().chain([1; 4]);
        policy.for_graph(keys(rows).iter().zip(tokens).map(|(key, tokens)| key.at(tokens)))
    };
    let rules = |rows, tokens| graph(rows, tokens).model_rules.to_string();
    assert_eq!([rules(&[1, 2, 3], 4), rules(&[1, 2, 9], 8)], ["all: ours"; 2]);
    assert_eq!(rules(&[3, 4], 4), "all: stock");
    assert_eq!([rules(&[1, 9], 4), rules(&[1, 2, 3], 9)], ["", ""]);
    let tuned = graph(&[1, 2, 3], 4);
    let reasons =
        keys(&[1, 2]).into_iter().map(|key| tuned.decide(&key.at(4)).unwrap().plan.reason);
    assert!(reasons.eq([Reason::Faster, Reason::Forced]));
}
