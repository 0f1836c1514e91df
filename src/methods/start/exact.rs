//! Initial weights with which a network computes PCA.
//!
//! The principal codes `z` travel through each layer on a few *carrier* units, from which the next
//! layer recovers them. The other units keep their random weights, and start with zero weights into
//! the carriers and the output.

use super::stages::stages;
use crate::methods::Pca;
use crate::nn::{Activation, Plan, Weights};
use crate::util::text::keyword;
use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array1, Array2, ArrayD, Axis, Slice, concatenate, s};

/// How a layer's activation `f` lets `z` through.
#[derive(Clone, Copy)]
enum Carrier {
    /// `f(z) - f(-z) = gain * z`, on two units a code.
    Mirrored { gain: f64 },
    /// `f(εz) ≈ offset + slope * εz`, where ε gives the first code the deviation `deviation`
    /// (Bourlard and Kabil, section 3.2).
    Linearised { offset: f64, slope: f64, deviation: f64 },
    /// There is no activation.
    Direct,
}

impl Carrier {
    fn of(function: Activation) -> Option<Self> {
        // Each deviation keeps the first neglected term of the series near a ten-thousandth of the
        // code.
        Some(match function {
            Activation::Linear => Self::Direct,
            Activation::Sigmoid => Self::Linearised { offset: 0.5, slope: 0.25, deviation: 0.03 },
            Activation::Tanh => Self::Linearised { offset: 0.0, slope: 1.0, deviation: 0.015 },
            Activation::Elu => Self::Linearised { offset: 0.0, slope: 1.0, deviation: 0.0005 },
            Activation::Relu | Activation::Silu | Activation::Gelu => Self::Mirrored { gain: 1.0 },
            Activation::LeakyRelu => Self::Mirrored { gain: 1.0 + f64::from(Activation::LEAK) },
            Activation::Sinusoid => Self::Linearised { offset: 0.0, slope: 1.0, deviation: 0.02 },
            Activation::Quadratic => return None,
        })
    }

    fn units(self, dim: usize) -> usize {
        if let Self::Mirrored { .. } = self { 2 * dim } else { dim }
    }

    /// The map from `z` to the carriers' inputs, and the one from their outputs back to `z`.
    fn maps(self, dim: usize, first_deviation: f64) -> (Array2<f64>, AffineMap) {
        let identity = Array2::<f64>::eye(dim);
        let linear = |weight| AffineMap { weight, bias: Array1::zeros(dim) };
        match self {
            Self::Direct => (identity.clone(), linear(identity)),
            Self::Mirrored { gain } => {
                let both = concatenate![Axis(0), identity, -&identity];
                let recover = linear(&both.t() / gain);
                (both, recover)
            }
            Self::Linearised { offset, slope, deviation } => {
                let shrink = deviation / first_deviation;
                let grow = 1.0 / (shrink * slope);
                (
                    &identity * shrink,
                    AffineMap {
                        weight: identity * grow,
                        bias: Array1::from_elem(dim, -offset * grow),
                    },
                )
            }
        }
    }
}

/// `x -> weight x + bias`, on the first of a layer's units.
struct AffineMap {
    weight: Array2<f64>,
    bias: Array1<f64>,
}

/// Why `plan` cannot start at PCA's error, if it cannot.
pub fn check_exact(plan: &Plan) -> Result<()> {
    let dim = plan.dim();
    let mut stages = stages(plan)?;
    ensure!(
        dim <= plan.inputs,
        "{dim} codes are more than the {} components that PCA has",
        plan.inputs
    );
    if let Some((_, output)) = stages.pop().filter(|&(_, output)| output != Activation::Linear) {
        bail!("PCA's output is linear, and model.output is {}", keyword(&output));
    }
    for (width, function) in stages {
        let carrier = Carrier::of(function);
        let why_not = || format!("a {} layer loses the codes' signs", keyword(&function));
        let needed = carrier.with_context(why_not)?.units(dim);
        ensure!(
            width >= needed,
            "a {} layer needs {needed} units to carry {dim} codes, and one has {width}",
            keyword(&function)
        );
    }
    Ok(())
}

/// Sets the carriers in `weights`, so that the network computes PCA.
pub fn exact(plan: &Plan, pca: &Pca, weights: &mut Weights) -> Result<()> {
    let stages = stages(plan)?;
    let carriers =
        stages[..stages.len() - 1].iter().filter_map(|&(_, function)| Carrier::of(function));
    carry(plan.dim(), pca, carriers.collect(), weights);
    Ok(())
}

pub fn check_unscaled(plan: &Plan) -> Result<()> {
    ensure!(
        stages(plan)?.len() == 2,
        "it is defined only with no hidden layers; pca and hierarchical-pca take any depth"
    );
    ensure!(
        plan.dim() <= plan.inputs,
        "{} codes are more than the {} components that PCA has",
        plan.dim(),
        plan.inputs
    );
    Ok(())
}

/// The axes in the decoder and their transpose in the encoder, whatever the activation.
pub fn unscaled(pca: &Pca, weights: &mut Weights) {
    carry(pca.axes.nrows(), pca, vec![Carrier::Direct], weights);
}

/// Writes the layers that take the first `dim` principal codes through one carrier after another,
/// and back to the features.
fn carry(dim: usize, pca: &Pca, carriers: Vec<Carrier>, weights: &mut Weights) {
    let axes = pca.axes.slice(s![..dim, ..]);
    let first_deviation =
        Some(pca.variances[0].sqrt()).filter(|&deviation| deviation > 0.0).unwrap_or(1.0);
    // The map from the current layer's inputs to the codes.
    let mut codes = AffineMap { weight: axes.to_owned(), bias: -axes.dot(&pca.mean) };
    let mut layers = weights.chunks_mut(2);
    for (carrier, layer) in carriers.into_iter().zip(&mut layers) {
        let (send, recover) = carrier.maps(dim, first_deviation);
        write_first_units(layer, send.dot(&codes.weight), send.dot(&codes.bias));
        codes = recover;
    }
    let last = layers.next().expect("a plan has an output layer");
    write_first_units(last, axes.t().dot(&codes.weight), axes.t().dot(&codes.bias) + &pca.mean);
}

/// Gives the layer's first units this weight on its first inputs, and zero on the others.
fn write_first_units(layer: &mut [ArrayD<f32>], weight: Array2<f64>, bias: Array1<f64>) {
    let (units, inputs) = weight.dim();
    let mut rows = layer[0].slice_axis_mut(Axis(0), Slice::from(..units));
    rows.fill(0.0);
    rows.slice_axis_mut(Axis(1), Slice::from(..inputs)).assign(&weight.mapv(|value| value as f32));
    layer[1].slice_axis_mut(Axis(0), Slice::from(..units)).assign(&bias.mapv(|value| value as f32));
}
