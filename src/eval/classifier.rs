//! The small network with which a probe classifies codes.

use crate::data::Dataset;
use crate::nn::objective::{NoiseDraw, Objective};
use crate::nn::{BLOCK, ForwardPass, Layer, Network, Plan, Preprocess, Scaling, Weights};
use crate::train::{Examples, Target, TrainSpec, Training};
use crate::util::rng::Rng;
use crate::util::workers::Progress;
use anyhow::{Result, ensure};

/// A classifier, with the preprocessing of its input. Its own layers are the decoder of `plan`.
pub struct Classifier {
    pub preprocess: Preprocess,
    pub plan: Plan,
    pub weights: Weights,
}

impl Classifier {
    /// Trains on the rows `train` of `data`. `classes` has the class of every row.
    pub fn train(
        &mut self,
        data: &Dataset,
        train: &[usize],
        classes: &[usize],
        spec: &TrainSpec,
        rng: &mut Rng,
        progress: &Progress,
    ) -> Result<()> {
        let examples = Examples {
            rows: &data.rows,
            preprocess: &self.preprocess,
            target: Target::Classes(classes),
            objective: &Objective::default(),
        };
        let training = Training {
            plan: &self.plan,
            examples,
            train,
            validation: &[],
            settings: spec,
            optimizer_state: None,
            checkpoint: None,
            progress,
        };
        let trained = training.fit(std::mem::take(&mut self.weights), rng)?;
        ensure!(trained.diverged.is_none(), "the probe diverged; lower probe.lr");
        self.weights = trained.weights;
        Ok(())
    }

    /// Puts the encoder of `network` in front, so that both can be fine-tuned. The classifier's own
    /// scaling moves into its first layer, and so it computes the same function as before.
    pub fn with_encoder(mut self, network: &Network) -> Result<Self> {
        if let (Some(Scaling { shift, scale }), [weight, bias, ..]) =
            (self.preprocess.scaling(), &mut self.weights[..])
        {
            for (mut unit, bias) in weight.rows_mut().into_iter().zip(bias) {
                for ((weight, shift), scale) in unit.iter_mut().zip(shift).zip(scale) {
                    *weight /= *scale as f32;
                    *bias -= *weight * *shift as f32;
                }
            }
        }
        let (mut plan, mut weights) = network.plan().without_variances(network.weights());
        weights.splice(plan.arrays_before(plan.encoder.len()).., self.weights);
        if plan.code_shape().len() > 1 {
            plan.encoder.push(Layer::Flatten);
        }
        let plan = Plan { decoder: self.plan.decoder, ..plan }.checked()?;
        Ok(Self { preprocess: network.preprocess().clone(), plan, weights })
    }

    /// The likeliest class of each of `rows`.
    pub fn predict(&self, data: &Dataset, rows: &[usize]) -> Vec<usize> {
        let forward = ForwardPass::new(&self.plan, &self.weights, &self.preprocess);
        let examples = Examples {
            rows: &data.rows,
            preprocess: &self.preprocess,
            target: Target::Input,
            objective: &Objective::default(),
        };
        let mut activations = forward.buffers();
        let mut unused_targets = activations[0].clone();
        let mut classes = Vec::new();
        for block in rows.chunks(BLOCK) {
            examples.gather(block, NoiseDraw::Clean, &mut activations[0], &mut unused_targets);
            forward.encode(&mut activations, &[]);
            forward.decode(&mut activations);
            let logits = &activations[activations.len() - 1];
            for row in (0..block.len()).map(|position| logits.row(position)) {
                classes.extend((0..logits.width()).max_by(|&a, &b| row[a].total_cmp(&row[b])));
            }
        }
        classes
    }
}
