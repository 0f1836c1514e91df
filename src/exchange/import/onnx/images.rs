//! The operators that slide over an image or a signal, pad it or resize it.

use super::call::{Call, only};
use super::tensor::{place, sizes};
use super::trace::{Entry, StepId, Trace};
use super::view::View;
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

/// The geometry of a convolution or a pooling, with one number for each side.
struct Window {
    kernel: Vec<usize>,
    stride: Vec<usize>,
    dilation: Vec<usize>,
    /// The padding at the start of each side, and at its end.
    before: Vec<usize>,
    after: Vec<usize>,
}

impl Window {
    /// On rows with these `sides`. `kernel` is that of its weight, if it has one.
    fn of(call: &Call, sides: &[usize], kernel: Option<&[usize]>) -> Result<Self> {
        let rank = sides.len();
        ensure!(matches!(rank, 1 | 2), "we have it only for signals and images");
        let list = |name, default: Vec<usize>| {
            let values = call.integers(name)?.map_or(Ok(default.clone()), |it| sizes(&it))?;
            ensure!(values.len() == default.len(), "its {name} do not fit its input");
            Ok(values)
        };
        let pads = list("pads", vec![0; 2 * rank])?;
        let mut window = Self {
            kernel: list("kernel_shape", kernel.map_or(vec![0; rank], <[_]>::to_vec))?,
            stride: list("strides", vec![1; rank])?,
            dilation: list("dilations", vec![1; rank])?,
            before: pads[..rank].to_vec(),
            after: pads[rank..].to_vec(),
        };
        ensure!(
            window.kernel.len() == rank
                && kernel.is_none_or(|kernel| kernel == window.kernel)
                && !window.kernel.contains(&0)
                && !window.stride.contains(&0),
            "its kernel does not fit its input"
        );
        match call.text("auto_pad", "NOTSET")? {
            "NOTSET" => {}
            "VALID" if pads.iter().all(|&pad| pad == 0) => {}
            mode @ ("SAME_UPPER" | "SAME_LOWER") if call.operator != "ConvTranspose" => {
                for (side, &size) in sides.iter().enumerate() {
                    let stride = window.stride[side];
                    let total = ((size.div_ceil(stride) - 1) * stride + window.reach(side))
                        .saturating_sub(size);
                    window.before[side] =
                        if mode == "SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
                    window.after[side] = total - window.before[side];
                }
            }
            other => only("auto_pad", other, "NOTSET")?,
        }
        Ok(window)
    }

    fn reach(&self, side: usize) -> usize {
        (self.kernel[side] - 1) * self.dilation[side] + 1
    }

    /// Takes the padding out if PyTorch's layer cannot have it, and gives it as ONNX's `pads`.
    fn take_uneven_padding(&mut self) -> Vec<i64> {
        if self.before == self.after {
            return Vec::new();
        }
        let pads = self.before.iter().chain(&self.after).map(|&pad| pad as i64).collect();
        self.before.fill(0);
        self.after.fill(0);
        pads
    }

    fn entry(&self, stem: &str) -> Entry {
        let mut arguments =
            json!({"kernel_size": self.kernel, "stride": self.stride, "padding": self.before});
        if self.dilation.iter().any(|&dilation| dilation != 1) {
            arguments["dilation"] = json!(self.dilation);
        }
        Entry::new(format!("{stem}{}d", self.kernel.len()), arguments)
    }
}

/// `pads` has the amounts before each of the last one or two axes, and then those after them.
fn padded(
    input: StepId,
    pads: &[i64],
    stem: &str,
    value: f64,
    trace: &mut Trace,
) -> Result<StepId> {
    if pads.iter().all(|&pad| pad == 0) {
        return Ok(input);
    }
    let rank = pads.len() / 2;
    let padding = Vec::from_iter((0..rank).rev().flat_map(|side| [pads[side], pads[rank + side]]));
    let mut entry = Entry::new(format!("{stem}{rank}d"), json!({"padding": padding}));
    if stem == "ConstantPad" {
        entry.arguments["value"] = value.clamp(f32::MIN.into(), f32::MAX.into()).into();
    }
    trace.layer(input, entry)
}

