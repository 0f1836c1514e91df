//! Linear layers, recurrent layers and normalisations.

use super::arithmetic::with_constant;
use super::call::{Call, Operand, only};
use super::tensor::{Tensor, common_shape};
use super::trace::{Entry, Trace};
use super::view::{BatchAxis, RowsOf, View};
use anyhow::{Result, bail, ensure};
use serde_json::json;

/// `Gemm` and `MatMul`.
pub fn linear(call: &Call, trace: &mut Trace) -> Result<View> {
    let view = call.view()?;
    let matrix = call.constant(1)?;
    ensure!(
        matrix.shape.len() == 2,
        "it multiplies by an array of {:?}, and not a matrix",
        matrix.shape
    );
    only("transA", call.integer("transA", 0)?, 0)?;
    let mut weight = match call.flag("transB", false)? {
        true => matrix.clone(),
        false => matrix.permuted(&[1, 0], &mut trace.budget)?,
    };
    let alpha = call.float("alpha", 1.0)?;
    let beta = call.float("beta", 1.0)?;
    if alpha != 1.0 {
        trace.budget.spend(&weight.shape)?;
        weight = weight.map(|value| value * alpha);
    }
    let rows = view.rows(trace)?;
    rows.row_axis(view.shape().len() - 1, trace)?;
    ensure!(
        view.shape().last() == Some(&weight.shape[1]),
        "its matrix does not fit {:?}",
        view.shape()
    );
    let entry = Entry::new("Linear", json!({"out_features": weight.shape[0], "bias": false}));
    let step = trace.layer(rows.step, entry.with([weight]))?;
    let output = rows.view_of(step, trace)?;
    let Some(bias) = call.optional_constant(2)? else { return Ok(output) };
    ensure!(common_shape(output.shape(), &bias.shape)? == output.shape(), "its bias does not fit");
    with_constant("Add", RowsOf { step, ..rows }, &bias.map(|value| value * beta), trace)
}

/// `LSTM` and `GRU`. Gives all the steps and the last one, but not an LSTM's cell state.
pub fn recurrent(call: &Call, trace: &mut Trace) -> Result<Vec<Operand>> {
    // ONNX orders an LSTM's gates i, o, f, c and a GRU's z, r, n. PyTorch has i, f, c, o and r, z, n.
    let gates: &[usize] = if call.operator == "LSTM" { &[0, 2, 3, 1] } else { &[1, 0, 2] };
    only("layout", call.integer("layout", 0)?, 0)?;
    only("input_forget", call.integer("input_forget", 0)?, 0)?;
    if call.operator == "GRU" {
        only("linear_before_reset", call.integer("linear_before_reset", 0)?, 1)?;
    }
    let directions = match call.text("direction", "forward")? {
        "bidirectional" => 2,
        other => only("direction", other, "forward").map(|()| 1)?,
    };
    for index in [5, 6] {
        ensure!(
            call.optional_input(index)
                .is_none_or(|it| matches!(it, Operand::Constant(state) if state.is_all(0.0))),
            "it starts from a state that is not zero, which we have no layer for"
        );
    }
    let &[steps, batch, inputs] = call.view()?.shape() else { bail!("it takes sequences") };
    let of_inputs = call.constant(1)?;
    let of_state = call.constant(2)?;
    let biases = call.optional_constant(3)?;
    let width = of_state.shape.last().copied().unwrap_or(0);
    let units = gates.len() * width;
    only("hidden_size", call.integer("hidden_size", width as i64)?, width as i64)?;
    ensure!(
        of_inputs.shape == [directions, units, inputs]
            && of_state.shape == [directions, units, width]
            && biases.is_none_or(|it| it.shape == [directions, 2 * units]),
        "its weights do not fit"
    );
    let mut tensors = Vec::new();
    for direction in 0..directions {
        let parts = [(Some(of_inputs), 0), (Some(of_state), 0), (biases, 0), (biases, units)];
        for (tensor, start) in parts.into_iter().filter_map(|(it, start)| Some((it?, start))) {
            let order =
                gates.iter().flat_map(|gate| start + gate * width..start + (gate + 1) * width);
            let own = tensor.take(0, &[direction], &mut trace.budget)?;
            let own = own.take(1, &Vec::from_iter(order), &mut trace.budget)?;
            tensors.push(own.reshaped(own.shape[1..].to_vec())?);
        }
    }
    let input = call.view()?.step_along(BatchAxis::At(1), trace)?;
    let arguments =
        json!({"hidden_size": width, "bidirectional": directions == 2, "bias": biases.is_some()});
    let step = trace.layer(input, Entry::new(call.operator, arguments).with(tensors))?;

    let all =
        View::of(step, trace).addresses(trace)?.reshaped(vec![batch, steps, directions, width])?;
    let all = all.permuted(&[1, 2, 0, 3], &mut trace.budget)?;
    // The second direction ends at the first step.
    let ends = &[(steps - 1) * directions, 1][..directions];
    let last =
        all.reshaped(vec![steps * directions, batch, width])?.take(0, ends, &mut trace.budget)?;
    Ok([all, last].map(|addresses| Operand::Rows(View::Picked(addresses))).into())
}

