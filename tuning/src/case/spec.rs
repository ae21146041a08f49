//! The text form of cases, which is also their name.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use ggml_rs_core::text::{BadText, items, named, size};
use ggml_rs_dispatch::{Key, MatmulOp, Matrix, Routing};

use super::{Case, MatmulCase, Scores, TopK};

/// The routing of a case that names none, as in Qwen3-30B-A3B.
const USUAL_ROUTING: Routing = Routing { used: 8, experts: 128 };
/// Far more than could be timed in a day.
const MAX_CASES: usize = 10_000;
/// More than any card has, and little enough that no count of elements overflows.
const MAX_BYTES: f64 = 1e12;
const SCORES: [(&str, Scores); 3] =
    [("normal", Scores::Normal), ("flat", Scores::Flat), ("masked", Scores::Masked)];

/// Reads `OP:FORMAT:KxN:TOKENS[:USED/EXPERTS]` or `top_k:COLUMNSxROWS:K[:flat|masked]`.
///
/// Formats and sizes may be comma lists; every combination is returned.
///
/// # Errors
/// The field that is wrong.
pub fn parse(spec: &str) -> Result<Vec<Case>> {
    let spec = spec.to_ascii_lowercase();
    let fields: Vec<_> = spec.split(':').map(str::trim).collect();
    within_limit(fields.iter().fold(1, |count, field| items(field).len().saturating_mul(count)))?;
    let cases = match fields[..] {
        ["top_k", shapes, ks] => top_k(shapes, ks, "normal"),
        ["top_k", shapes, ks, scores] => top_k(shapes, ks, scores),
        [op, formats, shapes, tokens, ref routing @ ..] if routing.len() < 2 => {
            let op: MatmulOp = op.parse()?;
            let routing = routing.first().map(|text| text.parse()).transpose()?;
            matmuls(op, routing.or(op.routed.then_some(USUAL_ROUTING)), [formats, shapes, tokens])
        }
        _ => bail!(
            "expected mul_mat|swiglu:FORMAT:KxN:TOKENS, \
             mul_mat_id|swiglu_id:FORMAT:KxN:TOKENS[:USED/EXPERTS] \
             or top_k:COLUMNSxROWS:K[:flat|masked]"
        ),
    }?;
    if let Some(case) = cases.iter().find(|case| case.bytes_held() > MAX_BYTES) {
        bail!("{case} takes more than the limit of 1 TB; choose smaller sizes");
    }
    Ok(cases)
}

/// Refuses a list of `count` cases, before it is made, if that is too long.
///
/// # Errors
/// If it is.
pub fn within_limit(count: usize) -> Result<()> {
    ensure!(count <= MAX_CASES, "that is {count} cases, and the limit is {MAX_CASES}; name fewer");
    Ok(())
}

/// The cases of several specs.
///
/// # Errors
/// The first spec that is wrong.
pub fn parse_all(specs: &[impl AsRef<str>]) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for spec in specs.iter().map(AsRef::as_ref) {
        cases.extend(parse(spec).with_context(|| format!("bad case `{spec:.200}`"))?);
        within_limit(cases.len())?;
    }
    Ok(cases)
}

fn top_k(shapes: &str, ks: &str, scores: &str) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for Matrix { depth: columns, rows } in list(shapes, str::parse)? {
        for k in list(ks, size)? {
            ensure!(k <= columns, "k is {k}, but a row has only {columns} values");
            for scores in list(scores, |name| named(name, SCORES))? {
                cases.push(Case::TopK(TopK { columns, rows, k, scores }));
            }
        }
    }
    Ok(cases)
}

fn matmuls(
    op: MatmulOp,
    routing: Option<Routing>,
    [formats, shapes, tokens]: [&str; 3],
) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for format in list(formats, str::parse)? {
        for matrix in list(shapes, str::parse)? {
            let key = Key::new(op, format, matrix, routing)?;
            let matmul = |tokens| Case::Matmul(MatmulCase { key, tokens });
            cases.extend(list(tokens, size)?.into_iter().map(matmul));
        }
    }
    Ok(cases)
}

fn list<T>(field: &str, item: impl Fn(&str) -> Result<T, BadText>) -> Result<Vec<T>, BadText> {
    items(field).into_iter().map(item).collect()
}

/// The name of a matmul with `tokens`, which may be a range.
pub fn matmul_name(key: &Key, tokens: impl fmt::Display) -> String {
    let routing = key.routing.filter(|&routing| routing != USUAL_ROUTING);
    let routing = routing.map(|routing| format!(":{routing}")).unwrap_or_default();
    format!("{}:{}:{}:{tokens}{routing}", key.op(), key.format, key.matrix)
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match *self {
            Self::TopK(TopK { columns, rows, k, scores }) => {
                let name = SCORES[1..].iter().find(|entry| entry.1 == scores);
                let scores = name.map(|(name, _)| format!(":{name}")).unwrap_or_default();
                format!("top_k:{columns}x{rows}:{k}{scores}")
            }
            Self::Matmul(MatmulCase { key, tokens }) => matmul_name(&key, tokens),
        })
    }
}

impl FromStr for Case {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let [case] = parse(name)?[..] else { bail!("`{name}` is several cases") };
        Ok(case)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_standard_case_is_read_back_from_its_name() {
        let cases = crate::case::standard();
        assert_eq!(cases.len(), 71);
        for case in cases.into_iter().chain(parse("swiglu_id:q4_0:32x8:3:2/4").unwrap()) {
            assert_eq!(parse(&case.to_string()).unwrap(), [case]);
        }
    }

    #[test]
    fn letter_case_and_spaces_do_not_matter() {
        let clean = parse("mul_mat:q4_K,f16:256x8:1,2").unwrap();
        assert_eq!(clean.len(), 4);
        assert_eq!(parse(" MUL_MAT : Q4_k, F16 : 256 X 8 : 1, 2 ").unwrap(), clean);
    }

    #[test]
    fn a_bad_spec_names_its_fault() {
        for (spec, fault) in [
            ("", "expected mul_mat"),
            ("matmul:f16:8x8:1", "`matmul` is not one of"),
            ("mul_mat:i32:8x8:1", "`i32` is not one of"),
            ("mul_mat:q4_K:100x8:1", "multiple of 256"),
            ("mul_mat:f16:8:1", "not a shape"),
            ("swiglu:f16:8x8:0", "`0` is not a size"),
            ("mul_mat:f16:8x8:1:2/4", "mul_mat has no experts"),
            ("mul_mat_id:f16:8x8:1:5/4", "5 of 4 experts"),
            ("mul_mat:q4_K:4096x4096:2,048", "write 2048 for one"),
            ("mul_mat:q4_K:4,096x4096:1", "write 4096 for one"),
            ("top_k:2147483647x2147483647:1", "the limit of 1 TB"),
            ("mul_mat_id:f32:1x1:2147483647:2147483647/2147483647", "the limit of 1 TB"),
            (&format!("mul_mat:{0}:{0}:{0}", "1, ".repeat(999)), "1000000000 cases"),
            ("top_k:8x1:9", "only 8 values"),
            ("top_k:8x1:2:odd", "`odd` is not one of"),
        ] {
            let message = parse(spec).unwrap_err().to_string();
            assert!(message.contains(fault), "{spec}: {message}");
        }
    }
}
