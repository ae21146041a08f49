//! ggml's convolutions and pooling as ops.

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::Fields;

use super::{
    Convolution, Images, Patches, Pool, Pooling, SumPatches, TransposedConvolution, Window,
};
use crate::common::checks::require;
use crate::elementwise::Fill;
use crate::{NO_KERNEL, Op};

pub(super) fn read(fields: &Fields<'_>) -> Result<Box<dyn Op>, Refusal> {
    Ok(match fields.node().op() {
        "IM2COL" => Box::new(im2col(fields)?),
        "IM2COL_3D" => Box::new(im2col_3d(fields)?),
        "COL2IM_1D" => Box::new(col2im(fields)?),
        // A sum over no taps.
        "CONV_2D" | "CONV_3D" if fields.operand(0)?.elements() == 0 => {
            fields.operand(1)?;
            (0..12).try_for_each(|index| fields.count(index).map(drop))?;
            Box::new(Fill { output: fields.output()?, value: 0.0 })
        }
        "CONV_2D" => Box::new(conv_2d(fields)?),
        "CONV_3D" => Box::new(conv_3d(fields)?),
        "CONV_TRANSPOSE_1D" => Box::new(transposed(fields, 1)?),
        "CONV_TRANSPOSE_2D" => Box::new(transposed(fields, 2)?),
        "CONV_2D_DW" => {
            let filters = fields.operand(0)?;
            let (window, pooling) = (window(fields, &filters, 2)?, Pooling::Weighted(filters));
            Box::new(Pool { input: fields.operand(1)?, window, pooling, output: fields.output()? })
        }
        "POOL_1D" => Box::new(pool(fields, 1, Pooling::Mean)?),
        "POOL_2D" => Box::new(pool(fields, 2, Pooling::PaddedMean)?),
        _ => return Err(NO_KERNEL),
    })
}

/// One parameter for each of the first `axes`, and `rest` for the others.
fn along(fields: &Fields<'_>, first: usize, axes: usize, rest: u64) -> Result<[u64; 3], Refusal> {
    let mut values = [rest; 3];
    for (axis, value) in values[..axes].iter_mut().enumerate() {
        *value = fields.count(first + axis)?;
    }
    Ok(values)
}

fn size_of(filters: &Tensor, axes: usize) -> [u64; 3] {
    [0, 1, 2].map(|axis| if axis < axes { filters.shape[axis] } else { 1 })
}

/// The strides, paddings and dilations with which most of these ops' parameters start.
fn window(fields: &Fields<'_>, filters: &Tensor, axes: usize) -> Result<Window, Refusal> {
    Ok(Window {
        size: size_of(filters, axes),
        stride: along(fields, 0, axes, 1)?,
        padding: along(fields, axes, axes, 0)?,
        dilation: along(fields, 2 * axes, axes, 1)?,
    })
}

/// A tensor whose first `axes` dimensions are followed by the channels and then the images.
fn flat_images(tensor: Tensor, axes: usize) -> Images {
    let mut first = tensor.permuted([0, 1, 2, axes]);
    first.shape[axes..3].fill(1);
    Images { first, count: tensor.shape[axes + 1], stride: tensor.strides[axes + 1] }
}

/// A tensor whose last dimension runs over the channels of one image after another.
fn deep_images(tensor: Tensor, channels: u64) -> Result<Images, Refusal> {
    require(channels > 0 && tensor.shape[3].is_multiple_of(channels), "images of unequal size")?;
    let (count, stride) = (tensor.shape[3] / channels, channels * tensor.strides[3]);
    Ok(Images { first: tensor.sliced(3, 0..channels), count, stride })
}

fn as_matrix(tensor: Tensor, columns: u64) -> Result<Tensor, Refusal> {
    let fits = tensor.is_packed() && columns > 0 && tensor.elements().is_multiple_of(columns);
    require(fits, "filters or patches that are no packed matrix")?;
    Ok(tensor.reshaped([columns, tensor.elements() / columns, 1, 1]))
}

