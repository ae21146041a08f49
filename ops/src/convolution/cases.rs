//! Convolutions and pooling, against their definitions.

use ggml_rs_core::Format::{F16, F32};
use ggml_rs_core::Tensor;

use crate::case::{Call, Case, EXACT, HALF, Memory, SINGLE, Scene, Value, positions};

/// Along x, y and z.
const STRIDE: [u64; 3] = [2, 1, 2];
const PADDING: [u64; 3] = [1, 2, 1];
const DILATION: [u64; 3] = [1, 2, 1];

pub(crate) fn all() -> Vec<Case> {
    vec![
        Case::new("sound", |scene| convolve(scene, 1, [301, 1, 1], [3, 1, 1])),
        Case::new("images", |scene| convolve(scene, 2, [21, 13, 1], [4, 3, 1])),
        Case::new("volumes", |scene| convolve(scene, 3, [9, 6, 5], [3, 2, 2])),
        Case::new("depthwise", |scene| depthwise(scene, false)),
        Case::new("depthwise, with the channels first", |scene| depthwise(scene, true)),
        Case::new("transposed sound", |scene| transposed(scene, [37, 1], [5, 1], 3)),
        Case::new("transposed images", |scene| transposed(scene, [9, 7], [3, 2], 2)),
        Case::new("transposed, with gaps", |scene| transposed(scene, [9, 1], [2, 1], 3)),
        Case::new("summed patches", col2im),
        Case::new("pooling", pool),
    ]
}

fn places(pixels: [u64; 3], size: [u64; 3], axes: usize) -> [u64; 3] {
    let along =
        |d: usize| (pixels[d] + 2 * PADDING[d] - DILATION[d] * (size[d] - 1) - 1) / STRIDE[d] + 1;
    [0, 1, 2].map(|d| if d < axes { along(d) } else { 1 })
}

/// The pixel of `image`, which is `[x, y, z, planes]`, under a tap; or zero.
fn under(m: &Memory, image: Value, axes: usize, place: [u64; 4], tap: [u64; 4], plane: u64) -> f64 {
    let pixel = |d: usize| (place[d] * STRIDE[d] + tap[d] * DILATION[d]).wrapping_sub(PADDING[d]);
    let [x, y, z] = [0, 1, 2].map(|d| if d < axes { pixel(d) } else { 0 });
    let at = [x, y, z, plane];
    if at.iter().zip(image.shape()).all(|(&at, end)| at < end) { m.get(image, at) } else { 0.0 }
}

fn windowed(op: &'static str, sources: &[Value], axes: usize) -> Call {
    let parameters = [STRIDE, PADDING, DILATION].map(|values| values[..axes].to_vec());
    Call::new(op, sources).integers(parameters.concat())
}

/// The patches, and from two axes on the convolution too.
fn convolve(scene: &mut Scene<'_>, axes: usize, pixels: [u64; 3], size: [u64; 3]) {
    let (channels, count, filter_count) = (4, 2, 11);
    let shape = |[x, y, z]: [u64; 3], inner, outer| match axes {
        1 => [x, inner, outer, 1],
        2 => [x, y, inner, outer],
        _ => [x, y, z, inner * outer],
    };
    let input = scene.random(shape(pixels, channels, count));
    let filters = scene.encoded(F16, shape(size, channels, filter_count));
    let image = input.part(0, [pixels[0], pixels[1], pixels[2], channels * count]);
    let ([x, y, z], taps) = (places(pixels, size, axes), [size[0], size[1], size[2], channels]);
    let patch = move |m: &Memory, place: [u64; 4]| -> Vec<f64> {
        positions(taps)
            .map(|tap| under(m, image, axes, place, tap, place[3] * channels + tap[3]))
            .collect()
    };
    let length = taps.iter().product();
    let (call, matrix) = match axes {
        1 => (windowed("IM2COL", &[filters, input], 2).integers([0]), [length, x, count, 1]),
        2 => (windowed("IM2COL", &[filters, input], 2).integers([1]), [length, x, y, count]),
        _ => (
            windowed("IM2COL_3D", &[filters, input], 3).integers([channels]),
            [length, x, y, z * count],
        ),
    };
    for (format, tolerance) in [(F32, EXACT), (F16, HALF)] {
        let patches = scene.compute_whole(call.clone(), format, matrix, move |m, output| {
            m.fill(output, positions([x, y, z, count]).flat_map(|place| patch(m, place)).collect());
        });
        scene.expect(patches, tolerance);
    }
    let call = match axes {
        1 => return,
        2 => windowed("CONV_2D", &[filters, input], 2),
        _ => windowed("CONV_3D", &[filters, input], 3).integers([channels, count, filter_count]),
    };
    let output =
        scene.compute_whole(call, F32, shape([x, y, z], filter_count, count), move |m, output| {
            let result = |[x, y, z, plane]: [u64; 4]| {
                let filter = m.all(filters.part(plane % filter_count * length, [length, 1, 1, 1]));
                patch(m, [x, y, z, plane / filter_count])
                    .iter()
                    .zip(filter)
                    .map(|(a, b)| a * b)
                    .sum()
            };
            m.fill(output, positions([x, y, z, filter_count * count]).map(result).collect());
        });
    let by_channel = scene.reshape(output, [x * y * z, filter_count * count, 1, 1]);
    scene.expect(by_channel, HALF);
}

