//! A network with its weights and preprocessing, ready to take rows in the data's units.

use super::torch::TorchThreads;
use super::{Forward, Plan, Preprocess, Weights};
use crate::data::{Dataset, Missing, Precision, Real, Values, in_waves};
use crate::kernels::{self, Matrix};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use std::sync::Arc;

/// Rows that pass through the layers together. One block runs on the calling thread.
pub const BLOCK: usize = 96;

#[derive(Clone)]
pub struct Network {
    preprocess: Preprocess,
    plan: Plan,
    dim: usize,
    weights: Arc<Weights>,
    forward: Arc<Forward>,
}

/// One row on its way through the whole network, in the network's units.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    /// NaN where a cell is missing.
    pub target: &'a [f32],
    pub code: &'a [f32],
    pub output: &'a [f32],
}

impl Pass<'_> {
    /// The error of an output of zeros, which may be too large for f32.
    pub fn size(&self) -> f64 {
        let square = |&value: &f32| if value.is_nan() { 0.0 } else { f64::from(value).powi(2) };
        let ((eights, rest), mut sums) = (self.target.as_chunks::<8>(), [0.0; 8]);
        for eight in eights {
            sums.iter_mut().zip(eight).for_each(|(sum, value)| *sum += square(value));
        }
        sums.into_iter().chain(rest.iter().map(square)).sum()
    }

    /// The squared error of the cells that are there.
    pub fn error(&self) -> f64 {
        kernels::sum_pairs(
            self.target,
            self.output,
            #[inline(always)]
            |target, output| if target.is_nan() { 0.0 } else { (target - output).powi(2) },
        )
    }
}

struct Workspace {
    values: Vec<Matrix>,
    targets: Matrix,
}

impl Network {
    pub fn new(preprocess: Preprocess, plan: Plan, weights: Weights) -> Result<Self> {
        let (features, table) = (preprocess.schema.features(), plan.parameters());
        ensure!(
            plan.inputs == features && plan.outputs() == features,
            "the network maps {} values to {}, and the rows have {features}",
            plan.inputs,
            plan.outputs()
        );
        ensure!(
            !plan.encoder.is_empty() && !plan.decoder.is_empty(),
            "the encoder or the decoder has no layers"
        );
        ensure!(
            table.len() == weights.len(),
            "{} arrays for {} parameters",
            weights.len(),
            table.len()
        );
        for (parameter, array) in table.iter().zip(&weights) {
            let (name, shape) = (&parameter.name, &parameter.shape);
            ensure!(
                array.shape() == shape,
                "{name} has the shape {:?}, and should have {shape:?}",
                array.shape()
            );
            ensure!(array.iter().all(|value| value.is_finite()), "{name} holds NaN or infinity");
        }
        let forward = Forward::new(&plan, &weights, &preprocess).into();
        Ok(Self { preprocess, dim: plan.dim(), plan, weights: weights.into(), forward })
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    pub fn preprocess(&self) -> &Preprocess {
        &self.preprocess
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    pub fn with_clamp(mut self, clamp: Option<[Vec<f32>; 2]>) -> Self {
        self.preprocess.clamp = clamp;
        self
    }

    /// Makes a missing cell an error.
    pub fn without_fill(mut self) -> Self {
        self.preprocess.fill = None;
        self
    }

    /// `[rows, dim]`, row-major.
    pub fn encode(&self, data: &Dataset, rows: &[usize]) -> Result<Vec<f32>> {
        let dim = self.dim;
        self.in_blocks(rows, dim, |rows, space, out| {
            self.preprocess.gather(data, rows, &mut space.values[0], None)?;
            self.forward.encode(&mut space.values, data.rows.after(rows));
            for (at, code) in out.chunks_mut(dim).enumerate() {
                code.copy_from_slice(space.values[self.forward.code].row(at));
            }
            Ok(())
        })
    }

    /// Rows in the data's units and precision, for `codes` of `dim` columns. If it `spools`, many
    /// rows go to a temporary file.
    pub fn decode(&self, codes: &Dataset, spools: bool) -> Result<Values<'static>> {
        let (rows, width) = (&codes.rows.all(), self.preprocess.schema.width());
        Ok(match self.preprocess.schema.precision {
            Precision::Float32 => {
                Values::F32(in_waves(rows, width, spools, |it| self.decode_as(codes, it))?)
            }
            Precision::Float64 => {
                Values::F64(in_waves(rows, width, spools, |it| self.decode_as(codes, it))?)
            }
        })
    }

    /// [`Self::decode`] for row-major `codes`, in f64.
    pub fn rebuild(&self, codes: Vec<f32>) -> Result<Vec<f64>> {
        let shape = [codes.len() / self.dim, self.dim];
        self.decode_as(
            &Dataset::new(Values::F32(codes.into()), &shape)?,
            &Vec::from_iter(0..shape[0]),
        )
    }

    fn decode_as<T: Real + Default>(&self, codes: &Dataset, rows: &[usize]) -> Result<Vec<T>> {
        let (width, given, dim) = (self.preprocess.schema.width(), codes.rows.features(), self.dim);
        ensure!(
            given == dim,
            "{}: it has {given} codes a row, and the model has {dim}",
            codes.name
        );
        self.in_blocks(rows, width, |rows, space, out| {
            let values = &mut space.values;
            values[self.forward.code].set_rows(rows.len());
            for (at, &row) in rows.iter().enumerate() {
                if !codes.rows.read(row, None, values[self.forward.code].row_mut(at)) {
                    codes.check_row(row, Missing::Refuse)?;
                }
            }
            self.forward.decode(values);
            let outputs = self.clamped_outputs(values);
            for (at, columns) in out.chunks_mut(width).enumerate() {
                self.preprocess.restore(outputs.row(at), columns);
            }
            Ok(())
        })
    }

    /// Sends `rows` through the whole network, and lets `measure` write `width` results for each.
    pub fn measure<T: Clone + Default + Send>(
        &self,
        data: &Dataset,
        rows: &[usize],
        width: usize,
        measure: impl Fn(Pass, &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        self.in_blocks(rows, width, |rows, Workspace { values, targets }, out| {
            self.preprocess.gather(data, rows, &mut values[0], Some(targets))?;
            self.forward.encode(values, data.rows.after(rows));
            self.forward.decode(values);
            self.clamped_outputs(values);
            let (codes, outputs) = (&values[self.forward.code], &values[values.len() - 1]);
            for (at, results) in out.chunks_mut(width).enumerate() {
                measure(
                    Pass { target: targets.row(at), code: codes.row(at), output: outputs.row(at) },
                    results,
                );
            }
            Ok(())
        })
    }

    /// Each row's squared error, in the data's units if all columns share one scale.
    pub fn errors(&self, data: &Dataset, rows: &[usize]) -> Result<Vec<f64>> {
        let factor = self.preprocess.error_factor();
        self.measure(data, rows, 1, |pass, error| error[0] = pass.error() * factor)
    }

    fn clamped_outputs<'a>(&self, values: &'a mut [Matrix]) -> &'a Matrix {
        let outputs = &mut values[values.len() - 1];
        (0..outputs.rows()).for_each(|at| self.preprocess.apply_clamp(outputs.row_mut(at)));
        outputs
    }

