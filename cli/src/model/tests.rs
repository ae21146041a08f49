use std::fs;
use std::io::{Cursor, Write};

use ggml_rs_core::Format::{self, F32, Q4_0, Q8_0};
use ggml_rs_tuning::case::matmul_name;

use super::*;

type Tensor = (&'static str, Format, &'static [u64]);

/// A GGUF file with a vocabulary, and zeros for weights.
fn file(numbers: &[(&str, u16)], tensors: &[Tensor]) -> Vec<u8> {
    file_with(numbers, &[], tensors)
}

/// The same with an `expert_used_count` for each layer, if `used` has any.
fn file_with(numbers: &[(&str, u16)], used: &[u32], tensors: &[Tensor]) -> Vec<u8> {
    let long = |number: usize| (number as u64).to_le_bytes().to_vec();
    let word = |number: u32| number.to_le_bytes().to_vec();
    let text = |text: &str| [long(text.len()), text.into()].concat();
    let mut parts = vec![b"GGUF".into(), word(3), long(tensors.len()), long(numbers.len() + 3)];
    parts.extend([text("tokens"), word(9), word(8), long(2), text("a"), text("")]);
    parts.extend([text("scores"), word(9), word(6), long(2), word(0), word(0)]);
    parts.extend([text(if used.is_empty() { "unused" } else { USED.0 }), word(9), word(5)]);
    parts.extend([long(used.len())].into_iter().chain(used.iter().copied().map(word)));
    for (name, number) in numbers {
        parts.extend([text(name), word(2), number.to_le_bytes().into()]);
    }
    let mut end = 0usize;
    for &(name, format, shape) in tensors {
        let offset = end.next_multiple_of(32);
        parts.extend([text(&format!("{name}.weight")), word(shape.len() as u32)]);
        parts.extend(shape.iter().map(|&size| long(size as usize)));
        parts.extend([word(format as u32), long(offset)]);
        end = offset + format.row_bytes(shape.iter().product()) as usize;
    }
    let mut bytes = parts.concat();
    bytes.resize(bytes.len().next_multiple_of(32) + end, 0);
    bytes
}

const USED: (&str, u16) = ("moe.expert_used_count", 2);
const TENSORS: [Tensor; 13] = [
    ("token_embd", Q8_0, &[32, 9]),
    ("blk.0.attn_norm", F32, &[32]),
    ("blk.0.ssm_conv1d", F32, &[4, 32]),
    ("blk.0.attn_k_b", Q8_0, &[32, 2, 2]),
    ("blk.0.ffn_gate", Q4_0, &[32, 4]),
    ("blk.0.ffn_up", Q4_0, &[32, 4]),
    ("blk.1.ffn_gate", Q4_0, &[32, 5]),
    ("blk.1.ffn_up", Q8_0, &[32, 5]),
    ("blk.2.ffn_gate_table", Format::I32, &[2, 9]),
    ("blk.2.ffn_gate_inp", F32, &[32, 3]),
    ("blk.2.ffn_gate_exps", Q4_0, &[32, 2, 3]),
    ("blk.2.ffn_up_exps", Q4_0, &[32, 2, 3]),
    ("blk.2.ffn_down_exps", Q8_0, &[64, 2, 3]),
];

/// The matmuls of the last of `files`.
fn matmuls(files: &[(&str, Vec<u8>)]) -> Result<Vec<String>, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let layers = layers_or_common(Some(&folder.path().join(files[files.len() - 1].0)));
    let name = |l: &Layer| matmul_name(&l.key, if l.is_output { "few" } else { "any" });
    Ok(layers.map_err(|error| format!("{error:#}"))?.iter().map(name).collect())
}

#[test]
fn a_models_matmuls_are_those_that_the_plugin_will_see() {
    assert_eq!(
        matmuls(&[("m.gguf", file(&[USED], &TENSORS))]).unwrap(),
        [
            "mul_mat:f32:32x3:any",
            "mul_mat:q4_0:32x5:any",
            "mul_mat:q8_0:32x5:any",
            "mul_mat:q8_0:32x9:few",
            "mul_mat_id:q8_0:64x2:any:2/3",
            "swiglu:q4_0:32x4:any",
            "swiglu_id:q4_0:32x2:any:2/3",
        ]
    );
    let untied = file(&[], &[TENSORS[0], ("output", Q4_0, &[32, 9])]);
    assert_eq!(matmuls(&[("m.gguf", untied)]).unwrap(), ["mul_mat:q4_0:32x9:few"]);
}