fn depthwise(scene: &mut Scene<'_>, has_channels_first: bool) {
    let (channels, [x, y, _]) = (5, places([13, 9, 1], [3, 3, 1], 2));
    let (mut input, filters) =
        (scene.random([13, 9, channels, 2]), scene.encoded(F16, [3, 3, 1, channels]));
    if has_channels_first {
        let stored = scene.reshape(input, [channels, 13, 9, 2]);
        input = scene.permute(stored, [1, 2, 0, 3]);
    }
    let call = windowed("CONV_2D_DW", &[filters, input], 2);
    let layout = match has_channels_first {
        true => Tensor::packed(F32, [channels, x, y, 2], 0).permuted([1, 2, 0, 3]),
        false => Tensor::packed(F32, [x, y, channels, 2], 0),
    };
    let output = scene.compute_in(call, layout, move |m, output| {
        let result = |place: [u64; 4]| {
            let plane = Value { tensor: input.tensor.sliced(2, place[2]..place[2] + 1), ..input };
            let term = |tap: [u64; 4]| {
                m.get(filters, [tap[0], tap[1], 0, place[2]])
                    * under(m, plane, 2, place, tap, place[3])
            };
            positions([3, 3, 1, 1]).map(term).sum()
        };
        m.fill(output, positions(output.shape()).map(result).collect());
    });
    scene.expect(output, SINGLE);
}

fn transposed(scene: &mut Scene<'_>, [x, y]: [u64; 2], [kx, ky]: [u64; 2], stride: u64) {
    let (sources, channels, count) = (12, 5, y.min(2));
    let shape = |a, b, c, d| if y == 1 { [a, c, d, 1] } else { [a, b, c, d] };
    let (input, filters) =
        (scene.random(shape(x, y, sources, count)), scene.random(shape(kx, ky, channels, sources)));
    let call = match y {
        1 => Call::new("CONV_TRANSPOSE_1D", &[filters, input]).integers([stride, 0, 1]),
        _ => Call::new("CONV_TRANSPOSE_2D", &[filters, input]).integers([stride]),
    };
    let (width, height) = ((x - 1) * stride + kx, (y - 1) * stride + ky);
    let output =
        scene.compute_whole(call, F32, shape(width, height, channels, count), move |m, output| {
            let (input, filters) = (
                input.part(0, [x, y, sources, count]),
                filters.part(0, [kx, ky, channels, sources]),
            );
            let output = output.part(0, [width, height, channels, count]);
            m.fill(output, vec![0.0; output.tensor.elements() as usize]);
            for pixel in positions(input.shape()) {
                for [tx, ty, channel, _] in positions([kx, ky, channels, 1]) {
                    let at = [pixel[0] * stride + tx, pixel[1] * stride + ty, channel, pixel[3]];
                    let term = m.get(input, pixel) * m.get(filters, [tx, ty, channel, pixel[2]]);
                    m.set(output, at, m.get(output, at) + term);
                }
            }
        });
    scene.expect(output, HALF);
}

fn col2im(scene: &mut Scene<'_>) {
    let (size, channels, places, stride, padding) = (7, 3, 20, 3, 2);
    let patches = scene.random([size * channels, places, 1, 1]);
    let call = Call::new("COL2IM_1D", &[patches]).integers([stride, channels, padding]);
    let length = (places - 1) * stride + size - 2 * padding;
    let output = scene.compute(call, [length, channels, 1, 1], move |m, [x, channel, ..]| {
        let taps =
            positions([size, places, 1, 1]).filter(|at| at[1] * stride + at[0] == x + padding);
        taps.map(|[tap, place, ..]| m.get(patches, [channel * size + tap, place, 0, 0])).sum()
    });
    scene.expect(output, SINGLE);
}

fn pool(scene: &mut Scene<'_>) {
    let input = scene.uniform([11, 8, 3, 2], -2.0..-1.0);
    for (axes, is_mean) in [(1, false), (1, true), (2, false), (2, true)] {
        // Windows of three, two apart, with a border of one.
        let parameters = [3, 2, 1].map(|value| vec![value; axes]).concat();
        let call = Call::new(["POOL_1D", "POOL_2D"][axes - 1], &[input]).integers([is_mean.into()]);
        let shape = [6, if axes == 1 { 8 } else { 4 }, 3, 2];
        let output = scene.compute(call.integers(parameters), shape, move |m, at| {
            let is_near = |pixel: &[u64; 4], d: usize| {
                if d < axes { pixel[d].abs_diff(2 * at[d]) <= 1 } else { pixel[d] == at[d] }
            };
            let taps = positions(input.shape()).filter(|pixel| (0..4).all(|d| is_near(pixel, d)));
            let values: Vec<_> = taps.map(|pixel| m.get(input, pixel)).collect();
            let count = if axes == 1 { values.len() } else { 9 };
            if is_mean {
                values.iter().sum::<f64>() / count as f64
            } else {
                values.into_iter().fold(f64::MIN, f64::max)
            }
        });
        scene.expect(output, SINGLE);
    }
}
