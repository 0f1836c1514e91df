//! A network with its weights and preprocessing, ready to take rows in the data's units.

use super::torch::TorchThreads;
use super::{ForwardPass, Plan, Preprocess, Weights};
use crate::data::{Dataset, Missing, Precision, Real, Values, collect_in_chunks};
use crate::kernels::{self, Matrix};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use std::sync::Arc;

/// Rows that pass through the layers together. One block runs on the calling thread.
pub const BLOCK: usize = 96;

/// On libtorch a block is larger, up to so many values in its widest layer, to hide the cost of each call.
const ACTIVATIONS_ON_TORCH: usize = 1 << 20;

/// A fitted autoencoder or linear map. A clone shares the weights.
#[derive(Clone)]
pub struct Network {
    preprocess: Preprocess,
    plan: Plan,
    dim: usize,
    weights: Arc<Weights>,
    forward: Arc<ForwardPass>,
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
    /// The sum of the target's squares, which is the error of an output of zeros. It may be too
    /// large for f32.
    pub fn size(&self) -> f64 {
        let square = |&value: &f32| if value.is_nan() { 0.0 } else { f64::from(value).powi(2) };
        // Eight running sums, so that the loop is vectorised.
        let (chunks, rest) = self.target.as_chunks::<8>();
        let mut sums = [0.0; 8];
        for chunk in chunks {
            sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += square(value));
        }
        sums.into_iter().chain(rest.iter().map(square)).sum()
    }

    /// The summed squared error of the cells that are not missing.
    pub fn error(&self) -> f64 {
        kernels::sum_pairs(
            self.target,
            self.output,
            #[inline(always)]
            |target, output| if target.is_nan() { 0.0 } else { (target - output).powi(2) },
        )
    }
}

/// One thread's buffers for a block of rows.
struct Workspace {
    /// The input, the codes, the output and whatever lies between: see [`ForwardPass::buffers`].
    values: Vec<Matrix>,
    targets: Matrix,
}

impl Network {
    pub fn new(preprocess: Preprocess, plan: Plan, weights: Weights) -> Result<Self> {
        let features = preprocess.schema.features();
        let parameters = plan.parameters();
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
            parameters.len() == weights.len(),
            "{} arrays for {} parameters",
            weights.len(),
            parameters.len()
        );
        for (parameter, array) in parameters.iter().zip(&weights) {
            let name = &parameter.name;
            let shape = &parameter.shape;
            ensure!(
                array.shape() == shape,
                "{name} has the shape {:?}, and should have {shape:?}",
                array.shape()
            );
            ensure!(array.iter().all(|value| value.is_finite()), "{name} holds NaN or infinity");
        }
        let forward = ForwardPass::new(&plan, &weights, &preprocess).into();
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

    /// Replaces the lower and upper bounds of the output.
    pub fn with_clamp(mut self, clamp: Option<[Vec<f32>; 2]>) -> Self {
        self.preprocess.clamp = clamp;
        self
    }

    /// Makes a missing cell an error.
    pub fn without_fill(mut self) -> Self {
        self.preprocess.fill = None;
        self
    }

    /// The codes of `rows`, `[rows, dim]` and row-major.
    pub fn encode(&self, data: &Dataset, rows: &[usize]) -> Result<Vec<f32>> {
        let dim = self.dim;
        self.in_blocks(rows, dim, |rows, workspace, out| {
            self.preprocess.gather(data, rows, &mut workspace.values[0], None)?;
            self.forward.encode(&mut workspace.values, data.rows.after(rows));
            for (position, code) in out.chunks_mut(dim).enumerate() {
                code.copy_from_slice(workspace.values[self.forward.code].row(position));
            }
            Ok(())
        })
    }