#[test]
fn each_layer_and_attention_have_their_own_count_of_experts() {
    let tensors: [Tensor; 3] = [
        ("blk.1.ffn_down_exps", Q8_0, &[32, 2, 4]),
        ("blk.2.ffn_down_exps", Q8_0, &[32, 2, 4]),
        ("blk.2.attn_v_exps", Q8_0, &[32, 6, 4]),
    ];
    let bytes = file_with(&[("moe.attention.value_expert_used_count", 1)], &[0, 2, 3], &tensors);
    assert_eq!(
        matmuls(&[("m.gguf", bytes)]).unwrap(),
        ["32x6:any:1/4", "32x2:any:2/4", "32x2:any:3/4"].map(|it| format!("mul_mat_id:q8_0:{it}"))
    );
}

/// A hole takes no room on the disk, and reads as empty strings.
#[test]
fn a_header_of_billions_is_refused_at_once() {
    let good = file(&[], &[]);
    for (at, fault) in
        [(8, "tensors and keys, and the limit is"), (46, "strings, and the limit is")]
    {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[&good[..at], &4_000_000_000u64.to_le_bytes()].concat()).unwrap();
        file.set_len(100 << 30).unwrap();
        let message = format!("{:#}", gguf::read(file).err().unwrap());
        assert!(message.contains(fault), "{message}");
    }
}

#[test]
fn any_part_of_a_split_model_leads_to_all_of_it() {
    // The cut falls between a gate and its up weights.
    let first = file(&[("split.no", 0), ("split.count", 2), USED], &TENSORS[..5]);
    let second = file(&[("split.no", 1), ("split.count", 2)], &TENSORS[5..]);
    let (one, two) = ("m-00001-of-00002.gguf", "m-00002-of-00002.gguf");
    let whole = matmuls(&[("m.gguf", file(&[USED], &TENSORS))]);
    assert_eq!(matmuls(&[(one, first.clone()), (two, second.clone())]), whole);
    assert_eq!(matmuls(&[(two, second), (one, first.clone())]), whole);

    let fault = |files: &[_]| matmuls(files).unwrap_err();
    assert!(fault(&[(one, first.clone())]).contains(&format!("{two}: No such file")));
    assert!(fault(&[(two, first.clone()), (one, first.clone())]).contains("is not part 2"));
    assert!(fault(&[("m.gguf", first)]).contains("is one of 2 parts"));
}

#[test]
fn a_wrong_kind_of_file_is_named() {
    let good = file(&[USED], &TENSORS);
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    for (bytes, fault) in [
        (vec![], "it is not a GGUF file"),
        (b"version https://git-lfs".into(), "it is not a GGUF file"),
        (with(4, &[1]), "it has GGUF version 1"),
        (with(4, &[0, 0, 0, 3]), "it is big-endian"),
        (with(8, &[0xff; 8]), "near byte 16: the file is too short for 18446744073709551615"),
        (with(24, &[0; 64]), "a name has 0 bytes"),
        (good[..good.len() - 1].into(), "cut short: the data of \"blk.2.ffn_down_exps.weight\""),
        (file(&[], &TENSORS), "no valid expert_used_count"),
        (file(&[], &TENSORS[1..3]), "has no weights that ggml-rs multiplies"),
        (file(&[("general.alignment", 0)], &[]), "not a power of two"),
    ] {
        let message = matmuls(&[("m.gguf", bytes)]).unwrap_err();
        assert!(message.contains("m.gguf") && message.contains(fault), "{fault}: {message}");
    }
}

#[test]
fn every_cut_is_an_error_and_no_changed_byte_a_panic() {
    let good = file(&[USED], &TENSORS[10..]);
    for at in 0..good.len() {
        assert!(gguf::read(Cursor::new(&good[..at])).is_err(), "{at}");
        for byte in [0, 0x7f, 0xff] {
            let mut bytes = good.clone();
            bytes[at] = byte;
            let _ = gguf::read(Cursor::new(bytes));
        }
    }
}
