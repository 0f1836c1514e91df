//! Products and sums with constants. They become the weight or the bias of the layer before, if
//! that lacks them.

use super::call::as_written;
use super::tensor::{Tensor, with_rank};
use super::trace::{Entry, StepId, Trace};
use anyhow::{Result, ensure};
use serde_json::json;

/// `input * scale + shift`. Both have the same shape, with an axis for each of a row's.
pub fn scaled(input: StepId, scale: &Tensor, shift: &Tensor, trace: &mut Trace) -> Result<StepId> {
    let is_finite = scale.values.iter().chain(shift.values.iter()).all(|it| it.is_finite());
    ensure!(is_finite, "its constant is not finite");
    if let Some((entry, earlier)) = absorbed(input, scale, shift, trace)? {
        let side = std::mem::replace(&mut trace.side, trace.steps[input].side);
        let step = trace.layer(earlier, entry);
        trace.side = side;
        return step;
    }
    if let Some((scale, shift)) = scale.scalar().zip(shift.scalar()) {
        return trace.affine(input, as_written(scale), as_written(shift));
    }
    trace.layer(input, fixed_affine(scale, shift)?)
}

fn fixed_affine(scale: &Tensor, shift: &Tensor) -> Result<Entry> {
    let ones = scale.shape.iter().take_while(|&&size| size == 1).count();
    let shape = &scale.shape[ones.min(scale.shape.len() - 1)..];
    let tensors = [scale.reshaped(shape.into())?, shift.reshaped(shape.into())?];
    Ok(Entry::new("FixedAffine", json!({"shape": shape})).with(tensors))
}

/// The layer `input` with the scaling in it, and that layer's own input.
fn absorbed(
    input: StepId,
    scale: &Tensor,
    shift: &Tensor,
    trace: &mut Trace,
) -> Result<Option<(Entry, StepId)>> {
    let Some((entry, earlier)) = trace.entry(input) else { return Ok(None) };
    let mut entry = entry.clone();
    let shape = trace.shape(input);
    let count = scale.values.len();
    let is_along = |axis: usize| scale.shape[axis] == shape[axis] && shape[axis] == count;
    let flat = |tensor: &Tensor| tensor.reshaped(vec![count]);
    let lacks_bias = entry.arguments["bias"] == false && scale.is_all(1.0);
    match entry.name.as_str() {
        name if lacks_bias
            && ((name == "Linear" && is_along(shape.len() - 1))
                || (name.starts_with("Conv") && is_along(0))) =>
        {
            entry.arguments["bias"] = true.into();
            entry.tensors.push(flat(shift)?);
        }
        "GroupNorm" if is_along(0) && entry.tensors.is_empty() => {
            entry.arguments["affine"] = true.into();
            entry.tensors = vec![flat(scale)?, flat(shift)?];
        }
        "GroupNorm" if is_along(0) && scale.is_all(1.0) && entry.tensors[1].is_all(0.0) => {
            entry.tensors[1] = flat(shift)?;
        }
        "FixedAffine" if with_rank(&entry.tensors[0].shape, shape.len()) == scale.shape => {
            let [weight, bias] = [0, 1].map(|index| entry.tensors[index].clone());
            let budget = &mut trace.budget;
            let weight = Tensor::combined(&[weight, scale.clone()], |x| x[0] * x[1], budget)?;
            let bias = Tensor::combined(
                &[bias, scale.clone(), shift.clone()],
                |x| x[0] * x[1] + x[2],
                budget,
            )?;
            entry = fixed_affine(&weight, &bias)?;
        }
        _ => return Ok(None),
    }
    Ok(Some((entry, earlier)))
}
