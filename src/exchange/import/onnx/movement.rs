//! The operators that move values and compute nothing. They take constants and rows alike.

use super::call::{Call, Operand, only};
use super::tensor::{Budget, Tensor, common_shape, count, place, sizes};
use super::trace::Trace;
use super::view::View;
use anyhow::{Context, Result, bail, ensure};

/// `Reshape`, `Flatten`, `Squeeze` and `Unsqueeze`.
pub fn reshape(call: &Call) -> Result<Operand> {
    let input = call.input(0)?;
    let old = input.shape();
    let places = |axes: Vec<i64>, rank: usize| {
        count(&vec![1; axes.len()])?;
        axes.into_iter().map(|axis| place(axis, rank)).collect::<Result<Vec<_>>>()
    };
    let shape = match call.operator {
        "Flatten" => {
            let axis = call.integer("axis", 1)?;
            let axis = if axis < 0 { place(axis, old.len())? } else { place(axis, old.len() + 1)? };
            vec![count(&old[..axis])?, count(&old[axis..])?]
        }
        "Squeeze" => {
            let axes = call.list("axes", 1)?.map(|axes| places(axes, old.len())).transpose()?;
            let is_kept =
                |axis: &usize| axes.as_ref().map_or(old[*axis] != 1, |it| !it.contains(axis));
            (0..old.len()).filter(is_kept).map(|axis| old[axis]).collect()
        }
        "Unsqueeze" => {
            let axes = call.list("axes", 1)?.context("it lacks its axes")?;
            let rank = old.len() + axes.len();
            let axes = places(axes, rank)?;
            let mut kept = old.iter().copied();
            let size = |axis| if axes.contains(&axis) { Some(1) } else { kept.next() };
            (0..rank).map(size).collect::<Option<_>>().context("it names an axis twice")?
        }
        _ => new_shape(old, call.constant(1)?.integers(), call.flag("allowzero", false)?)?,
    };
    with_shape(input, shape)
}

/// −1 takes what the other sizes leave, and 0 keeps the old size unless it `means_zero`.
fn new_shape(old: &[usize], mut wanted: Vec<i64>, means_zero: bool) -> Result<Vec<usize>> {
    for (size, &kept) in wanted.iter_mut().zip(old).filter(|(size, _)| **size == 0 && !means_zero) {
        *size = kept as i64;
    }
    let open = wanted.iter().position(|&size| size == -1);
    open.into_iter().for_each(|axis| wanted[axis] = 1);
    let mut shape = sizes(&wanted)?;
    if let Some(axis) = open {
        shape[axis] = count(old)? / count(&shape)?.max(1);
    }
    Ok(shape)
}

fn with_shape(input: &Operand, shape: Vec<usize>) -> Result<Operand> {
    Ok(match input {
        Operand::Constant(tensor) => Operand::Constant(tensor.reshaped(shape)?),
        Operand::Rows(view) => Operand::Rows(view.reshaped(shape)?),
        _ if input.shape() == shape => input.clone(),
        _ => bail!("we have no layer for it on noise or on lengths"),
    })
}

/// Applies `change` to constants, or to the addresses of the rows' values.
fn moved(
    inputs: &[&Operand],
    trace: &mut Trace,
    change: impl FnOnce(&[Tensor], &mut Budget) -> Result<Tensor>,
) -> Result<Operand> {
    let are_constants = inputs.iter().all(|input| matches!(input, Operand::Constant(_)));
    let tensor = |input: &&Operand| match input {
        Operand::Constant(tensor) if are_constants => Ok(tensor.clone()),
        Operand::Rows(view) => view.addresses(trace),
        _ => bail!("we have no layer for it on such inputs"),
    };
    let tensors = inputs.iter().map(tensor).collect::<Result<Vec<_>>>()?;
    let result = change(&tensors, &mut trace.budget)?;
    Ok(if are_constants { Operand::Constant(result) } else { Operand::Rows(View::Picked(result)) })
}

pub fn transpose(call: &Call, trace: &mut Trace) -> Result<Operand> {
    let input = call.input(0)?;
    let order = match call.integers("perm")? {
        Some(order) => sizes(&order)?,
        None => (0..input.shape().len()).rev().collect(),
    };
    moved(&[input], trace, |it, budget| it[0].permuted(&order, budget))
}

pub fn concat(call: &Call, trace: &mut Trace) -> Result<Operand> {
    let axis = call.axis(0, call.input(0)?.shape().len())?;
    moved(&call.all_inputs()?, trace, |parts, budget| Tensor::joined(parts, axis, budget))
}

pub fn gather(call: &Call, trace: &mut Trace) -> Result<Operand> {
    let input = call.input(0)?;
    let old = input.shape();
    let axis = call.axis(0, old.len())?;
    let indices = call.constant(1)?;
    let places = indices.integers().into_iter().map(|index| place(index, old[axis]));
    let places = places.collect::<Result<Vec<_>>>()?;
    let shape = [&old[..axis], &indices.shape, &old[axis + 1..]].concat();
    moved(&[input], trace, |it, budget| it[0].take(axis, &places, budget)?.reshaped(shape))
}