    /// Runs `job` on blocks of `rows` in parallel, each with its part of the results. Of several
    /// errors, that of the first row is given.
    fn in_blocks<T: Clone + Default + Send>(
        &self,
        rows: &[usize],
        width: usize,
        job: impl Fn(&[usize], &mut Workspace, &mut [T]) -> Result<()> + Sync,
    ) -> Result<Vec<T>> {
        let job = |rows: &[usize], space: &mut Workspace, out: &mut [T]| {
            crate::util::workers::check_cancelled()?;
            job(rows, space, out)
        };
        let mut results = kernels::on_huge_pages(vec![T::default(); rows.len() * width]);
        let workspace = || Workspace {
            values: self.forward.buffers(),
            targets: Matrix::zeros(0, self.plan.inputs),
        };
        if (1..=BLOCK).contains(&rows.len()) {
            return job(rows, &mut workspace(), &mut results).map(|()| results);
        }
        if self.forward.is_torch() {
            let (_threads, mut space) =
                (TorchThreads::set(rayon::current_num_threads()), workspace());
            let mut blocks = rows.chunks(BLOCK).zip(results.chunks_mut(BLOCK * width));
            return blocks.try_for_each(|(rows, out)| job(rows, &mut space, out)).map(|()| results);
        }
        // Even blocks, and as many for each thread.
        let count = rows.len().div_ceil(BLOCK).next_multiple_of(rayon::current_num_threads());
        let size = rows.len().div_ceil(count.max(1)).max(1);
        let blocks = rows.par_chunks(size).zip(results.par_chunks_mut(size * width));
        let outcomes = blocks.map_init(workspace, |space, (rows, out)| job(rows, space, out));
        outcomes.find_first(Result::is_err).unwrap_or(Ok(()))?;
        Ok(results)
    }
}
