//! A graph's arrays that depend on its input. They may hold the batch on any axis.

use super::rearrange::rearranged;
use super::tensor::{Tensor, count, with_rank};
use super::trace::{StepId, Trace};
use crate::exchange::import::names::Side;
use anyhow::{Context, Result, bail, ensure};

/// An address is a step's index times this, plus a value's place in that step's batch.
const STEP_ADDRESSES: usize = 1 << 32;
const MIXES_ROWS: &str = "it mixes the rows of a batch, or takes them on another axis";

/// Values that steps have given, in some arrangement.
#[derive(Clone)]
pub enum View {
    /// The whole batch of one step, in its own order.
    Whole { step: StepId, shape: Vec<usize> },
    /// The address of each value.
    Picked(Tensor),
}

/// Which axis of a view runs over the batch.
#[derive(Clone, Copy)]
pub enum BatchAxis {
    At(usize),
    /// The first, which also runs over a row's own first axis, as after `x.reshape(-1, features)`.
    Merged,
}

/// A view as the output of one step.
#[derive(Clone, Copy)]
pub struct RowsOf {
    pub step: StepId,
    pub axis: BatchAxis,
}

impl View {
    /// With the batch first.
    pub fn of(step: StepId, trace: &Trace) -> Self {
        Self::Whole { step, shape: [&[trace.batch], trace.shape(step)].concat() }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Whole { shape, .. } | Self::Picked(Tensor { shape, .. }) => shape,
        }
    }

    /// The step that its first value comes from.
    pub fn source(&self) -> Option<StepId> {
        match self {
            Self::Whole { step, .. } => Some(*step),
            Self::Picked(addresses) => Some(*addresses.values.first()? as usize / STEP_ADDRESSES),
        }
    }

    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Self> {
        ensure!(
            count(&shape)? == count(self.shape())?,
            "{:?} cannot become {shape:?}",
            self.shape()
        );
        Ok(match self {
            Self::Whole { step, .. } => Self::Whole { step: *step, shape },
            Self::Picked(addresses) => Self::Picked(addresses.reshaped(shape)?),
        })
    }

    pub fn addresses(&self, trace: &mut Trace) -> Result<Tensor> {
        match self {
            Self::Picked(addresses) => Ok(addresses.clone()),
            Self::Whole { step, shape } => {
                let places = 0..trace.budget.spend(shape)?;
                ensure!(places.end <= STEP_ADDRESSES, "a batch is too large");
                Tensor::new(
                    shape.clone(),
                    places.map(|it| (step * STEP_ADDRESSES + it) as f64).collect(),
                )
            }
        }
    }

    pub fn broadcast(&self, shape: &[usize], trace: &mut Trace) -> Result<Self> {
        if with_rank(self.shape(), shape.len()) == shape {
            return self.reshaped(shape.to_vec());
        }
        Ok(Self::Picked(self.addresses(trace)?.broadcast(shape, &mut trace.budget)?))
    }

    /// Its rows, wherever it has them.
    pub fn rows(&self, trace: &mut Trace) -> Result<RowsOf> {
        let shape = self.shape();
        // An operator on the last axis would take a batch of one row there for a row's own axis.
        let axes = (0..shape.len().saturating_sub(1)).filter(|&axis| shape[axis] == trace.batch);
        let mut refusal = None;
        for axis in Vec::from_iter(axes.map(BatchAxis::At).chain([BatchAxis::Merged])) {
            match self.step_along(axis, trace) {
                Ok(step) => return Ok(RowsOf { step, axis }),
                Err(why) => _ = refusal.get_or_insert(why),
            }
        }
        Err(refusal.context(MIXES_ROWS)?)
    }

    /// The step that gives its rows, which must lie along the first axis.
    pub fn step(&self, trace: &mut Trace) -> Result<StepId> {
        self.step_along(BatchAxis::At(0), trace)
    }

    pub fn step_along(&self, axis: BatchAxis, trace: &mut Trace) -> Result<StepId> {
        let batch = trace.batch;
        let mut row = self.shape().to_vec();
        let outer = match axis {
            BatchAxis::At(axis) if row.get(axis) == Some(&batch) => {
                row.remove(axis);
                row[..axis].iter().product()
            }
            BatchAxis::Merged if row.first().is_some_and(|size| size.is_multiple_of(batch)) => {
                row[0] /= batch;
                1
            }
            _ => bail!(MIXES_ROWS),
        };
        ensure!(!row.is_empty() && !row.contains(&0), "its input has rows of {row:?}");
        if let Self::Whole { step, .. } = *self
            && (outer == 1 || batch == 1)
        {
            return trace.reshape(step, &row);
        }
        let addresses = self.addresses(trace)?;
        let length = trace.budget.spend(&row)?;
        let inner = length / outer;
        let source = self.source().context("its input is empty")?;
        let width = trace.width(source);
        let mut places = Vec::with_capacity(length);
        for (index, &address) in addresses.values.iter().enumerate() {
            let address = address as usize;
            ensure!(
                address / STEP_ADDRESSES == source,
                "its input joins the outputs of several layers, by Concat, which we have no layer for"
            );
            let place = address % STEP_ADDRESSES;
            let in_batch = index / inner % batch;
            if in_batch == 0 {
                places.push(place);
            }
            let in_first_row = places[index / (inner * batch) * inner + index % inner];
            ensure!(in_first_row < width && place == in_batch * width + in_first_row, MIXES_ROWS);
        }
        // The operator that takes these rows may be in the other half than those that arranged them.
        let side = std::mem::replace(&mut trace.side, Side::Unnamed);
        let step = rearranged(trace, source, &places, &row);
        trace.side = side;
        step
    }
}

