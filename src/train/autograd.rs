//! The step on libtorch's autograd, which defines what is right.

use super::{Examples, Step, Target, Update};
use crate::kernels::Matrix;
use crate::net::{Layer, Plan, Weights};
use ndarray::ArrayD;
use tch::{Kind, Reduction, Tensor};

pub struct AutogradStep<'a> {
    examples: Examples<'a>,
    layers: Vec<Layer>,
    /// Each weight with its two moments.
    state: Vec<[Tensor; 3]>,
    clamp: Option<[Tensor; 2]>,
    /// Inputs and targets.
    batch: [Matrix; 2],
    threads_before: i32,
}

fn tensor(matrix: &Matrix) -> Tensor {
    let padded = Tensor::from_slice::<f32>(bytemuck::cast_slice(matrix.lines()));
    padded.view([matrix.rows() as i64, -1]).narrow(1, 0, matrix.width() as i64).contiguous()
}

impl<'a> AutogradStep<'a> {
    pub fn new(plan: &Plan, weights: &Weights, examples: Examples<'a>) -> Self {
        let threads_before = tch::get_num_threads();
        tch::set_num_threads(rayon::current_num_threads() as i32);
        let with_moments = |array: &ArrayD<f32>| {
            let shape: Vec<_> = array.shape().iter().map(|&size| size as i64).collect();
            let weight =
                Tensor::from_slice(&array.iter().copied().collect::<Vec<_>>()).view(&shape[..]);
            let (first, second) = (weight.zeros_like(), weight.zeros_like());
            [weight.detach().set_requires_grad(true), first, second]
        };
        Self {
            examples,
            layers: plan.layers(),
            state: weights.iter().map(with_moments).collect(),
            clamp: examples
                .preprocess
                .clamp
                .as_ref()
                .map(|sides| sides.each_ref().map(|it| Tensor::from_slice(it))),
            batch: [(); 2].map(|()| Matrix::zeros(0, plan.inputs)),
            threads_before,
        }
    }

    /// Summed over `rows`.
    fn total_loss(&mut self, rows: &[usize]) -> Tensor {
        let [inputs, targets] = &mut self.batch;
        let has_gaps = self.examples.gather(rows, inputs, targets);
        let inputs = tensor(inputs);
        let mut weights = self.state.iter().map(|[weight, ..]| weight);
        let mut x = inputs.shallow_clone();
        for layer in &self.layers {
            x = match layer {
                Layer::Linear { .. } => x.linear(weights.next().expect("a weight"), weights.next()),
                Layer::Activation { function } => function.on_tensor(&x),
            };
        }
        match self.examples.target {
            Target::Classes(classes) => {
                let wanted: Vec<_> = rows.iter().map(|&row| classes[row] as i64).collect();
                x.cross_entropy_loss(
                    &Tensor::from_slice(&wanted),
                    None::<Tensor>,
                    Reduction::Sum,
                    -100,
                    0.0,
                )
            }
            Target::Input => {
                if let Some([low, high]) = &self.clamp {
                    x = x.detach().clamp_tensor(Some(low), Some(high)) + (&x - x.detach());
                }
                if !has_gaps {
                    return x.mse_loss(&inputs, Reduction::Sum);
                }
                let targets = tensor(targets);
                (x - &targets).masked_fill(&targets.isnan(), 0.0).square().sum(Kind::Float)
            }
        }
    }
}

impl Step for AutogradStep<'_> {
    fn train(&mut self, rows: &[usize], update: &Update) -> f64 {
        let loss = self.total_loss(rows);
        let weights: Vec<_> = self.state.iter().map(|[weight, ..]| weight).collect();
        let gradients = Tensor::run_backward(&[&loss / rows.len() as f64], &weights, false, false);
        tch::no_grad(|| {
            self.state
                .iter_mut()
                .zip(gradients)
                .for_each(|(state, it)| update.on_tensors(state, it))
        });
        loss.double_value(&[])
    }

    fn evaluate(&mut self, rows: &[usize]) -> f64 {
        tch::no_grad(|| self.total_loss(rows).double_value(&[]))
    }

    fn weights(&self) -> Weights {
        let array = |[weight, ..]: &[Tensor; 3]| {
            let mut array =
                ArrayD::zeros(weight.size().iter().map(|&size| size as usize).collect::<Vec<_>>());
            weight.copy_data(
                array.as_slice_mut().expect("a new array is contiguous"),
                weight.numel(),
            );
            array
        };
        self.state.iter().map(array).collect()
    }
}

impl Drop for AutogradStep<'_> {
    /// libtorch also keeps the count as its default for other threads, which may be a user's.
    fn drop(&mut self) {
        tch::set_num_threads(self.threads_before);
    }
}