/// The inputs from 1 on, each with one value for each of so many `channels`.
fn channel_vectors(call: &Call, count: usize, channels: usize) -> Result<Vec<Tensor>> {
    let vectors =
        (1..=count).map(|index| call.constant(index).cloned()).collect::<Result<Vec<_>>>()?;
    ensure!(
        vectors.iter().all(|it| it.shape == [channels]),
        "its weights do not fit {channels} channels"
    );
    Ok(vectors)
}

pub fn batch_norm(call: &Call, trace: &mut Trace) -> Result<View> {
    ensure!(
        !call.flag("training_mode", false)? && call.output_count() == 1,
        "it is in training mode; export the network after eval()"
    );
    let input = call.view()?.step(trace)?;
    let shape = trace.shape(input);
    let tensors = channel_vectors(call, 4, shape[0])?;
    // It plays no part in the result, and exporters disagree on which share it is.
    call.ignore("momentum");
    let name = if shape.len() == 3 { "BatchNorm2d" } else { "BatchNorm1d" };
    let entry = Entry::new(name, json!({"eps": call.float("epsilon", 1e-5)?}));
    Ok(View::of(trace.layer(input, entry.with(tensors))?, trace))
}

/// `InstanceNormalization` and `GroupNormalization`.
pub fn group_norm(call: &Call, trace: &mut Trace) -> Result<View> {
    let input = call.view()?.step(trace)?;
    let channels = trace.shape(input)[0];
    let mut tensors = channel_vectors(call, 2, channels)?;
    if tensors[0].is_all(1.0) && tensors[1].is_all(0.0) {
        tensors.clear();
    }
    call.ignore("stash_type");
    let arguments = json!({
        "num_groups": call.integer("num_groups", channels as i64)?,
        "eps": call.float("epsilon", 1e-5)?,
        "affine": !tensors.is_empty(),
    });
    Ok(View::of(trace.layer(input, Entry::new("GroupNorm", arguments).with(tensors))?, trace))
}

pub fn layer_norm(call: &Call, trace: &mut Trace) -> Result<View> {
    let view = call.view()?;
    let rank = view.shape().len();
    let first = call.axis(-1, rank)?;
    let rows = view.rows(trace)?;
    (first..rank).try_for_each(|axis| rows.row_axis(axis, trace).map(drop))?;
    let shape = &view.shape()[first..];
    let bias = call.optional_constant(2)?;
    let tensors = [call.constant(1)?].into_iter().chain(bias);
    let tensors =
        tensors.map(|it| it.broadcast(shape, &mut trace.budget)).collect::<Result<Vec<_>>>()?;
    call.ignore("stash_type");
    let arguments = json!({"normalized_shape": shape, "eps": call.float("epsilon", 1e-5)?, "bias": bias.is_some()});
    rows.view_of(trace.layer(rows.step, Entry::new("LayerNorm", arguments).with(tensors))?, trace)
}
