//! The operators that are one activation each.

use super::call::{Call, Operand, only};
use super::curves::{self, Candidate};
use super::tensor::{common_shape, place};
use super::trace::{Entry, StepId, Trace};
use super::view::View;
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

pub const OPERATORS: [&str; 15] = [
    "Relu",
    "Sigmoid",
    "Tanh",
    "Sin",
    "Softplus",
    "Softsign",
    "Mish",
    "HardSwish",
    "Gelu",
    "Swish",
    "LeakyRelu",
    "Elu",
    "Celu",
    "Selu",
    "HardSigmoid",
];
const SELU_ALPHA: f64 = 1.673_263_242_354_377;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

fn elu(x: f64, alpha: f64) -> f64 {
    if x > 0.0 { x } else { alpha * x.exp_m1() }
}

/// One of the [`OPERATORS`].
pub fn activation(call: &Call, trace: &mut Trace) -> Result<Operand> {
    let (entry, function) = function_of(call)?;
    if let Operand::Constant(tensor) = call.input(0)? {
        trace.budget.spend(&tensor.shape)?;
        return Ok(Operand::Constant(tensor.map(function)));
    }
    let rows = call.view()?.rows(trace)?;
    let step = if entry.name == "Affine" {
        let [scale, shift] =
            ["scale", "shift"].map(|key| entry.arguments[key].as_f64().unwrap_or(f64::NAN));
        let line = trace.affine(rows.step, scale, shift)?;
        clamped(line, 0.0, 1.0, trace)?
    } else {
        trace.activation(rows.step, entry, function)?
    };
    Ok(Operand::Rows(rows.view_of(step, trace)?))
}

/// A hard sigmoid of another slope than PyTorch's is given as the line that it clamps.
fn function_of(call: &Call) -> Result<Candidate> {
    let is_near = |found: f64, wanted: f64| (found - wanted).abs() < 1e-6;
    let named = |name| curves::named(name).context("we have no layer for it");
    Ok(match call.operator {
        "Gelu" => match call.text("approximate", "none")? {
            "tanh" => curves::gelu_tanh(),
            other => only("approximate", other, "none").and(named("GELU"))?,
        },
        "Swish" => only("alpha", call.float("alpha", 1.0)?, 1.0).and(named("SiLU"))?,
        "LeakyRelu" => curves::leaky_relu(call.float("alpha", 0.01)?),
        "Elu" => {
            let alpha = call.float("alpha", 1.0)?;
            (Entry::new("ELU", json!({"alpha": alpha})), Box::new(move |x| elu(x, alpha)))
        }
        "Celu" => {
            let alpha = call.float("alpha", 1.0)?;
            ensure!(alpha > 0.0, "its alpha is {alpha}");
            (
                Entry::new("CELU", json!({"alpha": alpha})),
                Box::new(move |x| alpha * elu(x / alpha, 1.0)),
            )
        }
        "Selu" => {
            ensure!(
                is_near(call.float("alpha", SELU_ALPHA)?, SELU_ALPHA)
                    && is_near(call.float("gamma", SELU_SCALE)?, SELU_SCALE),
                "we have it only with the usual alpha and gamma"
            );
            (Entry::plain("SELU"), Box::new(|x| SELU_SCALE * elu(x, SELU_ALPHA)))
        }
        "HardSigmoid" => {
            let alpha = call.float("alpha", 0.2)?;
            let beta = call.float("beta", 0.5)?;
            let is_usual = is_near(alpha, 1.0 / 6.0) && beta == 0.5;
            let entry =
                if is_usual { Entry::plain("Hardsigmoid") } else { Entry::affine(alpha, beta) };
            (entry, Box::new(move |x| (alpha * x + beta).clamp(0.0, 1.0)))
        }
        operator => named(operator)?,
    })
}

