//! Resolves the `train` section: the batch size, the learning rate, the precision and the steps.

use super::resolver::Resolver;
use crate::config::settings::{Settings, VerdictSettings};
use crate::data::Share;
use crate::methods::Pca;
use crate::model::Method;
use crate::nn::Plan;
use crate::train::{Schedule, TrainSettings, TrainSpec};
use crate::util::auto::Auto;

/// Up to this many rows are a small data set, whose verdict is cross-validated.
pub const MAX_SMALL_ROWS: usize = 2000;
const LEARNING_RATE: f64 = 2e-3;
/// For a model that is trained further.
const CONTINUING_RATE: f64 = 5e-4;
/// From this many features on, the usual rate can spoil a start at PCA.
const MANY_FEATURES: usize = 256;
/// It does so where PCA leaves less than this share of the variance for each feature.
const LITTLE_UNEXPLAINED: f64 = 2e-4;

/// How much there is to learn from.
#[derive(Clone, Copy)]
pub struct DataSize {
    pub rows: usize,
    /// Small data get a small network and a small budget, which pays for their folds.
    pub is_small: bool,
}

impl Resolver<'_> {
    /// `initial_pca` is the PCA that the network starts as, if it is trained for the squared error.
    pub fn training(
        &mut self,
        plan: &Plan,
        size: DataSize,
        initial_pca: Option<&Pca>,
    ) -> TrainSpec {
        let lr = match initial_pca {
            _ if self.start.is_some() => CONTINUING_RATE,
            Some(pca) => rate_from_pca(pca, self.data.rows.features()),
            None => LEARNING_RATE,
        };
        resolve_training(&mut self.record.train, plan, size, lr)
    }
}

impl Settings {
    /// These settings for one pass over all the rows, at a steady rate and with no verdict. That
    /// suits data that come in batches: see [`Fitting::adapt`](crate::Fitting::adapt).
    pub fn online(mut self) -> Self {
        self.data.validation = Auto::Is(Share::Rows(0));
        self.verdict = VerdictSettings::default();
        self.train.epochs = Some(1);
        self.train.schedule = Schedule::Constant;
        self.train.warmup = 0.0;
        self.train.lr.settle(|| CONTINUING_RATE);
        self
    }

    /// These settings for a network that stays as it is, beside a PCA of all the rows.
    pub(crate) fn without_training(self) -> Self {
        let mut settings = Self { method: Method::Autoencoder, ..self.online() };
        settings.train.epochs = Some(0);
        settings
    }
}

/// The training of a fitted model on one more batch of `rows` rows.
pub fn resolve_online_training(settings: &TrainSettings, plan: &Plan, rows: usize) -> TrainSpec {
    let size = DataSize { rows, is_small: rows <= MAX_SMALL_ROWS };
    resolve_training(&mut settings.clone(), plan, size, CONTINUING_RATE)
}

fn resolve_training(
    settings: &mut TrainSettings,
    plan: &Plan,
    size: DataSize,
    usual_rate: f64,
) -> TrainSpec {
    let batch_size = settings.batch_size.settle(|| if size.is_small { 32 } else { 128 });
    let lr = settings.lr.settle(|| usual_rate);
    settings.precision = Auto::Is(settings.precision());
    let steps =
        settings.steps.as_mut().map(|steps| steps.settle(|| step_budget(plan, size, batch_size)));
    TrainSpec::new(settings, lr, batch_size, steps)
}

/// A budget of multiplications bounds the time, and one of epochs bounds the overfitting.
fn step_budget(plan: &Plan, size: DataSize, batch_size: usize) -> usize {
    let dense_budget = if size.is_small { 5e9 } else { 4e11 };
    let budget = if plan.is_dense() { dense_budget } else { 2.0 * dense_budget };
    let affordable = (budget / (batch_size * plan.multiplications()) as f64) as usize;
    let epochs = if size.is_small { 150 } else { 60 };
    let steps = affordable.min(epochs * size.rows.div_ceil(batch_size));
    if size.is_small { steps.clamp(300, 3000) } else { steps.clamp(1000, 20_000) }
}

/// Adam moves every weight by about the rate, whatever the gradient. That is noise in the output,
/// which grows with the features, and it must stay below the error that there is still to remove.
fn rate_from_pca(pca: &Pca, features: usize) -> f64 {
    let explained: f64 = pca.explained().explained_variance_ratio.iter().sum();
    let factor = match features {
        ..MANY_FEATURES => 1.0,
        _ => (1.0 - explained) / features as f64 / LITTLE_UNEXPLAINED,
    };
    // Five decimals keep config.yaml readable, and the rate the same on any number of threads.
    (LEARNING_RATE * factor.clamp(0.1, 1.0) * 1e5).round() / 1e5
}
