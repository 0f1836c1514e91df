//! The dense step against autograd, on random odd shapes and in every instruction set at hand.

use super::autograd::AutogradStep;
use super::dense::DenseStep;
use super::*;
use crate::data::{Dataset, Scale, Statistics, Values};
use crate::kernels::Bf16;
use crate::nn::objective::NoiseDraw;
use crate::nn::objective::Objective;
use crate::nn::{Activation, Layer, Layout, NetworkSpec, Preprocess, Scaling};
use crate::nn::{Plan, Weights};
use crate::util::rng::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use pulp::Arch;

fn activation() -> impl Strategy<Value = Activation> {
    use Activation::*;
    prop::sample::select(vec![Linear, Sigmoid, Tanh, Relu, LeakyRelu, Elu, Silu, Gelu, Sinusoid])
}

fn random_rows(
    rng: &mut Rng,
    count: usize,
    width: usize,
    gaps: bool,
    sparse: bool,
) -> Dataset<'static> {
    let cell = |_| match rng.symmetric(2.0) {
        1.9.. if gaps => f32::NAN,
        -1.9..1.9 if sparse => 0.0,
        value => value,
    };
    Dataset::new(Values::F32((0..count * width).map(cell).collect()), &[count, width]).unwrap()
}

/// The losses of three updates and of an evaluation, and the weights after them.
fn exercise(step: &mut dyn Step, rows: &[usize], settings: &TrainSpec) -> (Vec<f64>, Weights) {
    let batches = [rows, &rows[rows.len() / 2..], rows].into_iter().enumerate();
    let mut losses: Vec<_> = batches
        .map(|(at, batch)| step.train(batch, &Update::new(settings, at, 3, 0)).unwrap().unwrap())
        .collect();
    losses.push(step.evaluate(rows, NoiseDraw::Fixed).unwrap());
    losses.push(step.evaluate(rows, NoiseDraw::Clean).unwrap());
    (losses, step.weights())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 250, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_dense_step_follows_autograd(
        inputs in 1..90_usize,
        hidden in prop::collection::vec(1..90_usize, 0..3),
        count in 1..300_usize,
        (between, last) in (activation(), prop_oneof![Just(Activation::Linear), activation()]),
        [classify, clamp, gaps] in prop::array::uniform3(prop::bool::weighted(0.3)),
        (sparse, centre) in any::<(bool, bool)>(),
        seed in any::<u64>(),
    ) {
        let mut rng = Rng::new(seed);
        let inputs = if sparse { 128 + inputs } else { inputs };
        let data = random_rows(&mut rng, count, inputs, gaps, sparse);
        let rows = data.rows.all();
        let statistics = Statistics::of(&data.rows, &rows);
        let scaling = Scaling::fit(if centre { Scale::Center } else { Scale::None }, &statistics, &data.schema);
        let mut preprocess = Preprocess::new(data.schema.clone(), scaling).with_mean_fill(&statistics);
        preprocess.fill.take_if(|_| !gaps);
        preprocess.clamp = clamp.then(|| [vec![if sparse { 0.0 } else { -0.2 }; inputs], vec![0.3; inputs]]);
        let classes: Vec<_> = rows.iter().map(|row| row % 7).collect();
        let (target, outputs) = if classify { (Target::Classes(&classes), 7) } else { (Target::Input, inputs) };
        let widths = [&[inputs], &hidden[..], &[outputs]].concat();
        let plan = Plan::new(inputs, Vec::new(), Layer::stack(&widths, between, last)).unwrap();
        let weights = plan.draw(&mut rng);
        let examples = Examples { rows: &data.rows, preprocess: &preprocess, target, objective: &Objective::default() };
        let moments = &OptimizerState::fresh(&weights);
        // SGD shows the gradient itself; Adam would hide a wrong scale.
        let settings = TrainSpec { optimizer: Optimizer::Sgd, lr: 0.02, momentum: 0.5, weight_decay: 0.1, ..Default::default() };
        let (wanted_losses, wanted) = exercise(&mut AutogradStep::new(&plan, &weights, moments, examples, false, tch::Device::Cpu).unwrap(), &rows, &settings);
        for arch in crate::kernels::instruction_sets() {
            let (losses, found) = exercise(&mut DenseStep::new(&plan, &weights, moments, examples, (&rows, count), (arch, None)).unwrap(), &rows, &settings);
            for (loss, wanted) in losses.iter().zip(&wanted_losses) {
                prop_assert!((loss - wanted).abs() <= 1e-5 * wanted.max(1.0), "{arch:?}: loss {loss}, not {wanted}");
            }
            for (found, wanted) in found.iter().flatten().zip(wanted.iter().flatten()) {
                prop_assert!((found - wanted).abs() <= 2e-6, "{arch:?}: weight {found}, not {wanted}");
            }
        }
    }
}

