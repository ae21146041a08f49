//! The text form of cases, which is also their name.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::{Case, Product, ProductOp, Scores, TopK};
use crate::Format;

const PRODUCT_OPS: [(&str, ProductOp); 3] = [
    ("mul_mat", ProductOp::MulMat),
    ("swiglu", ProductOp::Swiglu),
    ("mul_mat_id", ProductOp::MulMatId),
];
const SCORES: [(&str, Scores); 3] =
    [("normal", Scores::Normal), ("flat", Scores::Flat), ("masked", Scores::Masked)];

/// Reads `mul_mat|swiglu|mul_mat_id:FORMAT:KxN:TOKENS` or `top_k:COLUMNSxROWS:K[:flat|masked]`.
///
/// Any field after the op may be a comma list; every combination is returned.
pub fn parse(spec: &str) -> Result<Vec<Case>> {
    let spec = spec.to_ascii_lowercase();
    let fields: Vec<_> = spec.split(':').map(str::trim).collect();
    match fields[..] {
        ["top_k", shapes, ks] => top_k(shapes, ks, "normal"),
        ["top_k", shapes, ks, scores] => top_k(shapes, ks, scores),
        [op, formats, shapes, tokens] => {
            products(named(&PRODUCT_OPS, op)?, formats, shapes, tokens)
        }
        _ => bail!(
            "expected mul_mat|swiglu|mul_mat_id:FORMAT:KxN:TOKENS or top_k:COLUMNSxROWS:K[:flat|masked]"
        ),
    }
}

fn top_k(shapes: &str, ks: &str, scores: &str) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (columns, rows) in list(shapes, shape)? {
        for k in list(ks, size)? {
            ensure!(k <= columns, "k is {k}, but a row has only {columns} values");
            for scores in list(scores, |name| named(&SCORES, name))? {
                cases.push(Case::TopK(TopK { columns, rows, k, scores }));
            }
        }
    }
    Ok(cases)
}

fn products(op: ProductOp, formats: &str, shapes: &str, tokens: &str) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for format in list(formats, weight_format)? {
        for (depth, rows) in list(shapes, shape)? {
            let block = format.block_elements() as usize;
            ensure!(depth % block == 0, "K is {depth}, but {format} needs a multiple of {block}");
            for tokens in list(tokens, size)? {
                cases.push(Case::Product(Product { op, format, depth, rows, tokens }));
            }
        }
    }
    Ok(cases)
}

fn list<T>(field: &str, item: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    field.split(',').map(|text| item(text.trim())).collect()
}

fn named<T: Copy>(table: &[(&str, T)], name: &str) -> Result<T> {
    let entry = table.iter().find(|entry| entry.0.eq_ignore_ascii_case(name));
    entry.map(|entry| entry.1).with_context(|| {
        let names: Vec<_> = table.iter().map(|entry| entry.0).collect();
        format!("`{name}` is not one of {}", names.join(", "))
    })
}

fn name_of<T: PartialEq>(table: &[(&'static str, T)], value: T) -> &'static str {
    table.iter().find(|entry| entry.1 == value).expect("every value has a name").0
}

fn weight_format(name: &str) -> Result<Format> {
    let holds_weights =
        |format: &&Format| !matches!(format, Format::I16 | Format::I32 | Format::I64);
    let table: Vec<_> =
        Format::ALL.iter().filter(holds_weights).map(|&format| (format.name(), format)).collect();
    named(&table, name)
}

fn shape(text: &str) -> Result<(usize, usize)> {
    let (length, count) = text
        .split_once('x')
        .with_context(|| format!("`{text}` is not a shape such as 4096x512"))?;
    Ok((size(length.trim())?, size(count.trim())?))
}

fn size(text: &str) -> Result<usize> {
    match text.parse::<i32>() {
        Ok(size @ 1..) => Ok(size as usize),
        _ => bail!("`{text}` is not a size from 1 to {}", i32::MAX),
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match *self {
            Self::TopK(TopK { columns, rows, k, scores: Scores::Normal }) => {
                format!("top_k:{columns}x{rows}:{k}")
            }
            Self::TopK(TopK { columns, rows, k, scores }) => {
                format!("top_k:{columns}x{rows}:{k}:{}", name_of(&SCORES, scores))
            }
            Self::Product(Product { op, format, depth, rows, tokens }) => {
                format!("{}:{format}:{depth}x{rows}:{tokens}", name_of(&PRODUCT_OPS, op))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_standard_case_is_read_back_from_its_name() {
        let cases = crate::case::standard();
        assert_eq!(cases.len(), 71);
        for case in cases {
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
            ("top_k:8x1:9", "only 8 values"),
            ("top_k:8x1:2:odd", "`odd` is not one of"),
        ] {
            let message = parse(spec).unwrap_err().to_string();
            assert!(message.contains(fault), "{spec}: {message}");
        }
    }
}
