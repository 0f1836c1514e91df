//! What happens between the data's own units and the network.

use super::{Fill, Layout, Scaling};
use crate::data::{Affine, Dataset, Mask, Missing, Precision, Real, Rows, Schema, Statistics};
use crate::kernels::Matrix;
use anyhow::{Result, bail, ensure};
use ndarray::Array2;

/// A step before the encoder or after the decoder. Every exporter writes each of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// To `[rows, columns]`, in the data's precision.
    Flatten,
    /// Feature `j` is column `source[j]`, or where `level[j] >= 0` whether that column equals it.
    OneHot,
    /// A feature that equals one of the values in its row of `na` becomes NaN.
    Blank,
    /// `(x - shift) / scale`.
    Scale,
    /// NaN becomes `fill`, and is then refined along `fill_axes`: see [`Fill`].
    Impute,
    /// To float32.
    Narrow,
    /// From `[rows, features]` to what the first layer takes.
    Arrange(Layout),
    /// Back from there.
    Unravel(Layout),
    /// Within `low` and `high`. The gradient passes straight through.
    Clamp,
    /// To the data's precision.
    Widen,
    /// `x * scale + shift`.
    Unscale,
    /// Each category's features become the index of their largest.
    Choose,
    /// To the fitted shape.
    Reshape,
}

/// A named constant that an [`Operation`] uses.
#[derive(Clone, Debug, PartialEq)]
pub enum Buffer {
    F32(Vec<f32>),
    F64(Vec<f64>),
    I64(Vec<i64>),
}