/// Over a few updates of `plan`, the greatest difference between two steps' weights, as a share of
/// the greatest change.
fn disagreement(
    plan: &Plan,
    examples: Examples,
    settings: &TrainSpec,
    other: impl Fn(&Weights, &OptimizerState) -> (Vec<f64>, Weights),
) -> f32 {
    let (start, rows) = (plan.draw(&mut Rng::new(5)), examples.rows.all());
    let moments = &OptimizerState::fresh(&start);
    let wanted = exercise(
        &mut AutogradStep::new(plan, &start, moments, examples, false, tch::Device::Cpu).unwrap(),
        &rows,
        settings,
    );
    let found = other(&start, moments);
    found
        .0
        .iter()
        .zip(&wanted.0)
        .for_each(|(a, b)| assert!((a / b - 1.0).abs() < 0.01, "loss {a}, not {b}"));
    let distance = |a: &Weights| {
        a.iter()
            .flatten()
            .zip(wanted.1.iter().flatten())
            .fold(0.0, |most: f32, (a, b)| most.max((a - b).abs()))
    };
    distance(&found.1) / distance(&start)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn convolutions_follow_autograd(
        shape in (1..4_usize, 9..20_usize, 9..20_usize),
        channels in prop::collection::vec(1..20_usize, 1..3),
        (kernel, stride, count) in (2..5_usize, 1..3_usize, 1..50_usize),
        tied in any::<bool>(),
    ) {
        let (shape, features) = ([shape.0, shape.1, shape.2], shape.0 * shape.1 * shape.2);
        let model = NetworkSpec { hidden: vec![21], channels, activation: Activation::Silu, kernel, stride, tied, ..NetworkSpec::linear(5) };
        let plan = &model.plan(features, Layout::Image { shape, channels_last: count % 2 == 0 }, false).unwrap();
        let data = random_rows(&mut Rng::new(0), count, features, false, false);
        let (preprocess, rows) = (&Preprocess::new(data.schema.clone(), None), &data.rows.all());
        let examples = Examples { rows: &data.rows, preprocess, target: Target::Input, objective: &Objective::default() };
        let settings = &TrainSpec { optimizer: Optimizer::Sgd, lr: 1e-3, ..Default::default() };
        let exact = crate::kernels::instruction_sets().into_iter().map(|arch| ((arch, None), 1e-3));
        for (kernels, tolerance) in exact.chain(Bf16::all().map(|it| ((Arch::new(), Some(it)), 0.03))) {
            let dense = |start: &Weights, moments: &OptimizerState| exercise(&mut DenseStep::new(plan, start, moments, examples, (rows, count), kernels).unwrap(), rows, settings);
            prop_assert!(disagreement(plan, examples, settings, dense) < tolerance);
        }
    }
}

#[test]
fn tied_weights_on_sparse_rows_follow_autograd() {
    let model = NetworkSpec { tied: true, ..NetworkSpec::linear(190) };
    let plan = &model.plan(150, Layout::Flat, false).unwrap();
    let data = random_rows(&mut Rng::new(0), 70, 150, false, true);
    let rows = &data.rows.all();
    let scaling = Scaling::fit(Scale::Center, &Statistics::of(&data.rows, rows), &data.schema);
    let preprocess = &Preprocess::new(data.schema.clone(), scaling);
    let examples = Examples {
        rows: &data.rows,
        preprocess,
        target: Target::Input,
        objective: &Objective::default(),
    };
    let settings = &TrainSpec { optimizer: Optimizer::Sgd, lr: 0.01, ..Default::default() };
    let dense = |start: &Weights, moments: &OptimizerState| {
        let step = DenseStep::new(plan, start, moments, examples, (rows, 70), (Arch::new(), None));
        exercise(&mut step.unwrap(), rows, settings)
    };
    assert!(disagreement(plan, examples, settings, dense) < 1e-3);
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    for (sparse, clamped) in [(false, true), (true, true), (true, false)] {
        check_threads(sparse, clamped);
    }
}

fn check_threads(sparse: bool, clamped: bool) {
    let mut rng = Rng::new(3);
    let data = random_rows(&mut rng, 301, 203, false, sparse);
    let mut preprocess = Preprocess::new(data.schema.clone(), None);
    preprocess.clamp = clamped.then(|| [vec![0.0; 203], vec![2.0; 203]]);
    let layers = Layer::stack(&[203, 133, 203], Activation::Silu, Activation::Linear);
    let plan = Plan::new(203, Vec::new(), layers).unwrap();
    let weights = plan.draw(&mut rng);
    let examples = Examples {
        rows: &data.rows,
        preprocess: &preprocess,
        target: Target::Input,
        objective: &Objective::default(),
    };
    let moments = &OptimizerState::fresh(&weights);
    let run = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let step = || {
            DenseStep::new(
                &plan,
                &weights,
                moments,
                examples,
                (&data.rows.all(), 301),
                (Arch::new(), None),
            )
            .unwrap()
        };
        pool.install(|| exercise(&mut step(), &data.rows.all(), &TrainSpec::default()))
    };
    assert_eq!(run(1), run(2));
    assert_eq!(run(1), run(5));
}
