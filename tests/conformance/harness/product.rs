//! A product of random data, compared in full with the f64 reference.

use anyhow::{Context, Result};
use ggml_rs_client::reference::{Accuracy, Expected};
use ggml_rs_client::{Backend, Format, Graph, Precision, Tensor, random};

use super::Scene;

/// What is added to a product's result.
#[derive(Clone, Copy, Debug)]
pub enum Addend {
    /// One row, for every token and plane.
    Bias,
    /// A tensor of the result's shape.
    Residual,
}

#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub format: Format,
    pub depth: usize,
    pub rows: usize,
    pub tokens: usize,
    /// The weights' third and fourth dimensions.
    pub planes: [usize; 2],
    /// How many planes of activations each of those serves.
    pub repeats: [usize; 2],
    /// Whether weights and activations are views, with a block of poison before each row.
    pub strided: bool,
    /// The format of gate weights, for a SWIGLU of two products.
    pub gate: Option<Format>,
    pub addend: Option<Addend>,
    pub precision: Option<Precision>,
}

impl Product {
    /// A plain product, whose depth is rounded up to whole blocks.
    pub fn new(format: Format, depth: usize, rows: usize, tokens: usize) -> Self {
        Self {
            format,
            depth: depth.next_multiple_of(format.block_elements() as usize),
            rows,
            tokens,
            planes: [1, 1],
            repeats: [1, 1],
            strided: false,
            gate: None,
            addend: None,
            precision: None,
        }
    }

    /// Builds it, and runs and checks it once.
    pub fn check(self, backend: &Backend) -> Result<()> {
        Scene::with(backend, |scene| self.build(scene)?.check(scene, 0))
    }

    pub fn build<'c>(self, scene: &Scene<'c>) -> Result<Built<'c>> {
        self.build_nodes(scene).with_context(|| format!("{self:?}"))
    }

    fn build_nodes<'c>(self, scene: &Scene<'c>) -> Result<Built<'c>> {
        let [a, b] = self.planes;
        let [c, d] = self.input_planes();
        let weights = |format| {
            Operand::new(scene, format, [self.depth, self.rows, a, b], Role::Weights, self.strided)
        };
        let input = Operand::new(
            scene,
            Format::F32,
            [self.depth, self.tokens, c, d],
            Role::Activations,
            self.strided,
        )?;
        let multiply = |weights: &Operand<'c>| {
            let product = scene.place(weights.tensor.mul_mat(input.tensor))?;
            self.precision.map_or(Ok(product), |precision| product.with_precision(precision))
        };

        let up = weights(self.format)?;
        let mut output = multiply(&up)?;
        let gate = self.gate.map(weights).transpose()?;
        if let Some(gate) = &gate {
            output = scene.place(multiply(gate)?.swiglu(output))?;
        }
        let addend = self.addend.map(|addend| match addend {
            Addend::Bias => {
                Operand::new(scene, Format::F32, [self.rows, 1, 1, 1], Role::Weights, false)
            }
            Addend::Residual => Operand::new(
                scene,
                Format::F32,
                [self.rows, self.tokens, c, d],
                Role::Activations,
                false,
            ),
        });
        let addend = addend.transpose()?;
        if let Some(addend) = &addend {
            output = scene.place(output.plus(addend.tensor))?;
        }
        Ok(Built { case: self, graph: scene.graph(output)?, up, gate, input, addend, output })
    }

    fn input_planes(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.planes[axis] * self.repeats[axis])
    }

    /// The plane of weights that serves a plane of activations.
    fn weight_plane(&self, input_plane: usize) -> usize {
        let width = self.input_planes()[0];
        input_plane % width / self.repeats[0]
            + input_plane / width / self.repeats[1] * self.planes[0]
    }

    /// The RMS error allowed, by how far the activations may be narrowed.
    fn tolerance(&self) -> f64 {
        match self.precision {
            Some(Precision::F32) => 1e-5,
            Some(Precision::BF16) => 0.005,
            // BF16 weights take BF16 activations, here as on ggml's CPU, and that rounding alone
            // costs 0.17%.
            _ if self.format == Format::BF16 => 0.005,
            None if self.format.is_quantized() => Accuracy::EIGHT_BIT,
            Some(Precision::F16) | None => 0.002,
        }
    }
}