/// `GatherND`, whose indices each have a place on several of the first axes.
pub fn gather_nd(call: &Call, trace: &mut Trace) -> Result<Operand> {
    only("batch_dims", call.integer("batch_dims", 0)?, 0)?;
    let input = call.input(0)?;
    let indices = call.constant(1)?;
    let (&depth, outer) = indices.shape.split_last().context("its indices have no axes")?;
    let parts = input.shape().split_at_checked(depth).filter(|_| depth > 0);
    let (indexed, rest) = parts.context("its indices do not fit its input")?;
    let flat_place = |index: &[i64]| {
        index
            .iter()
            .zip(indexed)
            .try_fold(0, |flat, (&at, &size)| Ok(flat * size + place(at, size)?))
    };
    let places = indices.integers().chunks(depth).map(flat_place).collect::<Result<Vec<_>>>()?;
    moved(&[input], trace, |it, budget| {
        let table = it[0].reshaped(vec![count(indexed)?, count(rest)?])?;
        table.take(0, &places, budget)?.reshaped([outer, rest].concat())
    })
}

pub fn slice(call: &Call, trace: &mut Trace) -> Result<Operand> {
    let starts = call.list("starts", 1)?.context("it lacks its starts")?;
    let ends = call.list("ends", 2)?.context("it lacks its ends")?;
    let axes = call.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let is_sound = [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len());
    ensure!(is_sound && !steps.contains(&0), "its starts, ends, axes and steps do not fit");
    moved(&[call.input(0)?], trace, |it, budget| {
        let mut tensor = it[0].clone();
        for (at, &step) in steps.iter().enumerate() {
            let axis = place(axes[at], tensor.shape.len())?;
            let size = tensor.shape[axis] as i64;
            let [start, end] =
                [starts[at], ends[at]].map(|it| if it < 0 { it.saturating_add(size) } else { it });
            let stride = step.unsigned_abs() as usize;
            budget.spend(&[size as usize])?;
            let places = if step > 0 {
                Vec::from_iter((start.max(0)..end.min(size)).step_by(stride))
            } else {
                let first = start.max(0).min(size - 1);
                (end.clamp(-1, size) + 1..=first).rev().step_by(stride).collect()
            };
            tensor = tensor.take(axis, &sizes(&places)?, budget)?;
        }
        Ok(tensor)
    })
}

pub fn split(call: &Call, trace: &mut Trace) -> Result<Vec<Operand>> {
    let input = call.input(0)?;
    let axis = call.axis(0, input.shape().len())?;
    let size = trace.budget.spend(&[input.shape()[axis]])?;
    let parts = call.output_count().max(1);
    call.ignore("num_outputs");
    let lengths = match call.list("split", 1)? {
        Some(lengths) => sizes(&lengths)?,
        None => vec![size.div_ceil(parts); parts],
    };
    let mut start = 0;
    let part = |length: usize| {
        let places = Vec::from_iter(start..size.min(start + length));
        start += length;
        moved(&[input], trace, |it, budget| it[0].take(axis, &places, budget))
    };
    lengths.into_iter().take(parts).map(part).collect()
}

pub fn expand(call: &Call, trace: &mut Trace) -> Result<Operand> {
    let input = call.input(0)?;
    let shape = common_shape(input.shape(), &sizes(&call.constant(1)?.integers())?)?;
    Ok(match input.clone() {
        Operand::Constant(tensor) => {
            Operand::Constant(tensor.broadcast(&shape, &mut trace.budget)?)
        }
        Operand::Rows(view) => Operand::Rows(view.broadcast(&shape, trace)?),
        Operand::Lengths { of, axis, floor, .. } if of.shape() == shape => {
            Operand::Lengths { of, axis, floor, shape }
        }
        other => with_shape(&other, shape)?,
    })
}

pub fn tile(call: &Call, trace: &mut Trace) -> Result<Operand> {
    let input = call.input(0)?;
    let repeats = sizes(&call.constant(1)?.integers())?;
    ensure!(repeats.len() == input.shape().len(), "it needs one count for each axis");
    moved(&[input], trace, |it, budget| {
        let mut tensor = it[0].clone();
        for (axis, &copies) in repeats.iter().enumerate().filter(|&(_, &copies)| copies != 1) {
            let size = tensor.shape[axis];
            let places = (0..budget.spend(&[copies, size])?).map(|place| place % size);
            tensor = tensor.take(axis, &Vec::from_iter(places), budget)?;
        }
        Ok(tensor)
    })
}

/// `DepthToSpace` and `SpaceToDepth`, in ONNX's own order of the channels.
pub fn move_blocks(call: &Call, side: usize, trace: &mut Trace) -> Result<Operand> {
    let input = call.input(0)?;
    let &[batch, channels, height, width] = input.shape() else { bail!("it takes images") };
    ensure!((1..1 << 12).contains(&side), "its blocksize is {side}");
    let area = side * side;
    let (parts, order, shape) = match call.operator {
        "DepthToSpace" => (
            [batch, side, side, channels / area, height, width],
            [0, 3, 4, 1, 5, 2],
            [batch, channels / area, height * side, width * side],
        ),
        _ => (
            [batch, channels, height / side, side, width / side, side],
            [0, 3, 5, 1, 2, 4],
            [batch, channels.saturating_mul(area), height / side, width / side],
        ),
    };
    moved(&[input], trace, |it, budget| {
        it[0].reshaped(parts.into())?.permuted(&order, budget)?.reshaped(shape.into())
    })
}
