use ggml_rs_core::Format;
use ggml_rs_ffi::raw;
use ggml_rs_ops::common::{Activation, Precision};
use ggml_rs_ops::elementwise::{Function, Glu, Unary};
use ggml_rs_ops::matmul::{Matmul, tokens_of};
use ggml_rs_ops::{Op, read};

use super::builder::{Builder, Tensor, WIDTH};

fn op<T: Op + Clone>(tensor: Tensor) -> T {
    read(tensor.node()).unwrap().downcast().cloned().unwrap()
}

#[test]
fn a_glu_of_one_operand_is_split_into_halves() {
    let b = Builder::new();
    let both = b.tensor(Format::F32, [10, 3, 1]);
    for (swapped, offsets) in [(false, [0, 20]), (true, [20, 0])] {
        let glu: Glu = op(b.swiglu_halves(both, swapped));
        for (half, offset) in [glu.gate, glu.up].into_iter().zip(offsets) {
            assert_eq!(half.address, both.node().address() + offset);
            assert_eq!((half.shape, half.strides[1]), ([5, 3, 1, 1], 40));
        }
    }
}

#[test]
fn glu_variants_keep_their_parameters() {
    let b = Builder::new();
    let (gate, up) = (b.tokens(1), b.tokens(1));
    let glu: Glu = op(b.swiglu_oai(gate, up, 1.5, 7.0));
    assert_eq!(glu.activation, Activation::SwiGluOai { alpha: 1.5, limit: 7.0 });
    let reglu: Unary = op(b.reglu(gate, up));
    assert_eq!((reglu.function, reglu.factor), (Function::Relu, up.node().describe().ok()));
}

#[test]
fn precision_hints_are_kept_or_refused() {
    let b = Builder::new();
    let precision = |hint| {
        let node = b.project(b.tokens(1)).edit(|tensor| tensor.op_params[3] = hint).node();
        Matmul::of(node).map(|op| op.precision)
    };
    assert_eq!(precision(0), Some(Precision::Any));
    assert_eq!(precision(raw::PREC_Q8), Some(Precision::Any));
    assert_eq!(precision(raw::PREC_F16), Some(Precision::F16));
    assert_eq!(precision(raw::PREC_BF16), Some(Precision::BF16));
    assert_eq!(precision(raw::PREC_F32), Some(Precision::F32));
    assert_eq!(precision(5), None);
}

#[test]
fn only_the_hint_of_f32_asks_for_more_than_scaled_sums() {
    let b = Builder::new();
    let sums_in_f32 = |hint| {
        let node = b.project(b.tokens(1)).edit(|tensor| tensor.op_params[0] = hint).node();
        Matmul::of(node).unwrap().sums_in_f32
    };
    let hints = [0, raw::PREC_F16, raw::PREC_BF16, raw::PREC_F32];
    assert_eq!(hints.map(sums_in_f32), [false, false, false, true]);
}

#[test]
fn only_untrained_tensors_of_a_weights_buffer_are_constant() {
    let b = Builder::new();
    let constant =
        |weights| Matmul::of(b.mul_mat(weights, b.tokens(1)).node()).unwrap().constant_weights;
    assert!(constant(b.weights(Format::F16)));
    assert!(constant(b.view(b.weights(Format::F16))));
    assert!(!constant(b.tensor(Format::F16, [WIDTH, 8, 1])));
    assert!(!constant(b.weights(Format::F32).edit(|tensor| tensor.flags |= raw::FLAG_PARAM)));
}

#[test]
fn tokens_are_counted_without_the_operands() {
    let b = Builder::new();
    let (input, routes) = b.routed_tokens(40);
    let nodes = [b.project(b.tokens(7)), b.experts(Format::Q4_K, input, routes), b.norm(input)];
    let bare = nodes.map(|node| node.edit(|tensor| tensor.src.fill(std::ptr::null_mut())).node());
    assert_eq!(bare.map(tokens_of), [Some(7), Some(40), None]);
}

#[test]
fn a_node_with_anything_that_is_not_read_is_refused() {
    let b = Builder::new();
    let (x, positions) = (b.tokens(1), b.tensor(Format::I32, [1, 1, 1]));
    let nodes: [&dyn Fn() -> Tensor; 9] = [
        &|| b.add(x, x),
        &|| b.norm(x),
        &|| b.project(x),
        &|| b.swiglu(x, x),
        &|| b.soft_max(x),
        &|| b.cont(x),
        &|| b.top_k(x, 4),
        &|| b.clamp(x, 0.0, 1.0),
        &|| b.rope(x, positions),
    ];
    let additions: [&dyn Fn(&mut raw::Tensor); 3] = [
        &|tensor| tensor.src[7] = tensor.src[0],
        // ROPE reads all but its first.
        &|tensor| tensor.op_params[if tensor.op_params[1] == WIDTH as i32 { 0 } else { 9 }] = 1,
        &|tensor| tensor.flags |= 1 << 9,
    ];
    for node in nodes {
        assert!(read(node().node()).is_ok());
        for addition in additions {
            let node = node().edit(addition).node();
            assert!(read(node).is_err(), "{}", node.op_name());
        }
    }
}
