//! The layers that slide over an image or a signal, as ONNX nodes. A `shape` is that of one row of
//! their input.

use super::builder::GraphBuilder;
use crate::nn::{Buffer, Filter, Interpolation, PadMode, Padding, Pool, PoolKind};

impl GraphBuilder<'_> {
    pub fn convolution(
        &mut self,
        operator: &str,
        parameters: &[&str],
        filter: Filter,
        shape: &[usize],
    ) {
        let mut padding = filter.sides(filter.padding);
        if let Some(separate) = filter.separate_padding() {
            self.pad(separate, shape);
            padding.fill(0);
        }
        let groups = Vec::from_iter((filter.groups > 1).then_some(("group", filter.groups as i64)));
        self.apply(operator, parameters, &groups);
        self.set_list("strides", &filter.sides(filter.stride));
        self.set_list("pads", &padding.repeat(2));
        if filter.dilation != [1, 1] {
            self.set_list("dilations", &filter.sides(filter.dilation));
        }
    }

    pub fn transposed_convolution(
        &mut self,
        parameters: &[&str],
        filter: Filter,
        output_padding: [usize; 2],
        shape: &[usize],
    ) {
        if (0..2).all(|axis| output_padding[axis] < filter.stride[axis]) {
            self.convolution("ConvTranspose", parameters, filter, shape);
            return self.set_list("output_padding", &filter.sides(output_padding));
        }
        // Only a dilation allows more, and onnxruntime refuses it. So the whole output is computed,
        // and its ends are then cut or filled with zeros. The bias comes last, to reach those too.
        self.convolution(
            "ConvTranspose",
            &parameters[..1],
            Filter { padding: [0, 0], ..filter },
            shape,
        );
        let amounts = [0, 1].map(|axis| {
            let cut = -(filter.padding[axis] as isize);
            [cut, cut + output_padding[axis] as isize]
        });
        self.pad(Padding { amounts, mode: PadMode::Constant, value: 0.0 }, shape);
        if let Some(bias) = parameters.get(1) {
            let bias = self.along_channels(bias, shape);
            self.apply("Add", &[&bias], &[]);
        }
    }

    /// Takes these `places` along an `axis` of the batch.
    pub fn gather(&mut self, axis: usize, places: &[usize]) {
        let places = self.integers(places);
        self.apply("Gather", &[&places], &[("axis", axis as i64)]);
    }

    pub fn pad(&mut self, padding: Padding, shape: &[usize]) {
        // The batch's axes from the last one on, with the amounts before and after each.
        let axes = (1..=shape.len()).rev().zip(padding.amounts.into_iter().rev());
        // This opset cannot wrap around.
        if padding.mode == PadMode::Circular {
            for (axis, [before, after]) in axes {
                let size = shape[axis - 1] as isize;
                let places = (-before..size + after).map(|place| place.rem_euclid(size) as usize);
                self.gather(axis, &Vec::from_iter(places));
            }
            return;
        }
        let rank = shape.len() + 1;
        let mut amounts = vec![0; 2 * rank];
        for (axis, [before, after]) in axes {
            amounts[axis] = before as i64;
            amounts[rank + axis] = after as i64;
        }
        let amounts = self.constant(2 * rank, Buffer::I64(amounts));
        let value = self.constant_of_shape(Vec::new(), Buffer::F32(vec![padding.value as f32]));
        self.apply("Pad", &[&amounts, &value], &[]);
        match padding.mode {
            PadMode::Reflect => self.set_text("mode", "reflect"),
            PadMode::Replicate => self.set_text("mode", "edge"),
            PadMode::Constant | PadMode::Circular => {}
        }
    }

    pub fn pool(&mut self, pool: Pool, shape: &[usize], output: &[usize]) {
        let Pool { kind, filter, count_include_pad, .. } = pool;
        let [kernel, stride, padding, dilation] =
            [filter.kernel, filter.stride, filter.padding, filter.dilation]
                .map(|it| filter.sides(it));
        // Runtimes differ on `ceil_mode`, so the overhang of the last window is written as padding.
        let overhang = (0..kernel.len()).map(|side| {
            let end =
                (output[side + 1] - 1) * stride[side] + (kernel[side] - 1) * dilation[side] + 1;
            end.saturating_sub(shape[side + 1] + 2 * padding[side])
        });
        let overhang = Vec::from_iter(overhang);
        let mut pads = padding.clone();
        let counts_only_part =
            kind == PoolKind::Average && count_include_pad && overhang.iter().any(|&it| it > 0);
        // An average counts the layer's own padding and not the overhang. A runtime refuses padding
        // that is as large as the kernel, which a dilated maximum may have.
        let is_too_wide =
            (0..kernel.len()).any(|side| padding[side] + overhang[side] >= kernel[side]);
        let mut end_pads =
            Vec::from_iter(padding.iter().zip(&overhang).map(|(own, more)| own + more));
        if counts_only_part || is_too_wide {
            let (value, ends) = match kind {
                PoolKind::Max => (f32::MIN.into(), &end_pads),
                PoolKind::Average => (0.0, &padding),
            };
            let mut amounts = [[0, 0]; 2];
            for (side, amount) in amounts[2 - kernel.len()..].iter_mut().enumerate() {
                *amount = [padding[side] as isize, ends[side] as isize];
            }
            self.pad(Padding { amounts, mode: PadMode::Constant, value }, shape);
            pads.fill(0);
            end_pads = if kind == PoolKind::Max { pads.clone() } else { overhang };
        }
        match kind {
            PoolKind::Max => {
                self.apply("MaxPool", &[], &[]);
                self.set_list("dilations", &dilation);
            }
            PoolKind::Average => {
                let counts_padding = count_include_pad && !counts_only_part;
                self.apply("AveragePool", &[], &[("count_include_pad", counts_padding.into())]);
            }
        }
        self.set_list("kernel_shape", &kernel);
        self.set_list("strides", &stride);
        self.set_list("pads", &[pads, end_pads].concat());
    }

    /// Output `i` of `m` takes the inputs from `⌊i n / m⌋` up to `⌈(i + 1) n / m⌉`, one axis after the other.
    pub fn adaptive_pool(&mut self, kind: PoolKind, shape: &[usize], output: &[usize]) {
        let operator = if kind == PoolKind::Max { "ReduceMax" } else { "ReduceMean" };
        for axis in 1..shape.len() {
            let (size, count) = (shape[axis], output[axis]);
            let input = self.latest.clone();
            let mut windows = Vec::new();
            for place in 0..count {
                let span = place * size / count..((place + 1) * size).div_ceil(count);
                self.latest = self.slice(&input, axis + 1, span);
                self.apply(operator, &[], &[]);
                self.set_list("axes", &[axis + 1]);
                windows.push(self.latest.clone());
            }
            let windows = Vec::from_iter(windows.iter().map(String::as_str));
            self.latest = self.node("Concat", &windows, &[("axis", axis as i64 + 1)]);
        }
    }

    pub fn upsample(
        &mut self,
        mode: Interpolation,
        align_corners: bool,
        shape: &[usize],
        output: &[usize],
    ) {
        let is_whole_factor = shape.iter().zip(output).all(|(old, new)| new.is_multiple_of(*old));
        // Which pixel is nearest then depends on the rounding, so the places are found as PyTorch does.
        if mode == Interpolation::Nearest && !is_whole_factor {
            for axis in 1..shape.len() {
                let step = shape[axis] as f32 / output[axis] as f32;
                let source = |place| ((place as f32 * step) as usize).min(shape[axis] - 1);
                self.gather(axis + 1, &Vec::from_iter((0..output[axis]).map(source)));
            }
            return;
        }
        let input = self.latest.clone();
        let batch = self.node("Shape", &[&input], &[("end", 1)]);
        let row = self.integers(output);
        let sizes = self.node("Concat", &[&batch, &row], &[("axis", 0)]);
        self.apply("Resize", &["", "", &sizes], &[]);
        let (name, coordinates) = match (mode, align_corners) {
            (Interpolation::Nearest, _) => ("nearest", "asymmetric"),
            (Interpolation::Linear, true) => ("linear", "align_corners"),
            (Interpolation::Linear, false) => ("linear", "half_pixel"),
            (Interpolation::Bicubic, true) => ("cubic", "align_corners"),
            (Interpolation::Bicubic, false) => ("cubic", "half_pixel"),
        };
        self.set_text("mode", name);
        self.set_text("coordinate_transformation_mode", coordinates);
        self.set_text("nearest_mode", "floor");
    }
}