/// Either bound may be infinite.
pub fn clamped(input: StepId, low: f64, high: f64, trace: &mut Trace) -> Result<StepId> {
    ensure!(low < high, "its bounds are {low} and {high}");
    let low = low.max(f32::MIN.into());
    let high = high.min(f32::MAX.into());
    let entry = match (low, high as f32) {
        (0.0, f32::MAX) => Entry::plain("ReLU"),
        (0.0, 6.0) => Entry::plain("ReLU6"),
        _ => Entry::new("Hardtanh", json!({"min_val": low, "max_val": high})),
    };
    trace.activation(input, entry, move |x| x.max(low).min(high))
}

pub fn clip(call: &Call, trace: &mut Trace) -> Result<Operand> {
    let low = call.number("min", 1, f64::NEG_INFINITY)?;
    let high = call.number("max", 2, f64::INFINITY)?;
    Ok(match call.input(0)?.clone() {
        Operand::Constant(tensor) => {
            trace.budget.spend(&tensor.shape)?;
            Operand::Constant(tensor.map(|value| value.max(low).min(high)))
        }
        Operand::Lengths { of, axis, floor, shape } if high as f32 >= f32::MAX => {
            Operand::Lengths { of, axis, floor: floor.max(low), shape }
        }
        _ => {
            let rows = call.view()?.rows(trace)?;
            Operand::Rows(rows.view_of(clamped(rows.step, low, high, trace)?, trace)?)
        }
    })
}

pub fn prelu(call: &Call, trace: &mut Trace) -> Result<View> {
    let view = call.view()?;
    let slopes = call.constant(1)?;
    ensure!(common_shape(view.shape(), &slopes.shape)? == view.shape(), "its slopes do not fit");
    let rows = view.rows(trace)?;
    let slopes = rows.row_constant(slopes, trace)?;
    let count = slopes.values.len();
    ensure!(slopes.shape[0] == count, "its slopes vary along another axis than the channels'");
    let entry = Entry::new("PReLU", json!({"num_parameters": count}));
    rows.view_of(trace.layer(rows.step, entry.with([slopes.reshaped(vec![count])?]))?, trace)
}

pub fn softmax(call: &Call, trace: &mut Trace) -> Result<View> {
    let view = call.view()?;
    let rank = view.shape().len();
    let is_old = call.opset < 13;
    let axis = call.axis(if is_old { 1 } else { -1 }, rank)?;
    ensure!(!is_old || axis + 1 == rank, "before opset 13 it runs over several axes at once");
    let rows = view.rows(trace)?;
    let entry = Entry::new("Softmax", json!({"dim": rows.row_axis(axis, trace)? + 1}));
    rows.view_of(trace.layer(rows.step, entry)?, trace)
}

/// `ReduceL2`, which only `F.normalize` may go on with.
pub fn lengths(call: &Call) -> Result<Operand> {
    let of = call.view()?.clone();
    let mut shape = of.shape().to_vec();
    call.ignore("noop_with_empty_axes");
    only("keepdims", call.flag("keepdims", true)?, true)?;
    let Some(&[axis]) = call.list("axes", 1)?.as_deref() else {
        bail!("we have it along one axis only")
    };
    let axis = place(axis, shape.len())?;
    shape[axis] = 1;
    Ok(Operand::Lengths { of, axis, floor: 0.0, shape })
}

/// Divides `view` by its lengths along `axis`, or by `floor` where that is more.
pub fn normalized(view: &View, axis: usize, floor: f64, trace: &mut Trace) -> Result<View> {
    let rows = view.rows(trace)?;
    let arguments = json!({"dim": rows.row_axis(axis, trace)? + 1, "eps": floor.max(1e-30)});
    rows.view_of(trace.layer(rows.step, Entry::new("Normalize", arguments))?, trace)
}

pub fn lp_normalization(call: &Call, trace: &mut Trace) -> Result<View> {
    let view = call.view()?;
    only("p", call.integer("p", 2)?, 2)?;
    normalized(view, call.axis(-1, view.shape().len())?, 0.0, trace)
}
