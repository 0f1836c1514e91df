//! Recognises an activation that an exporter has written as several operators.
//!
//! Each exporter has its own formula for one function, so we compare values and not operators.

use super::call::as_written;
use super::trace::{Entry, StepId, Trace};
use anyhow::Result;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI, SQRT_2};

/// The longest formula that is followed, in operators.
const MAX_OPERATORS: usize = 16;
/// Constants in float32 leave this much of a difference.
const TOLERANCE: f64 = 2e-6;

/// The function that gives one step's values from those of an earlier step.
pub struct Curve<'a> {
    trace: &'a Trace,
    pub source: StepId,
    /// Those after the source. The last gives the result.
    steps: BTreeSet<StepId>,
}

impl<'a> Curve<'a> {
    /// All that end in `step`, the shortest first.
    pub fn ending_in(step: StepId, trace: &'a Trace) -> Vec<Self> {
        let mut curves = Vec::new();
        let mut steps = BTreeSet::new();
        let mut open = BTreeSet::from([step]);
        while let Some(latest) = open.pop_last().filter(|&it| trace.steps[it].pointwise.is_some())
            && steps.len() < MAX_OPERATORS
        {
            steps.insert(latest);
            open.extend(&trace.steps[latest].inputs);
            if let Some(&source) = open.first().filter(|_| open.len() == 1) {
                curves.push(Self { trace, source, steps: steps.clone() });
            }
        }
        curves
    }

    fn at(&self, x: f64) -> f64 {
        let mut values = BTreeMap::from([(self.source, x)]);
        let mut latest = x;
        for &id in &self.steps {
            let step = &self.trace.steps[id];
            let inputs = Vec::from_iter(step.inputs.iter().map(|input| values[input]));
            latest = step.pointwise.as_ref().map_or(f64::NAN, |function| function(&inputs));
            values.insert(id, latest);
        }
        latest
    }

    /// Whether it is `function`, at points from ±0.01 to ±10¹². Far out, a formula may overflow.
    pub fn is(&self, function: impl Fn(f64) -> f64) -> bool {
        let near = (0..=400).map(|at| (f64::from(at) / 80.0).sinh());
        let far = (4..=24).map(|power| 10f64.powf(f64::from(power) / 2.0));
        near.chain(far).flat_map(|x| [x, -x]).all(|x| {
            let found = self.at(x);
            let wanted = function(x);
            (found - wanted).abs() <= TOLERANCE * (1.0 + wanted.abs())
                || (x.abs() > 80.0 && !found.is_finite())
        })
    }
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// By its series of positive terms.
pub fn erf(x: f64) -> f64 {
    if x.abs() > 5.0 {
        return x.signum();
    }
    let terms = (1..100).scan(x, |term, index| {
        *term *= 2.0 * x * x / f64::from(2 * index + 1);
        Some(*term)
    });
    FRAC_2_SQRT_PI * (-x * x).exp() * (x + terms.sum::<f64>())
}

/// A layer, and what it makes of one value.
pub type Candidate = (Entry, Box<dyn Fn(f64) -> f64>);

/// The function of a layer without arguments. `name` has ONNX's or PyTorch's letter case.
pub fn named(name: &str) -> Option<Candidate> {
    let (name, function): (_, fn(f64) -> f64) = match name.to_lowercase().as_str() {
        "relu" => ("ReLU", |x| x.max(0.0)),
        "sigmoid" => ("Sigmoid", sigmoid),
        "tanh" => ("Tanh", f64::tanh),
        "sin" => ("Sinusoid", f64::sin),
        "softplus" => ("Softplus", softplus),
        "softsign" => ("Softsign", |x| x / (1.0 + x.abs())),
        "mish" => ("Mish", |x| x * softplus(x).tanh()),
        "silu" => ("SiLU", |x| x * sigmoid(x)),
        "gelu" => ("GELU", |x| x * (1.0 + erf(x / SQRT_2)) / 2.0),
        "hardswish" => ("Hardswish", |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
        "logsigmoid" => ("LogSigmoid", |x| -softplus(-x)),
        "quadratic" => ("Quadratic", |x| x * x),
        _ => return None,
    };
    Some((Entry::plain(name), Box::new(function)))
}

pub fn gelu_tanh() -> Candidate {
    let function =
        |x: f64| x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0;
    (Entry::new("GELU", json!({"approximate": "tanh"})), Box::new(function))
}

pub fn leaky_relu(slope: f64) -> Candidate {
    let entry = Entry::new("LeakyReLU", json!({"negative_slope": slope}));
    (entry, Box::new(move |x| if x < 0.0 { slope * x } else { x }))
}

/// What `curve` may be. Its own values give the arguments.
fn candidates(curve: &Curve) -> Vec<Candidate> {
    let names =
        ["SiLU", "GELU", "Mish", "Hardswish", "Softsign", "LogSigmoid", "Quadratic", "Softplus"];
    let rounded = |value: f64| as_written((value as f32).into());
    let beta = rounded(LN_2 / curve.at(0.0));
    let sharp: Candidate = (
        Entry::new("Softplus", json!({"beta": beta})),
        Box::new(move |x| softplus(beta * x) / beta),
    );
    let others = [gelu_tanh(), leaky_relu(rounded(-curve.at(-1.0)))];
    names.into_iter().filter_map(named).chain(others).chain((beta > 0.0).then_some(sharp)).collect()
}

/// The activation that the formula up to `step` is, or else `step` itself.
pub fn recognised(step: StepId, trace: &mut Trace) -> Result<StepId> {
    let matching = |curve: &Curve| {
        // A formula may leave its factor of one half for last.
        let scale_of = |function: &dyn Fn(f64) -> f64| {
            [1.0, 2.0, 6.0].into_iter().find(|scale| curve.is(|x| scale * function(x)))
        };
        let scaled =
            |candidate: Candidate| Some((curve.source, scale_of(&candidate.1)?, candidate));
        candidates(curve).into_iter().find_map(scaled)
    };
    let found = Curve::ending_in(step, trace).iter().find_map(matching);
    let Some((source, scale, (entry, function))) = found else { return Ok(step) };
    let activation = trace.activation(source, entry, function)?;
    trace.affine(activation, scale, 0.0)
}
