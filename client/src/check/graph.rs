//! Turns a case's nodes into ggml's tensors.

use std::ffi::c_char;

use ggml_rs_ffi::raw;
use ggml_rs_ops::case::{Call, Node, Scene};

use crate::host::text;
use crate::{Context, Tensor};

/// One for each node, with no memory yet; or the name of an op that the host lacks.
pub fn tensors<'c>(context: &'c Context, scene: &Scene) -> Result<Vec<Tensor<'c>>, &'static str> {
    let mut tensors: Vec<Tensor> = Vec::new();
    for Node { value, call, .. } in &scene.nodes {
        let tensor = context.tensor(value.tensor.format, &value.shape().map(|size| size as usize));
        // SAFETY: the context has just made the tensor, and nothing else refers to it yet.
        let node = unsafe { &mut *tensor.raw.cast::<raw::Tensor>() };
        node.op_params[..call.parameters.len()].copy_from_slice(&call.parameters);
        set_op(context, call, node)?;
        node.nb = value.tensor.strides.map(|stride| stride as usize);
        for (slot, source) in node.src.iter_mut().zip(&call.sources) {
            *slot = source.map_or(std::ptr::null_mut(), |source| tensors[source.node].raw.cast());
        }
        if value.owner != value.node {
            node.view_src = tensors[value.owner].raw.cast();
            node.view_offs = value.tensor.address as usize;
        }
        tensors.push(tensor);
    }
    Ok(tensors)
}

fn set_op(context: &Context, call: &Call, node: &mut raw::Tensor) -> Result<(), &'static str> {
    let api = context.api;
    node.op = number(api.ggml_op_name, call.op, "GLU")?;
    if let Some(variant) = call.variant {
        let number = match call.op {
            "GLU" => number(api.ggml_glu_op_name, variant, "GEGLU_QUICK")?,
            _ => number(api.ggml_unary_op_name, variant, "TRUNC")?,
        };
        node.op_params[0] = number.cast_signed();
    }
    Ok(())
}

/// Where `wanted` is in one of ggml's tables of names. ggml does not say how long they are, so the
/// search ends at `last`, which every served host has.
fn number(
    name: unsafe extern "C" fn(u32) -> *const c_char,
    wanted: &'static str,
    last: &str,
) -> Result<u32, &'static str> {
    // SAFETY: no number beyond that of `last` is asked for, and the names are constants.
    let mut names = (0..).map(|number| (number, unsafe { text(name(number)) }));
    let found = names.find(|(_, name)| name == wanted || name == last);
    found.filter(|(_, name)| name == wanted).map(|(number, _)| number).ok_or(wanted)
}