impl Buffer {
    pub fn count(&self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
            Self::I64(values) => values.len(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Preprocess {
    pub schema: Schema,
    /// Of the schema's sentinels.
    mask: Mask,
    scaling: Option<Scaling>,
    affine: Option<Affine>,
    /// What the network sees for a missing cell, if it takes them.
    pub fill: Option<Fill>,
    /// The lower and upper bounds of the network's output.
    pub clamp: Option<[Vec<f32>; 2]>,
}

impl Preprocess {
    /// Every key that [`Self::buffers`] may give.
    pub const BUFFERS: [&str; 9] =
        ["shift", "scale", "fill", "fill_axes", "low", "high", "source", "level", "na"];
    /// The buffers that have a row of values for each feature, and not just one.
    pub const MATRICES: [&str; 2] = ["fill_axes", "na"];

    pub fn new(schema: Schema, scaling: Option<Scaling>) -> Self {
        Self {
            mask: Mask::of_sentinels(&schema),
            schema,
            affine: scaling.as_ref().map(Scaling::affine),
            scaling,
            fill: None,
            clamp: None,
        }
    }

    /// Lets missing cells in, as their feature's mean.
    pub fn filling(mut self, statistics: &Statistics) -> Self {
        let mean = self.scaled(&statistics.mean).into_iter().map(|mean| mean as f32);
        self.fill = Some(Fill::by_mean(mean.collect()));
        self
    }

    /// Drops each bound of the clamp that rows with these `statistics` have passed.
    pub fn admitting(mut self, statistics: &Statistics) -> Self {
        let ends = [&statistics.min, &statistics.max].map(|end| self.scaled(end));
        for ((bounds, ends), outward) in self.clamp.iter_mut().flatten().zip(ends).zip([-1.0, 1.0])
        {
            for ((bound, end), &count) in bounds.iter_mut().zip(ends).zip(&statistics.count) {
                if count > 0.0 && outward * (end as f32 - *bound) > 1e-5 * bound.abs().max(1.0) {
                    *bound = outward * f32::INFINITY;
                }
            }
        }
        self
    }

    /// What becomes of a missing cell.
    pub fn missing(&self) -> Missing {
        if self.fill.is_some() { Missing::Fill } else { Missing::Refuse }
    }

    pub fn scaling(&self) -> Option<&Scaling> {
        self.scaling.as_ref()
    }

    /// One row of features, as the network would see it.
    pub fn scaled(&self, row: &[f64]) -> Vec<f64> {
        let scale = |(at, &value): (usize, &f64)| {
            self.affine.as_ref().map_or(value, |it| (value - it.shift[at]) * it.gain[at])
        };
        row.iter().enumerate().map(scale).collect()
    }

    /// The network's `value` of a feature, in the data's units.
    pub fn unscaled(&self, feature: usize, value: f32) -> f64 {
        self.scaling()
            .map_or(value.into(), |it| f64::from(value) * it.scale[feature] + it.shift[feature])
    }

    /// The scale of all features, if they have the same one. Errors are then in the data's units.
    pub fn common_scale(&self) -> Option<f64> {
        let Some(Scaling { scale, .. }) = &self.scaling else { return Some(1.0) };
        scale.iter().all(|&it| it == scale[0]).then_some(scale[0])
    }

    /// What turns a squared error as the network sees it into one that is reported.
    pub fn error_factor(&self) -> f64 {
        self.common_scale().unwrap_or(1.0).powi(2)
    }

    /// Writes the scaled features of `row`, with NaN for missing ones. False if any is not finite.
    pub fn target<T: Real>(&self, rows: &Rows, row: usize, out: &mut [T]) -> bool {
        rows.read(row, self.affine.as_ref(), out) & self.mask.apply(rows, row, out)
    }

    /// A cell in the data's units, with NaN for a sentinel.
    pub fn cell(&self, rows: &Rows, row: usize, column: usize) -> f64 {
        self.mask.cell(column, rows.cell(row, column))
    }

    pub fn has_gaps(&self, rows: &Rows, row: usize) -> bool {
        !rows.is_complete(row) || self.mask.hidden(rows, row).next().is_some()
    }

    /// Turns a target into an input.
    pub fn impute<T: Real>(&self, features: &mut [T]) {
        self.fill.iter().for_each(|fill| fill.apply(features));
    }

    /// Checks `rows`, and writes them as a network sees them. `targets` keep their gaps.
    pub(crate) fn gather(
        &self,
        data: &Dataset,
        rows: &[usize],
        inputs: &mut Matrix,
        mut targets: Option<&mut Matrix>,
    ) -> Result<()> {
        let (given, wanted) = (data.rows.features(), inputs.width());
        ensure!(
            given == wanted,
            "{}: it has {given} features a row, and the model takes {wanted}",
            data.name
        );
        inputs.set_rows(rows.len());
        targets.iter_mut().for_each(|targets| targets.set_rows(rows.len()));
        for (at, &row) in rows.iter().enumerate() {
            let input = inputs.row_mut(at);
            let complete = self.target(&data.rows, row, input);
            targets.iter_mut().for_each(|targets| targets.row_mut(at).copy_from_slice(input));
            if !complete {
                self.impute(input);
                if !Real::are_in_range(input) {
                    data.check_row(row, self.missing())?;
                    bail!(
                        "{}: row {} is too far from the fitted rows for 32-bit numbers",
                        data.name,
                        row + 1
                    );
                }
            }
        }
        Ok(())
    }

    /// `rows` as points whose squared distances can be taken.
    pub(crate) fn points(&self, data: &Dataset, rows: &[usize]) -> Result<Matrix> {
        let mut points = Matrix::zeros(0, self.schema.features());
        self.gather(data, rows, &mut points, None)?;
        let far = (0..rows.len())
            .find(|&at| points.row(at).iter().fold(false, |far, value| far | (value.abs() > 1e15)));
        far.map_or(Ok(points), |at| {
            bail!(
                "{}: row {} is too far from the others for its distances to be squared in 32 bits",
                data.name,
                rows[at] + 1
            )
        })
    }

    pub fn apply_clamp(&self, output: &mut [f32]) {
        let Some([low, high]) = &self.clamp else { return };
        crate::kernels::vectorised(
            #[inline(always)]
            || {
                for ((value, &low), &high) in output.iter_mut().zip(low).zip(high) {
                    let raised = if *value < low { low } else { *value };
                    *value = if raised > high { high } else { raised };
                }
            },
        )
    }

    /// Writes the columns, in the data's units, that a clamped output stands for.
    pub fn restore<T: Real>(&self, output: &[f32], columns: &mut [T]) {
        if columns.len() == output.len() && !self.schema.has_categories() {
            let pairs = columns.iter_mut().zip(output);
            return crate::kernels::vectorised(
                #[inline(always)]
                || {
                    let Some(Scaling { shift, scale }) = &self.scaling else {
                        return pairs
                            .for_each(|(column, &value)| *column = T::narrow(value.into()));
                    };
                    for (((column, &value), shift), scale) in pairs.zip(shift).zip(scale) {
                        *column = T::narrow(f64::from(value) * scale + shift);
                    }
                },
            );
        }
        let unscaled = |at: usize| self.unscaled(at, output[at]);
        let mut feature = 0;
        for (at, column) in columns.iter_mut().enumerate() {
            let levels = self.schema.vocabulary(at).len();
            let likeliest = (0..levels)
                .rev()
                .max_by(|a, b| unscaled(feature + a).total_cmp(&unscaled(feature + b)));
            *column = T::narrow(likeliest.map_or_else(|| unscaled(feature), |level| level as f64));
            feature += levels.max(1);
        }
    }

    /// The steps before the encoder, and those after the decoder.
    pub fn operations(&self) -> [Vec<Operation>; 2] {
        use Operation::*;
        let (categories, scaled) = (self.schema.has_categories(), self.scaling.is_some());
        let double = self.schema.precision == Precision::Float64;
        let before = [
            (Flatten, true),
            (OneHot, categories),
            (Blank, !self.mask.is_empty()),
            (Scale, scaled),
            (Narrow, double),
            (Impute, self.fill.is_some()),
        ];
        let after = [
            (Clamp, self.clamp.is_some()),
            (Widen, double),
            (Unscale, scaled),
            (Choose, categories),
            (Reshape, self.schema.shape.len() > 1),
        ];
        [&before[..], &after]
            .map(|steps| steps.iter().filter(|(_, used)| *used).map(|(step, _)| *step).collect())
    }

    /// The constants of [`Self::operations`], by their keys in the state dict.
    pub fn buffers(&self) -> Vec<(&'static str, Buffer)> {
        let mut buffers = Vec::new();
        if self.schema.has_categories() {
            let features = |(column, span): (usize, std::ops::Range<usize>)| {
                let numeric = self.schema.vocabulary(column).is_empty();
                (0..span.len() as i64)
                    .map(move |level| (column as i64, if numeric { -1 } else { level }))
            };
            let (source, level) =
                self.schema.spans().into_iter().enumerate().flat_map(features).unzip();
            buffers.extend([("source", Buffer::I64(source)), ("level", Buffer::I64(level))]);
        }
        let precise = |values: &[f64]| match self.schema.precision {
            Precision::Float32 => Buffer::F32(values.iter().map(|&value| value as f32).collect()),
            Precision::Float64 => Buffer::F64(values.to_vec()),
        };
        if !self.mask.is_empty() {
            buffers.push(("na", precise(&self.mask.sentinel_table(self.schema.features()))));
        }
        if let Some(Scaling { shift, scale }) = &self.scaling {
            buffers.extend([("shift", precise(shift)), ("scale", precise(scale))]);
        }
        if let Some(Fill { mean, axes }) = &self.fill {
            let axes = axes.iter().copied().collect();
            buffers.extend([("fill", Buffer::F32(mean.clone())), ("fill_axes", Buffer::F32(axes))]);
        }
        if let Some([low, high]) = self.clamp.clone() {
            buffers.extend([("low", Buffer::F32(low)), ("high", Buffer::F32(high))]);
        }
        buffers
    }

    /// The inverse of [`Self::buffers`]. `buffer` gives the values under a key, if there are any.
    pub fn from_buffers(
        schema: Schema,
        mut buffer: impl FnMut(&str) -> Option<Vec<f64>>,
    ) -> Result<Self> {
        let features = schema.features();
        let mut take = |name: &str| {
            let values = buffer(name);
            let length = values.as_ref().map_or(features, Vec::len);
            let fits = length == features
                || (Self::MATRICES.contains(&name) && length.is_multiple_of(features));
            ensure!(fits, "{name:?} has {length} values, and the model has {features} features");
            ensure!(!values.iter().flatten().any(|value| value.is_nan()), "{name:?} holds NaN");
            Ok(values)
        };
        let [shift, scale, fill, axes, low, high, ..] = Self::BUFFERS.map(&mut take);
        let pair =
            |first: Result<Option<Vec<f64>>>, second: Result<Option<Vec<f64>>>, names: &str| {
                let (first, second) = (first?, second?);
                ensure!(first.is_some() == second.is_some(), "it has only one of {names}");
                Ok(first.zip(second))
            };
        let narrow =
            |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect::<Vec<_>>();
        let scaling =
            pair(shift, scale, "shift and scale")?.map(|(shift, scale)| Scaling { shift, scale });
        ensure!(
            scaling.iter().flat_map(|it| &it.scale).all(|scale| scale.is_normal()),
            "scale holds zero or infinity"
        );
        let clamp = pair(low, high, "low and high")?.map(|(low, high)| [narrow(low), narrow(high)]);
        let fill = pair(fill, axes, "fill and fill_axes")?.map(|(mean, axes)| {
            let axes = Array2::from_shape_vec((features, axes.len() / features), narrow(axes));
            axes.map(|axes| Fill { mean: narrow(mean), axes })
        });
        Ok(Self { fill: fill.transpose()?, clamp, ..Self::new(schema, scaling) })
    }
}
