//! Puts batches on the GPU: from rows that lie there, or else from the host.

use crate::kernels::Matrix;
use crate::kernels::cuda::{
    self, BatchKeys, BatchRecipe, BatchSchedule, CorruptionTable, DEVICE, Gpu, MoveTable,
};
use crate::nn::objective::{Corrupter, NoiseDraw, NoisePurpose};
use crate::train::Examples;
use crate::train::autograd::TensorBatch;
use crate::train::code;
use crate::util::noise::Noise;
use anyhow::Result;
use tch::{Kind, Tensor};

/// Rows are scaled and sent in parts of about so many cells.
const CELLS_IN_PART: usize = 1 << 20;

/// Makes the batches of one training on the GPU.
pub struct BatchSource<'a> {
    pub examples: Examples<'a>,
    /// `None` where the host makes each batch.
    resident: Option<Resident>,
    has_gaps: bool,
    /// The host's inputs and targets.
    staging: [Matrix; 2],
}

/// All the rows as the network sees them, and the tables that alter them.
struct Resident {
    inputs: Tensor,
    /// With NaN in the gaps, if there are any.
    targets: Option<Tensor>,
    moves: Option<MoveTable>,
    corruption: Option<CorruptionTable>,
}

impl Resident {
    /// `None` if the rows would take over a third of the free memory. Also if they have gaps and are
    /// shifted or binarized, since gaps are filled after that, and only the host can fill them.
    fn new(gpu: &Gpu, examples: &Examples) -> Result<Option<Self>> {
        let count = examples.rows.count();
        let features = examples.rows.features();
        if 3 * size_of::<f32>() * count * features > gpu.free_bytes()? {
            return Ok(None);
        }
        let objective = examples.objective;
        let all_inputs = Tensor::empty([count as i64, features as i64], (Kind::Float, DEVICE));
        let mut all_targets: Option<Tensor> = None;
        let [mut inputs, mut targets] = [(); 2].map(|()| Matrix::zeros(0, features));
        for rows in examples.rows.all().chunks(CELLS_IN_PART / features + 1) {
            let batch = examples.gather(rows, NoiseDraw::Clean, &mut inputs, &mut targets);
            if batch.has_gaps && (objective.shifter.is_some() || objective.settings.binarize) {
                return Ok(None);
            }
            let put = |all: &Tensor, part: &Matrix| {
                all.narrow(0, rows[0] as i64, rows.len() as i64).copy_(&part.to_tensor());
            };
            put(&all_inputs, &inputs);
            if batch.has_gaps || all_targets.is_some() {
                let all_targets = all_targets.get_or_insert_with(|| all_inputs.copy());
                put(all_targets, if batch.has_gaps { &targets } else { &inputs });
            }
        }
        let corruption = objective.corrupter.as_ref().map(|corrupter| match corrupter {
            &Corrupter::Gaussian { deviation } => CorruptionTable::Gaussian { deviation },
            Corrupter::Replace { share, by } => CorruptionTable::Replace {
                share: *share,
                by: by.each_ref().map(|row| Tensor::from_slice(row.row(0)).to(DEVICE)),
            },
        });
        let moves = objective.shifter.as_ref().map(|shifter| shifter.on_gpu());
        Ok(Some(Self { inputs: all_inputs, targets: all_targets, moves, corruption }))
    }
}

impl<'a> BatchSource<'a> {
    pub fn new(gpu: &Gpu, examples: Examples<'a>) -> Result<Self> {
        let resident = Resident::new(gpu, &examples)?;
        let has_gaps = match &resident {
            Some(resident) => resident.targets.is_some(),
            None => examples.preprocess.fill.is_some(),
        };
        let staging = [(); 2].map(|()| Matrix::zeros(0, examples.rows.features()));
        Ok(Self { examples, resident, has_gaps, staging })
    }

    /// Whether a batch's targets may differ from its inputs.
    pub fn has_targets(&self) -> bool {
        self.has_gaps || self.examples.objective.corrupter.is_some()
    }

    /// Room for one batch, with `noise_width` normal values for each row if the codes need any.
    pub fn allocate(&self, rows: usize, noise_width: Option<usize>) -> TensorBatch {
        let empty = |width| Tensor::empty([rows as i64, width as i64], (Kind::Float, DEVICE));
        let features = self.examples.rows.features();
        TensorBatch {
            inputs: empty(features),
            targets: self.has_targets().then(|| empty(features)),
            has_gaps: self.has_gaps,
            normal: noise_width.map(empty),
            masks: Vec::new(),
        }
    }

    pub fn fill(
        &mut self,
        gpu: &mut Gpu,
        batch: &TensorBatch,
        rows: &[usize],
        draw: NoiseDraw,
    ) -> Result<()> {
        let inputs = batch.inputs.unsqueeze(0);
        let targets = batch.targets.as_ref().map(|targets| targets.unsqueeze(0));
        self.fill_many(gpu, &[(rows, draw)], &inputs, targets.as_ref(), batch.normal.as_ref())
    }

    /// Fills `[steps, batch size, features]` with the rows of each of `steps`, under its draw. The
    /// draws are all of one kind.
    pub fn fill_many(
        &mut self,
        gpu: &mut Gpu,
        steps: &[(&[usize], NoiseDraw)],
        inputs: &Tensor,
        targets: Option<&Tensor>,
        normal: Option<&Tensor>,
    ) -> Result<()> {
        let objective = self.examples.objective;
        let mut schedule = BatchSchedule::default();
        for &(rows, draw) in steps {
            let key = |purpose| objective.noise(purpose, draw).map_or(0, Noise::bits);
            let keys = BatchKeys {
                shift: key(NoisePurpose::Shift),
                binarization: key(NoisePurpose::Binarization),
                corruption: key(NoisePurpose::Corruption),
                code: code::noise(objective, draw).map_or(0, Noise::bits),
            };
            schedule.push(keys, rows);
        }
        let Some(resident) = &self.resident else {
            self.fill_from_host(steps, inputs, targets);
            return normal.map_or(Ok(()), |normal| gpu.make_code_noise(&schedule, normal));
        };
        let draw = steps[0].1;
        let recipe = BatchRecipe {
            inputs: &resident.inputs,
            targets: resident.targets.as_ref(),
            moves: resident.moves.as_ref().filter(|_| matches!(draw, NoiseDraw::Step(_))),
            binarizes: objective.settings.binarize && draw != NoiseDraw::Clean,
            corruption: resident.corruption.as_ref().filter(|_| draw != NoiseDraw::Clean),
        };
        gpu.make_batches(&recipe, &schedule, inputs, targets, normal)
    }

    fn fill_from_host(
        &mut self,
        steps: &[(&[usize], NoiseDraw)],
        inputs: &Tensor,
        targets: Option<&Tensor>,
    ) {
        let [own_inputs, own_targets] = &mut self.staging;
        for (step, &(rows, draw)) in steps.iter().enumerate() {
            let batch = self.examples.gather(rows, draw, own_inputs, own_targets);
            let put = |all: &Tensor, part: &Matrix| {
                all.get(step as i64).copy_(&cuda::send(&part.to_tensor(), DEVICE));
            };
            put(inputs, own_inputs);
            if let Some(targets) = targets {
                put(targets, if batch.has_targets { own_targets } else { own_inputs });
            }
        }
    }
}