/// A [`Product`] on the device.
pub struct Built<'c> {
    case: Product,
    graph: Graph<'c>,
    up: Operand<'c>,
    gate: Option<Operand<'c>>,
    input: Operand<'c>,
    addend: Option<Operand<'c>>,
    output: Tensor<'c>,
}

impl Built<'_> {
    /// Draws every operand from `seed`, computes the graph and checks each result.
    pub fn check(&self, scene: &Scene, seed: u64) -> Result<()> {
        self.compute_and_compare(scene, seed)
            .with_context(|| format!("seed {seed}, {:?}", self.case))
    }

    fn compute_and_compare(&self, scene: &Scene, seed: u64) -> Result<()> {
        let Product { depth, rows, tokens, .. } = self.case;
        let draw = |operand: &Operand, index| operand.draw(scene, 4 * seed + index);
        let (up, input) = (draw(&self.up, 0), draw(&self.input, 1));
        let gate = self.gate.as_ref().map(|gate| draw(gate, 2));
        let addend = self.addend.as_ref().map(|addend| draw(addend, 3));
        self.output.poison();
        scene.compute(&self.graph)?;

        let mut accuracy = Accuracy::default();
        for (at, actual) in self.output.get::<f32>().into_iter().enumerate() {
            let (line, row) = (at / rows, at % rows);
            let start = (self.case.weight_plane(line / tokens) * rows + row) * depth;
            let dot = |weights: &[f32]| {
                Expected::dot(&weights[start..][..depth], &input[line * depth..][..depth])
            };
            let product = gate.as_ref().map_or_else(|| dot(&up), |gate| dot(gate).swiglu(dot(&up)));
            accuracy.add(
                actual,
                addend.as_ref().map_or(product, |addend| product.plus(addend[at % addend.len()])),
            );
        }
        accuracy.within(self.case.tolerance()).map(drop)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Weights,
    Activations,
}

struct Operand<'c> {
    tensor: Tensor<'c>,
    storage: Tensor<'c>,
    format: Format,
    shape: [usize; 4],
    role: Role,
    /// Bytes of poison before each row.
    gap: usize,
}

impl<'c> Operand<'c> {
    fn new(
        scene: &Scene<'c>,
        format: Format,
        shape: [usize; 4],
        role: Role,
        strided: bool,
    ) -> Result<Self> {
        let gap_elements = if strided { format.block_elements() as usize } else { 0 };
        let bytes = |elements: usize| format.row_bytes(elements as u64) as usize;
        let stored = [shape[0] + gap_elements, shape[1], shape[2], shape[3]];
        let storage = match role {
            Role::Weights => scene.weights(format, &stored)?,
            Role::Activations => scene.input(&stored)?,
        };
        let gap = bytes(gap_elements);
        let tensor = if strided {
            storage.view(&shape, bytes(stored[0]), gap).attach_view()?
        } else {
            storage
        };
        Ok(Self { tensor, storage, format, shape, role, gap })
    }

    /// Uploads random contents and returns their values.
    fn draw(&self, scene: &Scene, seed: u64) -> Vec<f32> {
        let count = self.shape.iter().product();
        let bytes = match self.role {
            Role::Weights => random::weights(scene.host(), self.format, count, seed),
            Role::Activations => bytemuck::cast_slice(&self.activations(count, seed)).to_vec(),
        };
        let gap = vec![0xFF; self.gap];
        let rows = bytes.chunks(self.format.row_bytes(self.shape[0] as u64) as usize);
        self.storage.set(&rows.flat_map(|row| [&gap[..], row]).collect::<Vec<_>>().concat());
        scene.host().to_float(self.format, &bytes)
    }

    /// Neighbouring tokens differ in size, so that a scale taken from the wrong one shows.
    fn activations(&self, count: usize, seed: u64) -> Vec<f32> {
        let mut values = random::values(count, seed, random::normal);
        for (token, size) in
            values.chunks_mut(self.shape[0]).zip([1.0, 5.0, 0.2].into_iter().cycle())
        {
            token.iter_mut().for_each(|value| *value *= size);
        }
        values
    }
}