/// `Conv` and `ConvTranspose`.
pub fn convolution(call: &Call, trace: &mut Trace) -> Result<View> {
    let mut step = call.view()?.step(trace)?;
    let shape = trace.shape(step).to_vec();
    let weight = call.constant(1)?;
    let bias = call.optional_constant(2)?;
    let [first, second, ref kernel @ ..] = weight.shape[..] else {
        bail!("its weight has no kernel")
    };
    let mut window = Window::of(call, &shape[1..], Some(kernel))?;
    let groups = sizes(&[call.integer("group", 1)?])?[0];
    let is_transposed = call.operator == "ConvTranspose";
    let grouped = second.saturating_mul(groups);
    let (inputs, outputs) = if is_transposed { (first, grouped) } else { (grouped, first) };
    ensure!(
        inputs == shape[0] && bias.is_none_or(|bias| bias.shape == [outputs]),
        "its weights do not fit {} channels",
        shape[0]
    );
    let uneven = window.take_uneven_padding();
    let mut entry = window.entry(call.operator).with([weight].into_iter().chain(bias).cloned());
    entry.arguments["out_channels"] = outputs.into();
    entry.arguments["bias"] = bias.is_some().into();
    if groups != 1 {
        entry.arguments["groups"] = groups.into();
    }
    if is_transposed {
        if let Some(extra) = call.integers("output_padding")? {
            entry.arguments["output_padding"] = json!(extra);
        }
        // Its padding cuts the output.
        let cuts = Vec::from_iter(uneven.iter().map(|pad| -pad));
        step = padded(trace.layer(step, entry)?, &cuts, "ZeroPad", 0.0, trace)?;
    } else {
        step = padded(step, &uneven, "ZeroPad", 0.0, trace)?;
        step = trace.layer(step, entry)?;
    }
    Ok(View::of(step, trace))
}

/// `MaxPool` and `AveragePool`.
pub fn pool(call: &Call, trace: &mut Trace) -> Result<View> {
    let mut step = call.view()?.step(trace)?;
    let sides = trace.shape(step)[1..].to_vec();
    let mut window = Window::of(call, &sides, None)?;
    let is_max = call.operator == "MaxPool";
    let counts_padding = call.flag("count_include_pad", false)?;
    let mut ceil_mode = call.flag("ceil_mode", false)?;
    // It orders only the indices, which we do not give.
    call.ignore("storage_order");
    let mut wanted = None;
    if window.before != window.after {
        only("ceil_mode", ceil_mode, false)?;
        let side_after = |(side, size): (usize, &usize)| {
            let padded = size + window.before[side] + window.after[side];
            padded.saturating_sub(window.reach(side)) / window.stride[side] + 1
        };
        wanted = Some(Vec::from_iter(sides.iter().enumerate().map(side_after)));
        if is_max || counts_padding {
            let value = if is_max { f64::NEG_INFINITY } else { 0.0 };
            step = padded(step, &window.take_uneven_padding(), "ConstantPad", value, trace)?;
        } else {
            // Padding that is not counted is the overhang of the last window.
            ceil_mode = true;
        }
    }
    let mut entry = window.entry(if is_max { "MaxPool" } else { "AvgPool" });
    entry.arguments["ceil_mode"] = ceil_mode.into();
    if !is_max {
        entry.arguments["count_include_pad"] = counts_padding.into();
    }
    step = trace.layer(step, entry)?;
    ensure!(
        wanted.is_none_or(|sides| sides == trace.shape(step)[1..]),
        "we have no layer for its uneven pads"
    );
    Ok(View::of(step, trace))
}

