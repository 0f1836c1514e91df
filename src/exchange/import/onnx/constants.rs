//! The operators that make constants, of attributes or of the shapes of other arrays.

use super::call::{Call, Operand};
use super::file::OnnxFile;
use super::tensor::{Budget, Tensor, count, sizes};
use crate::exchange::onnx_proto as proto;
use anyhow::{Context, Result, bail, ensure};

fn stored_value(call: &Call, file: &mut OnnxFile, budget: &mut Budget) -> Result<Option<Tensor>> {
    let stored = call.attribute("value", proto::TENSOR)?.and_then(|it| it.tensor.as_deref());
    stored.map(|stored| file.tensor(stored, budget)).transpose()
}

pub fn constant(call: &Call, file: &mut OnnxFile, budget: &mut Budget) -> Result<Tensor> {
    if let Some(tensor) = stored_value(call, file, budget)? {
        Ok(tensor)
    } else if let Some(values) = call.integers("value_ints")? {
        Ok(Tensor::of_integers(values))
    } else if let Some(found) = call.attribute("value_floats", proto::FLOATS)? {
        Ok(Tensor::vector(found.floats.iter().map(|&it| it.into()).collect()))
    } else if let Some(found) = call.attribute("value_int", proto::INT)? {
        Tensor::of_integers([found.integer.unwrap_or(0)]).reshaped(Vec::new())
    } else if let Some(found) = call.attribute("value_float", proto::FLOAT)? {
        Tensor::new(Vec::new(), vec![found.float.unwrap_or(0.0).into()])
    } else {
        bail!("it holds no numbers")
    }
}

pub fn of_shape(call: &Call, file: &mut OnnxFile, budget: &mut Budget) -> Result<Tensor> {
    let value = stored_value(call, file, budget)?.unwrap_or(Tensor::vector(vec![0.0]));
    value.reshaped(Vec::new())?.broadcast(&sizes(&call.constant(0)?.integers())?, budget)
}

pub fn shape(call: &Call) -> Result<Tensor> {
    let shape = call.input(0)?.shape();
    let rank = shape.len() as i64;
    let [start, end] = [call.integer("start", 0)?, call.integer("end", rank)?]
        .map(|it| if it < 0 { it.saturating_add(rank) } else { it }.clamp(0, rank) as usize);
    Ok(Tensor::of_integers(shape[start..end.max(start)].iter().map(|&size| size as i64)))
}

pub fn size(call: &Call) -> Result<Tensor> {
    Tensor::of_integers([count(call.input(0)?.shape())? as i64]).reshaped(Vec::new())
}

pub fn range(call: &Call, budget: &mut Budget) -> Result<Tensor> {
    let number = |index| call.constant(index)?.scalar().context("it needs single numbers");
    let [start, limit, step] = [number(0)?, number(1)?, number(2)?];
    let length = budget.spend(&[((limit - start) / step).ceil() as usize])?;
    let values = Tensor::vector((0..length).map(|at| start + at as f64 * step).collect());
    Ok(Tensor { is_integer: call.constant(0)?.is_integer, ..values })
}

/// The product of all of a constant's values, as for the size of a flat row.
pub fn product(call: &Call) -> Result<Tensor> {
    let input = call.constant(0)?;
    call.list("axes", 1)?;
    ensure!(
        input.shape.len() == 1 && !call.flag("noop_with_empty_axes", false)?,
        "it takes a vector"
    );
    let shape = vec![1; call.flag("keepdims", true)?.into()];
    let product = Tensor::new(shape, vec![input.values.iter().product()])?;
    Ok(Tensor { is_integer: input.is_integer, ..product })
}

/// `Cast` and `CastLike`. Rows stay float32 here, whichever float the graph makes of them.
pub fn cast(call: &Call, budget: &mut Budget) -> Result<Operand> {
    call.ignore("saturate");
    call.ignore("round_mode");
    let dtype = match call.operator {
        "Cast" => i32::try_from(call.integer("to", 0)?)?,
        _ if matches!(call.input(1)?, Operand::Constant(like) if like.is_integer) => proto::INT64,
        _ => proto::FLOAT32,
    };
    let is_float =
        matches!(dtype, proto::FLOAT16 | proto::BFLOAT16 | proto::FLOAT32 | proto::FLOAT64);
    let Operand::Constant(tensor) = call.input(0)? else {
        ensure!(is_float, "it rounds the rows' values, which we have no layer for");
        return call.input(0).cloned();
    };
    budget.spend(&tensor.shape)?;
    let converted = match dtype {
        proto::BOOL => tensor.map(|value| (value != 0.0).into()),
        proto::INT32 | proto::INT64 => tensor.map(f64::trunc),
        _ if is_float => tensor.clone(),
        other => bail!("it gives an unusual type, with ONNX's code {other}"),
    };
    Ok(Operand::Constant(Tensor { is_integer: !is_float, ..converted }))
}
