use std::sync::Arc;

use ggml_rs_core::{Caps, Format, Reason, Refusal, Standing, Tensor};
use ggml_rs_ops::common::Precision;
use ggml_rs_ops::matmul::{Choice, Matmul};

use crate::policy::is_as_timed;
use crate::{CANNOT_OBEY, Entry, Key, MatmulOp, Matrix, Policy, Routing, Rules, Table};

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
    assert_eq!(choice(&policy, key.at(1)), choice(&defaults, key.at(1)).replace("=12", "=1"));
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
