//! Batches that are made on the GPU, with their shifts and their noise. See `batches.cu`.

use super::{DEVICE, Gpu, Grid, Program, address, address_of_shape, send};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use tch::{Kind, Tensor};

/// The keys of one step's noise, from which each row takes its child.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BatchKeys {
    pub shift: u64,
    pub binarization: u64,
    pub corruption: u64,
    pub code: u64,
}

const KEY_COUNT: usize = size_of::<BatchKeys>() / size_of::<u64>();

/// Batches of one size: for each its keys, and then its rows.
#[derive(Default)]
pub struct BatchSchedule {
    lines: Vec<i64>,
    batch_size: usize,
    highest_row: usize,
}

impl BatchSchedule {
    pub fn push(&mut self, keys: BatchKeys, rows: &[usize]) {
        assert!(self.lines.is_empty() || rows.len() == self.batch_size);
        self.batch_size = rows.len();
        self.highest_row = rows.iter().copied().fold(self.highest_row, usize::max);
        self.lines.extend_from_slice(bytemuck::cast_slice(&[keys]));
        self.lines.extend(rows.iter().map(|&row| row as i64));
    }

    fn steps(&self) -> usize {
        self.lines.len() / (KEY_COUNT + self.batch_size)
    }
}

/// Ways to move an image. A moved feature is `row[source] * gain + offset`.
pub struct MoveTable {
    /// Each is `[moves, features]`.
    sources: Tensor,
    gains: Tensor,
    offsets: Tensor,
    /// Of the rows that are moved.
    share: f64,
}

impl MoveTable {
    pub fn new(
        features: usize,
        sources: &[u32],
        gains: &[f32],
        offsets: &[f32],
        share: f64,
    ) -> Self {
        assert!(sources.iter().all(|&source| (source as usize) < features));
        let table = |values: Tensor| values.view([-1, features as i64]).to(DEVICE);
        Self {
            sources: table(Tensor::from_slice::<i32>(bytemuck::cast_slice(sources))),
            gains: table(Tensor::from_slice(gains)),
            offsets: table(Tensor::from_slice(offsets)),
            share,
        }
    }
}

/// The noise that `batches.cu` puts on a batch's inputs.
pub enum CorruptionTable {
    Gaussian {
        deviation: f32,
    },
    /// A `share` of the cells take one of two rows' values, each as often.
    Replace {
        share: f32,
        by: [Tensor; 2],
    },
}

/// The rows, and what is done to them on their way into a batch.
pub struct BatchRecipe<'a> {
    /// `[rows, features]`.
    pub inputs: &'a Tensor,
    /// The same with NaN in the gaps, if there are any.
    pub targets: Option<&'a Tensor>,
    pub moves: Option<&'a MoveTable>,
    pub binarizes: bool,
    pub corruption: Option<&'a CorruptionTable>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Batches {
    all_inputs: u64,
    all_targets: u64,
    schedule: u64,
    inputs: u64,
    targets: u64,
    code_noise: u64,
    move_tables: [u64; 3],
    replacements: [u64; 2],
    step_stride: i64,
    row_stride: i64,
    shifted_share: f64,
    features: u32,
    codes: u32,
    moves: u32,
    binarizes: u32,
    corruption: u32,
    amount: f32,
}

impl Gpu {
    /// Fills `inputs` and `targets`, which are `[steps, batch size, features]` and may be views of
    /// padded tensors. Also fills `code_noise` as [`Self::make_code_noise`] does.
    pub fn make_batches(
        &mut self,
        recipe: &BatchRecipe,
        schedule: &BatchSchedule,
        inputs: &Tensor,
        targets: Option<&Tensor>,
        code_noise: Option<&Tensor>,
    ) -> Result<()> {
        let (rows, features) = recipe.inputs.size2()?;
        assert!((schedule.highest_row as i64) < rows);
        let shape = [schedule.steps() as i64, schedule.batch_size as i64, features];
        let strides = inputs.stride();
        let output = |tensor: &Tensor| {
            assert!(tensor.size() == shape && tensor.stride() == strides && strides[2] == 1);
            address(tensor, Kind::Float)
        };
        let whole = |tensor: &Tensor| address_of_shape(tensor, Kind::Float, &[rows, features]);
        let mut job = Batches {
            all_inputs: whole(recipe.inputs),
            all_targets: recipe.targets.map_or(0, whole),
            inputs: output(inputs),
            targets: targets.map_or(0, output),
            step_stride: strides[0],
            row_stride: strides[1],
            features: features as u32,
            binarizes: recipe.binarizes.into(),
            ..Batches::zeroed()
        };
        if let Some(MoveTable { sources, gains, offsets, share }) = recipe.moves {
            let shape = [sources.size()[0], features];
            job.move_tables = [(sources, Kind::Int), (gains, Kind::Float), (offsets, Kind::Float)]
                .map(|(table, kind)| address_of_shape(table, kind, &shape));
            job.moves = shape[0] as u32;
            job.shifted_share = *share;
        }
        match recipe.corruption {
            None => {}
            Some(CorruptionTable::Gaussian { deviation }) => {
                job.corruption = 1;
                job.amount = *deviation;
            }
            Some(CorruptionTable::Replace { share, by }) => {
                job.corruption = 2;
                job.amount = *share;
                job.replacements =
                    by.each_ref().map(|row| address_of_shape(row, Kind::Float, &[features]));
            }
        }
        self.run_schedule(job, schedule, code_noise)
    }

    /// Fills `[batch size, codes]` with the standard normal values of a schedule of one step.
    pub fn make_code_noise(&mut self, schedule: &BatchSchedule, code_noise: &Tensor) -> Result<()> {
        self.run_schedule(Batches::zeroed(), schedule, Some(code_noise))
    }

    fn run_schedule(
        &mut self,
        mut job: Batches,
        schedule: &BatchSchedule,
        code_noise: Option<&Tensor>,
    ) -> Result<()> {
        if let Some(noise) = code_noise {
            assert!(schedule.steps() == 1);
            let codes = noise.size()[1];
            job.code_noise =
                address_of_shape(noise, Kind::Float, &[schedule.batch_size as i64, codes]);
            job.codes = codes as u32;
        }
        let lines = send(&Tensor::from_slice(&schedule.lines), DEVICE);
        job.schedule = address(&lines, Kind::Int64);
        let kernel = self.kernel(Program::Common, "make_batches")?;
        let blocks = [schedule.batch_size as u32, schedule.steps() as u32];
        let threads = job.features.max(job.codes).next_multiple_of(32).min(256);
        // SAFETY: the shape behind each pointer has been checked, and so have the rows and the sources.
        unsafe { self.launch(&kernel, Grid { blocks, threads, is_cooperative: false }, job) }
    }
}