fn im2col(fields: &Fields<'_>) -> Result<Patches, Refusal> {
    let (filters, output, axes) =
        (fields.operand(0)?, fields.output()?, fields.choice(6, &[(0, 1), (1, 2)])?);
    let mut window = window(fields, &filters, 2)?;
    let mut places = [output.shape[1], output.shape[2], 1];
    if axes == 1 {
        (window.size[1], window.padding[1], places[1]) = (1, 0, 1);
    }
    let images = flat_images(fields.operand(1)?, axes);
    Ok(Patches {
        images,
        window,
        places,
        first_place: 0,
        output: as_matrix(output, output.shape[0])?,
    })
}

fn im2col_3d(fields: &Fields<'_>) -> Result<Patches, Refusal> {
    let (window, output) = (window(fields, &fields.operand(0)?, 3)?, fields.output()?);
    let images = deep_images(fields.operand(1)?, fields.count(9)?)?;
    let places = [output.shape[1], output.shape[2], output.shape[3] / images.count.max(1)];
    Ok(Patches {
        images,
        window,
        places,
        first_place: 0,
        output: as_matrix(output, output.shape[0])?,
    })
}

fn col2im(fields: &Fields<'_>) -> Result<SumPatches, Refusal> {
    let (patches, channels) = (fields.operand(0)?, fields.count(1)?);
    let window = Window {
        size: [patches.shape[0] / channels.max(1), 1, 1],
        stride: along(fields, 0, 1, 1)?,
        padding: along(fields, 2, 1, 0)?,
        dilation: [1; 3],
    };
    let output = fields.output()?.permuted([0, 2, 1, 3]);
    Ok(SumPatches { patches, window, places: [patches.shape[1], 1], output })
}

fn convolution(
    fields: &Fields<'_>,
    axes: usize,
    images: Images,
    output: Images,
) -> Result<Convolution, Refusal> {
    let filters = fields.operand(0)?;
    let window = window(fields, &filters, axes)?;
    let filters = as_matrix(filters, window.taps() * images.first.shape[3])?;
    Ok(Convolution { images, window, filters, output })
}

fn conv_2d(fields: &Fields<'_>) -> Result<Convolution, Refusal> {
    convolution(fields, 2, flat_images(fields.operand(1)?, 2), flat_images(fields.output()?, 2))
}

fn conv_3d(fields: &Fields<'_>) -> Result<Convolution, Refusal> {
    // The count of images follows from the shapes.
    let [channels, _, filters] = along(fields, 9, 3, 0)?;
    let images = deep_images(fields.operand(1)?, channels)?;
    convolution(fields, 3, images, deep_images(fields.output()?, filters)?)
}

fn transposed(fields: &Fields<'_>, axes: usize) -> Result<TransposedConvolution, Refusal> {
    let (filters, stride) = (fields.operand(0)?, fields.count(0)?);
    if axes == 1 {
        // The dilation. ggml allows no other, and no padding.
        fields.choice(2, &[(1, ())])?;
    }
    let window = Window {
        size: size_of(&filters, axes),
        stride: [stride; 3],
        padding: [0; 3],
        dilation: [1; 3],
    };
    let order = if axes == 1 { [0, 3, 1, 2] } else { [0, 1, 2, 3] };
    Ok(TransposedConvolution {
        input: fields.operand(1)?.permuted(order),
        window,
        filters: as_matrix(filters, window.taps() * filters.shape[axes])?,
        output: fields.output()?.permuted(order),
    })
}

fn pool(fields: &Fields<'_>, axes: usize, mean: Pooling) -> Result<Pool, Refusal> {
    let window = Window {
        size: along(fields, 1, axes, 1)?,
        stride: along(fields, 1 + axes, axes, 1)?,
        padding: along(fields, 1 + 2 * axes, axes, 0)?,
        dilation: [1; 3],
    };
    let pooling = fields.choice(0, &[(0, Pooling::Max), (1, mean)])?;
    Ok(Pool { input: fields.operand(0)?, window, pooling, output: fields.output()? })
}
