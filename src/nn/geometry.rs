//! The geometry of the layers that slide over an image or a signal.
//!
//! A signal of `[channels, length]` counts as an image of one line, so each pair here is for the
//! height and the width.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Deref;

/// Serde leaves out a field that has this value.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn one() -> usize {
    1
}

pub(super) fn is_one(value: &usize) -> bool {
    *value == 1
}

fn ones() -> [usize; 2] {
    [1, 1]
}

fn are_ones(values: &[usize; 2]) -> bool {
    *values == ones()
}

/// One number for each axis of a row: its shape, or an order of its axes. Unlike a `Vec`, it is `Copy`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<usize>", into = "Vec<usize>")]
pub struct Axes {
    count: usize,
    values: [usize; Self::MOST],
}

impl Axes {
    const MOST: usize = 5;

    pub fn new(values: &[usize]) -> anyhow::Result<Self> {
        let count = values.len();
        anyhow::ensure!(
            (1..=Self::MOST).contains(&count),
            "a row may have 1 to {} axes, and not {count}",
            Self::MOST
        );
        let mut axes = Self { count, values: [0; _] };
        axes.values[..count].copy_from_slice(values);
        Ok(axes)
    }
}

impl Deref for Axes {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.values[..self.count]
    }
}

impl TryFrom<Vec<usize>> for Axes {
    type Error = anyhow::Error;

    fn try_from(values: Vec<usize>) -> anyhow::Result<Self> {
        Self::new(&values)
    }
}

impl From<Axes> for Vec<usize> {
    fn from(axes: Axes) -> Self {
        axes.to_vec()
    }
}

impl fmt::Debug for Axes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self[..].fmt(out)
    }
}

/// What stands beyond the edge of an image, as in `torch.nn.functional.pad`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PadMode {
    #[default]
    #[serde(alias = "zeros")]
    Constant,
    Reflect,
    Replicate,
    Circular,
}

/// Values added at the edges of a row's last two axes. A negative amount cuts values off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Padding {
    /// `[[top, bottom], [left, right]]`.
    pub amounts: [[isize; 2]; 2],
    pub mode: PadMode,
    /// What a constant padding holds.
    pub value: f64,
}

impl Padding {
    /// The amounts as PyTorch lists them for a row of `rank` axes: those of the last axis first.
    pub fn in_torch_order(self, rank: usize) -> Vec<i64> {
        let [vertical, horizontal] = self.amounts;
        let is_one_axis = rank < 3 && vertical == [0, 0];
        let amounts =
            if is_one_axis { horizontal.to_vec() } else { [horizontal, vertical].concat() };
        amounts.into_iter().map(|amount| amount as i64).collect()
    }

    /// The padded size of the `axis` 0 or 1. `None` if PyTorch would refuse it.
    pub(super) fn side_after(self, axis: usize, size: usize) -> Option<usize> {
        let [before, after] = self.amounts[axis];
        let size = isize::try_from(size).ok()?;
        let allowed = match self.mode {
            PadMode::Constant => 1 - size..=isize::MAX,
            PadMode::Reflect => 0..=size - 1,
            PadMode::Replicate => 0..=isize::MAX,
            PadMode::Circular => 0..=size,
        };
        let padded = size.checked_add(before)?.checked_add(after)?;
        usize::try_from(padded)
            .ok()
            .filter(|_| allowed.contains(&before) && allowed.contains(&after))
    }
}

/// The geometry of a convolution or a pooling.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    #[serde(default = "ones", skip_serializing_if = "are_ones")]
    pub dilation: [usize; 2],
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub groups: usize,
    /// Whether it takes `[channels, length]`, as `nn.Conv1d` does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_1d: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub padding_mode: PadMode,
    /// More padding at the bottom and the right, which `padding="same"` needs for an even kernel.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end_padding: [usize; 2],
}

impl Filter {
    /// On images, with PyTorch's defaults for all else.
    pub fn new(kernel: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Self {
        Self {
            kernel,
            stride,
            padding,
            dilation: ones(),
            groups: 1,
            is_1d: false,
            padding_mode: PadMode::Constant,
            end_padding: [0, 0],
        }
    }

    /// Whether it has no more than a kernel, a stride and a padding of zeros.
    pub fn is_plain(self) -> bool {
        self == Self::new(self.kernel, self.stride, self.padding)
    }

    /// The part of a `pair` that PyTorch takes: for a signal, only the width.
    pub fn sides(self, pair: [usize; 2]) -> Vec<usize> {
        pair[usize::from(self.is_1d)..].to_vec()
    }

    /// The padding as a step before the filter, if the filter cannot apply it by itself.
    pub fn separate_padding(self) -> Option<Padding> {
        let is_separate = self.padding_mode != PadMode::Constant || self.end_padding != [0, 0];
        let amounts = [0, 1].map(|axis| {
            let before = self.padding[axis];
            [before as isize, before.saturating_add(self.end_padding[axis]) as isize]
        });
        is_separate.then_some(Padding { amounts, mode: self.padding_mode, value: 0.0 })
    }

    /// How far the kernel reaches along an `axis`. All this arithmetic is checked, since the sizes
    /// may come from a file.
    fn reach(self, axis: usize) -> Option<usize> {
        let gaps = self.kernel[axis].checked_sub(1)?.checked_mul(self.dilation[axis])?;
        gaps.checked_add(1).filter(|_| self.dilation[axis] > 0 && self.stride[axis] > 0)
    }

    /// The places of the kernel along an `axis` of this `size`. With `ceil_mode`, the last may
    /// overhang, as long as it starts before the padding at the end.
    pub(super) fn side_after(self, axis: usize, size: usize, ceil_mode: bool) -> Option<usize> {
        let padded = match self.separate_padding() {
            Some(padding) => padding.side_after(axis, size)?,
            None => self.padding[axis].checked_mul(2)?.checked_add(size)?,
        };
        let stride = self.stride[axis];
        let reach = self.reach(axis)?;
        let overhang = if ceil_mode { stride - 1 } else { 0 };
        let last = padded.checked_add(overhang)?.checked_sub(reach)? / stride;
        let starts_too_late = ceil_mode && last * stride >= size + self.padding[axis];
        Some(last + usize::from(!starts_too_late))
    }

    /// The size that a transposed convolution gives along an `axis`.
    pub(super) fn transposed_side(self, axis: usize, size: usize, extra: usize) -> Option<usize> {
        let spread = (size - 1).checked_mul(self.stride[axis])?.checked_add(self.reach(axis)?)?;
        let side = spread.checked_add(extra)?.checked_sub(self.padding[axis].checked_mul(2)?)?;
        let is_allowed = extra < self.stride[axis].max(self.dilation[axis]);
        (is_allowed && self.separate_padding().is_none()).then_some(side)
    }
}

/// What a pooling takes of each window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolKind {
    Max,
    Average,
}

/// `nn.MaxPool2d`, `nn.AvgPool2d`, or their kin for signals.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub kind: PoolKind,
    #[serde(flatten)]
    pub filter: Filter,
    pub ceil_mode: bool,
    /// Whether an average counts the padding's zeros.
    pub count_include_pad: bool,
}

/// How `nn.Upsample` finds a value between the pixels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    Nearest,
    #[serde(alias = "bilinear")]
    Linear,
    Bicubic,
}
