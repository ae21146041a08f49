//! MUL_MAT_ID inputs that have broken other GPU backends, each named for the cause.

use anyhow::{Context, Result, ensure};
use ggml_rs_client::{Backend, Format, Tensor, random};

use crate::harness::constant::{self, expect_all};
use crate::harness::routes::{Experts, Routes, Routing};
use crate::harness::{Scene, Suite};

/// Weights in which expert e is all e + 1.
#[derive(Clone, Copy, Debug)]
struct Layer {
    format: Format,
    depth: usize,
    rows: usize,
    experts: Experts,
}

fn layer(format: Format, [depth, rows, count]: [usize; 3], used: usize, routing: Routing) -> Layer {
    Layer { format, depth, rows, experts: Experts::new(count, used, routing) }
}

pub fn register(suite: &mut Suite) {
    use Format::{F16, Q4_0, Q8_0};
    use Routing::{Even, Repeating, Skewed, Skipping};

    let many_slots = layer(Q4_0, [256, 32, 128], 8, Even);
    suite.on_device("slots_pass_a_grids_second_axis", move |b| many_slots.check(b, [8192])).large();

    let tail = layer(Q4_0, [512, 128, 8], 2, Even);
    suite
        .on_device("last_expert_has_a_partial_tile", move |b| tail.check(b, [9, 17, 65, 130]))
        .on_every_card();
    suite.on_device("every_partial_tile", move |b| tail.check(b, 9..=130)).large();

    let skewed = layer(Q4_0, [1536, 512, 40], 8, Skewed);
    let narrow = Layer { rows: 16, ..skewed };
    suite
        .on_device("split_sums_reach_the_right_token", move |b| narrow.check(b, [17, 40]))
        .on_every_card();
    suite.on_device("split_sums_at_every_count", move |b| skewed.check(b, 17..=512)).large();
    suite.on_device("runs_give_the_same_bits", move |b| narrow.rerun(b, 20, 4)).on_every_card();
    suite.on_device("many_runs_give_the_same_bits", move |b| skewed.rerun(b, 512, 1000)).large();

    let wide_blocks = layer(Q8_0, [256, 64, 16], 8, Even);
    suite
        .on_device("launch_limits_are_the_compiled_ones", move |b| wide_blocks.check(b, 5..=8))
        .on_every_card();

    for (name, routing) in [("id_of_minus_one_gives_zeros", Skipping), ("ids_repeat", Repeating)] {
        let check = move |backend: &_| {
            // With one slot, a single token has no expert at all.
            [(Q4_0, 1), (Q4_0, 4), (F16, 4)].into_iter().try_for_each(|(format, used)| {
                layer(format, [256, 40, 6], used, routing).check(backend, [1, 2, 9, 70])
            })
        };
        suite.on_device(name, check).on_every_card();
    }
}

impl Layer {
    /// The matmul, its input and its ids.
    fn build<'c>(
        &self,
        scene: &Scene<'c>,
        tokens: usize,
    ) -> Result<(Tensor<'c>, Tensor<'c>, Vec<i32>)> {
        let Self { format, depth, rows, experts } = *self;
        let weights = scene.weights(format, &[depth, rows, experts.count])?;
        weights.set(&constant::counting(scene.host(), format, experts.count, depth * rows)?);
        let input = scene.input(&[depth, 1, tokens])?;
        let routes = Routes::new(scene, experts, tokens)?;
        Ok((weights.mul_mat_id(input, routes.ids), input, routes.draw(tokens as u64)))
    }

    /// Checks each result at each count of tokens.
    fn check(&self, backend: &Backend, counts: impl IntoIterator<Item = usize>) -> Result<()> {
        counts.into_iter().try_for_each(|tokens| {
            Scene::with(backend, |scene| self.check_once(scene, tokens))
                .with_context(|| format!("{tokens} tokens, {self:?}"))
        })
    }

    fn check_once(&self, scene: &Scene, tokens: usize) -> Result<()> {
        // The period keeps neighbours further apart than the tolerance.
        let value = |token: usize| (1 + token % 101) as f32;
        let (matmul, input, ids) = self.build(scene, tokens)?;
        input.set(&(0..tokens).map(|t| vec![value(t); self.depth]).collect::<Vec<_>>().concat());
        let actual = scene.evaluate(matmul)?;
        actual.chunks(self.rows).zip(ids).enumerate().try_for_each(|(line, (actual, id))| {
            let token = line / self.experts.used;
            expect_all(actual, self.depth as f32 * (id + 1) as f32 * value(token))
                .with_context(|| format!("token {token}, expert {id}"))
        })
    }

    /// The activations are random, so that sums in another order would round differently.
    fn rerun(&self, backend: &Backend, tokens: usize, runs: usize) -> Result<()> {
        Scene::with(backend, |scene| {
            let (matmul, input, _) = self.build(scene, tokens)?;
            input.set(&random::values(self.depth * tokens, 0, random::normal));
            let graph = scene.graph(scene.place(matmul)?)?;
            scene.compute(&graph)?;
            ensure!(matmul.get::<f32>().iter().all(|x| x.is_finite()), "a result is not finite");
            let first = matmul.get::<u8>();
            (1..runs).try_for_each(|run| {
                matmul.poison();
                scene.compute(&graph)?;
                ensure!(matmul.get::<u8>() == first, "run {run} differs from the first");
                Ok(())
            })
        })
    }
}