    /// Rows in the data's units and precision, for `codes` of `dim` columns. With `may_spill`, a
    /// large result goes to a temporary file.
    pub fn decode(&self, codes: &Dataset, may_spill: bool) -> Result<Values<'static>> {
        let rows = &codes.rows.all();
        let width = self.preprocess.schema.width();
        Ok(match self.preprocess.schema.precision {
            Precision::Float32 => {
                Values::F32(collect_in_chunks(rows, width, may_spill, |chunk| {
                    self.decode_as(codes, chunk)
                })?)
            }
            Precision::Float64 => {
                Values::F64(collect_in_chunks(rows, width, may_spill, |chunk| {
                    self.decode_as(codes, chunk)
                })?)
            }
        })
    }

    /// [`Self::decode`] for row-major `codes`, in f64.
    pub fn rebuild(&self, codes: Vec<f32>) -> Result<Vec<f64>> {
        let shape = [codes.len() / self.dim, self.dim];
        let codes = Dataset::new(Values::F32(codes.into()), &shape)?;
        self.decode_as(&codes, &codes.rows.all())
    }

    fn decode_as<T: Real + Default>(&self, codes: &Dataset, rows: &[usize]) -> Result<Vec<T>> {
        let width = self.preprocess.schema.width();
        let given = codes.rows.features();
        let dim = self.dim;
        ensure!(
            given == dim,
            "{}: it has {given} codes a row, and the model has {dim}",
            codes.name
        );
        self.in_blocks(rows, width, |rows, workspace, out| {
            let values = &mut workspace.values;
            values[self.forward.code].set_rows(rows.len());
            for (position, &row) in rows.iter().enumerate() {
                if !codes.rows.read(row, None, values[self.forward.code].row_mut(position)) {
                    codes.check_row(row, Missing::Refuse)?;
                }
            }
            self.forward.decode(values);
            let outputs = self.clamped_outputs(values);
            for (position, columns) in out.chunks_mut(width).enumerate() {
                self.preprocess.restore(outputs.row(position), columns);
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
            let codes = &values[self.forward.code];
            let outputs = &values[values.len() - 1];
            for (position, results) in out.chunks_mut(width).enumerate() {
                let pass = Pass {
                    target: targets.row(position),
                    code: codes.row(position),
                    output: outputs.row(position),
                };
                measure(pass, results);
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
        (0..outputs.rows())
            .for_each(|position| self.preprocess.apply_clamp(outputs.row_mut(position)));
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
        let job = |rows: &[usize], workspace: &mut Workspace, out: &mut [T]| {
            crate::util::workers::check_cancelled()?;
            job(rows, workspace, out)
        };
        let mut results = kernels::on_huge_pages(vec![T::default(); rows.len() * width]);
        let new_workspace = || Workspace {
            values: self.forward.buffers(),
            targets: Matrix::zeros(0, self.plan.inputs),
        };
        if (1..=BLOCK).contains(&rows.len()) {
            job(rows, &mut new_workspace(), &mut results)?;
            return Ok(results);
        }
        if self.forward.is_torch() {
            // libtorch brings its own threads, so the blocks go one after another.
            let _threads = TorchThreads::set(rayon::current_num_threads());
            let mut workspace = new_workspace();
            let widest =
                self.plan.shapes().iter().map(|it| it.iter().product()).fold(1, usize::max);
            let size = (ACTIVATIONS_ON_TORCH / widest).clamp(BLOCK, 4096);
            for (rows, out) in rows.chunks(size).zip(results.chunks_mut(size * width)) {
                job(rows, &mut workspace, out)?;
            }
            return Ok(results);
        }
        // The blocks are of equal size, and each thread gets equally many.
        let count = rows.len().div_ceil(BLOCK).next_multiple_of(rayon::current_num_threads());
        let size = rows.len().div_ceil(count.max(1)).max(1);
        let blocks = rows.par_chunks(size).zip(results.par_chunks_mut(size * width));
        let outcomes =
            blocks.map_init(new_workspace, |workspace, (rows, out)| job(rows, workspace, out));
        outcomes.find_first(Result::is_err).unwrap_or(Ok(()))?;
        Ok(results)
    }
}
