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
    /// Marks missing cells: a feature that equals one of the values in its row of `na` becomes NaN.
    Blank,
    /// `(x - shift) / scale`.
    Scale,
    /// NaN becomes `fill`, and is then refined along `fill_axes`: see [`Fill`].
    Impute,
    /// Casts to float32.
    Narrow,
    /// Reshapes `[rows, features]` to what the first layer takes.
    Arrange(Layout),
    /// Reshapes the last layer's output back to `[rows, features]`.
    Unravel(Layout),
    /// Within `low` and `high`. The gradient passes straight through.
    Clamp,
    /// Casts to the data's precision.
    Widen,
    /// `x * scale + shift`.
    Unscale,
    /// Each category's one-hot features become the index of their largest (argmax).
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

/// The fitted steps around a network, as a scikit-learn pipeline would hold them: one-hot encoding,
/// scaling and imputation before it, and a clamp and their inverses after it.
#[derive(Clone, Debug, PartialEq)]
pub struct Preprocess {
    pub schema: Schema,
    /// Hides the values that the schema knows to stand for a missing cell, such as -999.
    mask: Mask,
    scaling: Option<Scaling>,
    /// The same scaling, as a multiplication.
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
    pub fn with_mean_fill(mut self, statistics: &Statistics) -> Self {
        let mean = self.scaled(&statistics.mean).into_iter().map(|mean| mean as f32);
        self.fill = Some(Fill::by_mean(mean.collect()));
        self
    }

    /// Drops each bound of the clamp that rows with these `statistics` have passed.
    pub fn without_passed_bounds(mut self, statistics: &Statistics) -> Self {
        let Some([low, high]) = self.clamp.take() else { return self };
        let widened = |mut bounds: Vec<f32>, ends: &[f64], outward: f32| {
            for ((bound, end), &count) in
                bounds.iter_mut().zip(self.scaled(ends)).zip(&statistics.count)
            {
                let excess = outward * (end as f32 - *bound);
                if count > 0.0 && excess > 1e-5 * bound.abs().max(1.0) {
                    *bound = outward * f32::INFINITY;
                }
            }
            bounds
        };
        self.clamp =
            Some([widened(low, &statistics.min, -1.0), widened(high, &statistics.max, 1.0)]);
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
        let scale = |(feature, &value): (usize, &f64)| {
            self.affine
                .as_ref()
                .map_or(value, |affine| (value - affine.shift[feature]) * affine.gain[feature])
        };
        row.iter().enumerate().map(scale).collect()
    }

    /// The network's `value` of a feature, in the data's units.
    pub fn unscaled(&self, feature: usize, value: f32) -> f64 {
        self.scaling().map_or(value.into(), |scaling| {
            f64::from(value) * scaling.scale[feature] + scaling.shift[feature]
        })
    }

    /// The scale of all features, if they have the same one. Errors are then in the data's units.
    pub fn common_scale(&self) -> Option<f64> {
        let Some(Scaling { scale, .. }) = &self.scaling else { return Some(1.0) };
        scale.iter().all(|&other| other == scale[0]).then_some(scale[0])
    }

    /// The factor from a squared error in the network's units to one that is reported.
    pub fn error_factor(&self) -> f64 {
        self.common_scale().unwrap_or(1.0).powi(2)
    }

    /// Writes the scaled features of `row`, with NaN for missing ones. False if any is not finite.
    pub fn target<T: Real>(&self, rows: &Rows, row: usize, out: &mut [T]) -> bool {
        rows.read(row, self.affine.as_ref(), out) & rows.apply_mask(&self.mask, row, out)
    }

    /// A cell in the data's units, with NaN for a sentinel.
    pub fn cell(&self, rows: &Rows, row: usize, column: usize) -> f64 {
        self.mask.cell(column, rows.cell(row, column))
    }

    pub fn has_gaps(&self, rows: &Rows, row: usize) -> bool {
        !rows.is_complete(row) || rows.hidden_by(&self.mask, row).next().is_some()
    }

    /// Fills the gaps of a target, which makes it an input.
    pub fn impute<T: Real>(&self, features: &mut [T]) {
        if let Some(fill) = &self.fill {
            fill.apply(features);
        }
    }

    /// Checks `rows`, and writes them to `inputs` as a network sees them. `targets` gets the same,
    /// but with NaN left in the gaps.
    pub(crate) fn gather(
        &self,
        data: &Dataset,
        rows: &[usize],
        inputs: &mut Matrix,
        mut targets: Option<&mut Matrix>,
    ) -> Result<()> {
        let given = data.rows.features();
        let wanted = inputs.width();
        ensure!(
            given == wanted,
            "{}: it has {given} features a row, and the model takes {wanted}",
            data.name
        );
        inputs.set_rows(rows.len());
        if let Some(targets) = &mut targets {
            targets.set_rows(rows.len());
        }
        for (position, &row) in rows.iter().enumerate() {
            let input = inputs.row_mut(position);
            let complete = self.target(&data.rows, row, input);
            if let Some(targets) = &mut targets {
                targets.row_mut(position).copy_from_slice(input);
            }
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
        // Unlike `any`, a fold has no branch, and so is vectorised.
        let is_far =
            |point: &[f32]| point.iter().fold(false, |far, value| far | (value.abs() > 1e15));
        if let Some(position) = (0..rows.len()).find(|&position| is_far(points.row(position))) {
            bail!(
                "{}: row {} is too far from the others for its distances to be squared in 32 bits",
                data.name,
                rows[position] + 1
            );
        }
        Ok(points)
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
        let unscaled = |feature: usize| self.unscaled(feature, output[feature]);
        let mut feature = 0;
        for (index, column) in columns.iter_mut().enumerate() {
            let levels = self.schema.vocabulary(index).len();
            // Reversed, so that the first of equal levels wins, as in `torch.argmax`.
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
        let has_categories = self.schema.has_categories();
        let is_scaled = self.scaling.is_some();
        let is_float64 = self.schema.precision == Precision::Float64;
        let before = [
            (Flatten, true),
            (OneHot, has_categories),
            (Blank, !self.mask.is_empty()),
            (Scale, is_scaled),
            (Narrow, is_float64),
            (Impute, self.fill.is_some()),
        ];
        let after = [
            (Clamp, self.clamp.is_some()),
            (Widen, is_float64),
            (Unscale, is_scaled),
            (Choose, has_categories),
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
                let first = first?;
                let second = second?;
                ensure!(first.is_some() == second.is_some(), "it has only one of {names}");
                Ok(first.zip(second))
            };
        let narrow =
            |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect::<Vec<_>>();
        let scaling =
            pair(shift, scale, "shift and scale")?.map(|(shift, scale)| Scaling { shift, scale });
        ensure!(
            scaling.iter().flat_map(|scaling| &scaling.scale).all(|scale| scale.is_normal()),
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
