//! The functions of one number that ggml's nodes name.

use ggml_rs_dispatch::Function;
use ggml_rs_ffi::Fields;

/// What a node applies to each element of its only operand, if that is all that it does.
pub fn read_function(fields: &Fields<'_>) -> Option<Function> {
    let parameter = |index| fields.float(index);
    Some(match fields.node().op() {
        "SCALE" => Function::Linear { factor: parameter(0), bias: parameter(1) },
        "CLAMP" => Function::Clamp { least: parameter(0), greatest: parameter(1) },
        "LEAKY_RELU" => Function::LeakyRelu { slope: parameter(0) },
        "SQR" => Function::Square,
        "SQRT" => Function::Sqrt,
        "LOG" => Function::Log,
        "SIN" => Function::Sin,
        "COS" => Function::Cos,
        "UNARY" => return variant(fields),
        _ => return None,
    })
}

fn variant(fields: &Fields<'_>) -> Option<Function> {
    Some(match fields.variant() {
        "ABS" => Function::Abs,
        "SGN" => Function::Sign,
        "NEG" => Function::Linear { factor: -1.0, bias: -0.0 },
        "STEP" => Function::Step,
        "TANH" => Function::Tanh,
        "ELU" => Function::Elu,
        "RELU" => Function::Relu,
        "SIGMOID" => Function::Sigmoid,
        "GELU" => Function::Gelu,
        "GELU_QUICK" => Function::GeluQuick,
        "GELU_ERF" => Function::GeluErf,
        "SILU" => Function::Silu,
        "HARDSWISH" => Function::HardSwish,
        "HARDSIGMOID" => Function::HardSigmoid,
        "EXP" => Function::Exp,
        "EXPM1" => Function::ExpMinusOne,
        "SOFTPLUS" => Function::Softplus,
        "FLOOR" => Function::Floor,
        "CEIL" => Function::Ceil,
        "ROUND" => Function::Round,
        "TRUNC" => Function::Trunc,
        "XIELU" => {
            let [alpha_n, alpha_p, beta, epsilon] = [1, 2, 3, 4].map(|i| fields.float(i));
            Function::Xielu { alpha_n, alpha_p, beta, epsilon }
        }
        _ => return None,
    })
}