impl RowsOf {
    /// The output of `step`, with the batch where these rows have it.
    pub fn view_of(self, step: StepId, trace: &mut Trace) -> Result<View> {
        let whole = View::of(step, trace);
        let mut shape = trace.shape(step).to_vec();
        match self.axis {
            BatchAxis::At(0) => Ok(whole),
            BatchAxis::At(axis) => {
                let mut order = Vec::from_iter(1..=shape.len());
                ensure!(axis <= order.len(), MIXES_ROWS);
                order.insert(axis, 0);
                Ok(View::Picked(whole.addresses(trace)?.permuted(&order, &mut trace.budget)?))
            }
            BatchAxis::Merged => {
                shape[0] *= trace.batch;
                whole.reshaped(shape)
            }
        }
    }

    /// An axis of the view, as one of a row.
    pub fn row_axis(self, axis: usize, trace: &Trace) -> Result<usize> {
        match self.axis {
            BatchAxis::At(batch) if axis != batch => Ok(axis - usize::from(axis > batch)),
            BatchAxis::Merged if axis > 0 || trace.batch == 1 => Ok(axis),
            _ => bail!(MIXES_ROWS),
        }
    }

    /// A `constant` that is broadcast over the view, with one axis for each of a row's.
    pub fn row_constant(self, constant: &Tensor, trace: &mut Trace) -> Result<Tensor> {
        const VARIES: &str = "its constant differs between the rows of a batch";
        let rank = trace.shape(self.step).len();
        let BatchAxis::At(axis) = self.axis else {
            let shape = with_rank(&constant.shape, rank);
            ensure!(shape[0] == 1 || trace.batch == 1, VARIES);
            return constant.reshaped(shape);
        };
        let all = constant.reshaped(with_rank(&constant.shape, rank + 1))?;
        let first = all.take(axis, &[0], &mut trace.budget)?;
        ensure!(first.broadcast(&all.shape, &mut trace.budget)?.values == all.values, VARIES);
        let mut shape = first.shape.clone();
        shape.remove(axis);
        first.reshaped(shape)
    }
}
