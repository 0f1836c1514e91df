//! The draw of a variational encoder, `mean + noise * deviation`, of which we take the mean.

use super::call::{Call, Operand, only};
use super::curves::Curve;
use super::tensor::{Tensor, count, sizes};
use super::trace::{Entry, StepId, Trace};
use super::view::View;
use anyhow::{Context, Result, bail, ensure};

/// `RandomNormal` and `RandomNormalLike`.
pub fn noise(call: &Call) -> Result<Operand> {
    call.ignore("seed");
    call.ignore("dtype");
    only("mean", call.float("mean", 0.0)?, 0.0)?;
    only("scale", call.float("scale", 1.0)?, 1.0)?;
    let shape = match call.operator {
        "RandomNormal" => sizes(&call.integers("shape")?.context("it lacks its shape")?)?,
        _ => call.input(0)?.shape().to_vec(),
    };
    count(&shape)?;
    Ok(Operand::Noise { shape, scale: None })
}

/// Arithmetic, of whose `operands` one is noise.
pub fn with_noise(operator: &str, operands: &[&Operand], trace: &mut Trace) -> Result<Operand> {
    const NO_DRAW: &str =
        "we have noise only as mean + noise * deviation, in a variational encoder";
    let (&[noise @ Operand::Noise { shape, scale }, other]
    | &[other, noise @ Operand::Noise { shape, scale }]) = operands
    else {
        bail!(NO_DRAW)
    };
    Ok(match (operator, other, scale) {
        ("Mul", Operand::Constant(factor), _) if factor.is_all(1.0) => noise.clone(),
        ("Add", Operand::Constant(shift), _) if shift.is_all(0.0) => noise.clone(),
        ("Mul", Operand::Rows(scale), None) if scale.shape() == shape => {
            Operand::Noise { shape: shape.clone(), scale: Some(scale.clone()) }
        }
        ("Add", Operand::Rows(mean), Some(scale)) => {
            ensure!(mean.shape() == shape, NO_DRAW);
            let mean = mean.step(trace)?;
            let deviation = scale.step(trace)?;
            let code = gaussian(mean, deviation, trace)?.unwrap_or(mean);
            trace.means.push(code);
            Operand::Rows(View::of(code, trace).reshaped(shape.clone())?)
        }
        _ => bail!(NO_DRAW),
    })
}

/// Our own two heads in one layer, and a `Gaussian`. `None` unless the graph's are of that kind.
fn gaussian(mean: StepId, deviation: StepId, trace: &mut Trace) -> Result<Option<StepId>> {
    // The second head gives the log of the variance, or half of that.
    let factor_of = |curve: &Curve| {
        let factor =
            [1.0, 2.0].into_iter().find(|factor| curve.is(|x| (factor * x / 2.0).exp()))?;
        Some((curve.source, factor))
    };
    let spread = Curve::ending_in(deviation, trace).iter().rev().find_map(factor_of);
    let Some((spread, factor)) = spread else { return Ok(None) };
    let Some(((mut first, input), (second, other_input))) =
        head(mean, trace)?.zip(head(spread, trace)?)
    else {
        return Ok(None);
    };
    if input != other_input || first.listed() != second.listed() {
        return Ok(None);
    }
    for (own, other) in first.tensors.iter_mut().zip(&second.tensors) {
        *own = Tensor::joined(&[own.clone(), other.map(|it| it * factor)], 0, &mut trace.budget)?;
    }
    let key = outputs_key(&first);
    first.arguments[key] = first.tensors[0].shape[0].into();
    let both = trace.layer(input, first)?;
    trace.layer(both, Entry::plain("Gaussian")).map(Some)
}

fn outputs_key(head: &Entry) -> &'static str {
    if head.name == "Linear" { "out_features" } else { "out_channels" }
}

/// The layer that gives just the values of `step`, and its input. It may be a part of a wider one.
fn head(step: StepId, trace: &mut Trace) -> Result<Option<(Entry, StepId)>> {
    let step = trace.before_reshapes(step);
    let (layer, span) = trace.spans.get(&step).cloned().unwrap_or((step, 0..trace.width(step)));
    let Some((entry, input)) = trace.entry(layer) else { return Ok(None) };
    let is_head = match entry.name.as_str() {
        "Linear" => trace.shape(layer).len() == 1,
        "Conv1d" | "Conv2d" => entry.arguments["groups"].as_u64().is_none_or(|groups| groups == 1),
        _ => false,
    };
    let area = trace.width(layer) / trace.shape(layer)[0];
    if !is_head || !span.start.is_multiple_of(area) || !span.end.is_multiple_of(area) {
        return Ok(None);
    }
    let units = Vec::from_iter(span.start / area..span.end / area);
    let mut entry = entry.clone();
    let key = outputs_key(&entry);
    entry.arguments[key] = units.len().into();
    for tensor in &mut entry.tensors {
        *tensor = tensor.take(0, &units, &mut trace.budget)?;
    }
    Ok(Some((entry, input)))
}