/// The global poolings, and `ReduceMean` and `ReduceMax` over any axes of a row.
pub fn reduce(call: &Call, trace: &mut Trace) -> Result<View> {
    let view = call.view()?;
    let shape = view.shape();
    let rank = shape.len();
    let axes = match call.operator.starts_with("Global") {
        true => (2..rank as i64).collect(),
        false => call.list("axes", 1)?.unwrap_or_default(),
    };
    call.ignore("noop_with_empty_axes");
    let axes = axes.into_iter().map(|axis| place(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!(!axes.is_empty(), "it mixes the rows of a batch");
    let (reduced, kept): (Vec<_>, Vec<_>) = (0..rank).partition(|axis| axes.contains(axis));
    let order = [&kept[..], &reduced].concat();
    let mut sorted = view.clone();
    if !order.is_sorted() {
        sorted = View::Picked(view.addresses(trace)?.permuted(&order, &mut trace.budget)?);
    }
    ensure!(
        kept.first().is_some_and(|&axis| shape[axis] == trace.batch),
        "it mixes the rows of a batch"
    );
    let mut step = sorted.step(trace)?;
    let is_image = rank == 4 && reduced.len() == 2;
    if !is_image {
        let size = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product();
        step = trace.reshape(step, &[size(&kept[1..]), size(&reduced)])?;
    }
    let kind = if call.operator.contains("Max") { "Max" } else { "Avg" };
    let name = format!("Adaptive{kind}Pool{}d", 1 + usize::from(is_image));
    step = trace.layer(step, Entry::new(name, json!({"output_size": 1})))?;
    let keeps_axes = call.flag("keepdims", true)?;
    let size =
        |axis| if kept.contains(&axis) { Some(shape[axis]) } else { keeps_axes.then_some(1) };
    View::of(step, trace).reshaped((0..rank).filter_map(size).collect())
}

pub fn pad(call: &Call, trace: &mut Trace) -> Result<View> {
    let input = call.view()?.step(trace)?;
    let rank = trace.shape(input).len() + 1;
    let given = call.list("pads", 1)?.context("it lacks its pads")?;
    let axes = call.list("axes", 3)?.unwrap_or_else(|| (0..rank as i64).collect());
    ensure!(given.len() == 2 * axes.len(), "its pads do not fit its input");
    let mut before = vec![0; rank];
    let mut after = vec![0; rank];
    for (index, &axis) in axes.iter().enumerate() {
        before[place(axis, rank)?] = given[index];
        after[place(axis, rank)?] = given[axes.len() + index];
    }
    let stem = match call.text("mode", "constant")? {
        "reflect" => "ReflectionPad",
        "edge" => "ReplicationPad",
        "wrap" => "CircularPad",
        other => only("mode", other, "constant").map(|()| "ConstantPad")?,
    };
    let is_padded = |axis: &usize| before[*axis] != 0 || after[*axis] != 0;
    let first = (0..rank).find(is_padded).unwrap_or(rank - 1);
    ensure!(first > 0 && first + 2 >= rank, "we pad only the last two axes of a row");
    let first = if rank == 4 { 2 } else { first };
    let pads = [&before[first..], &after[first..]].concat();
    Ok(View::of(padded(input, &pads, stem, call.number("value", 2, 0.0)?, trace)?, trace))
}

pub fn resize(call: &Call, trace: &mut Trace) -> Result<View> {
    ensure!(call.opset >= 11, "we have it only from opset 11 on");
    let old = call.view()?.shape();
    let input = call.view()?.step(trace)?;
    let given =
        |index| anyhow::Ok(call.optional_constant(index)?.filter(|it| !it.values.is_empty()));
    // The region and the value beyond it serve only the mode `tf_crop_and_resize`.
    given(1)?;
    call.ignore("extrapolation_value");
    let coordinates = call.text("coordinate_transformation_mode", "half_pixel")?;
    let align_corners = coordinates == "align_corners";
    let new = match (given(2)?, given(3)?) {
        (None, Some(new)) => sizes(&new.integers())?,
        (Some(scales), None) if scales.values.len() == old.len() => {
            let exact = Vec::from_iter(
                old.iter().zip(scales.values.iter()).map(|(&size, by)| size as f64 * by),
            );
            ensure!(
                exact.iter().all(|size| size.fract() < 1e-5),
                "its scales give sizes that are not whole"
            );
            sizes(&Vec::from_iter(exact.iter().map(|&size| size as i64)))?
        }
        _ => bail!("it needs either scales or sizes"),
    };
    ensure!(new.len() == old.len() && new[..2] == old[..2], "we resize only the sides of a row");
    only("antialias", call.integer("antialias", 0)?, 0)?;
    only("exclude_outside", call.integer("exclude_outside", 0)?, 0)?;
    only("keep_aspect_ratio_policy", call.text("keep_aspect_ratio_policy", "stretch")?, "stretch")?;
    let rounding = call.text("nearest_mode", "round_prefer_floor")?;
    let coefficient = call.float("cubic_coeff_a", -0.75)?;
    let is_centred = coordinates == "half_pixel"
        || (coordinates == "pytorch_half_pixel" && !new[2..].contains(&1));
    let is_whole = new.iter().zip(old).all(|(new, old)| new.is_multiple_of(*old));
    let mode = match call.text("mode", "nearest")? {
        "nearest" if (coordinates, rounding) == ("asymmetric", "floor") => "nearest",
        "nearest" if is_centred && is_whole && rounding.starts_with("round") => "nearest",
        "linear" if is_centred || align_corners => "linear",
        "cubic" if is_centred || align_corners => {
            only("cubic_coeff_a", coefficient, -0.75).map(|()| "bicubic")?
        }
        other => {
            bail!("we have no layer for its mode {other:?} with the coordinates {coordinates:?}")
        }
    };
    let arguments = json!({"size": new[2..], "mode": mode, "align_corners": align_corners});
    Ok(View::of(trace.layer(input, Entry::new("Upsample", arguments))?, trace))
}

pub fn pixel_shuffle(call: &Call, factor: usize, trace: &mut Trace) -> Result<View> {
    let input = call.view()?.step(trace)?;
    let entry = Entry::new("PixelShuffle", json!({"upscale_factor": factor}));
    Ok(View::of(trace.layer(input, entry)?, trace))
}
