//! Resolves the `objective` section, and refuses an objective that does not suit the network.

use super::preprocessing::PcaFit;
use super::resolver::Resolver;
use crate::data::{Dataset, Scale, Statistics};
use crate::nn::objective::{
    Corruption, Latent, Loss, ObjectiveChoices, ObjectiveSpec, suits_shifts,
};
use crate::nn::{Activation, Layer, Layout, Output, Plan, Preprocess};
use crate::util::auto::Auto;
use crate::util::text::{figure, keyword, require};
use anyhow::Result;

impl Resolver<'_> {
    /// `auto` is cross-entropy for values in [0, 1] of which most are 0 or 1. That loss also makes
    /// an `auto` output a sigmoid.
    pub fn loss(&mut self, statistics: &Statistics) -> Loss {
        let allows_sigmoid =
            self.record.model.output.get().is_none_or(|output| output == Output::Sigmoid);
        let is_binary = self.requested.objective.binarize || is_mostly_binary(statistics);
        let usual = if is_binary && allows_sigmoid { Loss::CrossEntropy } else { Loss::Squared };
        let loss = self.record.objective.loss.settle(|| usual);
        if loss == Loss::CrossEntropy {
            self.record.model.output.settle(|| Output::Sigmoid);
        }
        if self.requested.objective.loss == Auto::Auto {
            self.note("loss", keyword(&loss), "--set objective.loss=KIND");
        }
        loss
    }

    /// The rest of the objective, whose amounts follow the spread of the `train` rows.
    pub fn objective(
        &mut self,
        loss: Loss,
        plan: &Plan,
        scale: Scale,
        pca_fit: &PcaFit,
        train: &[usize],
    ) -> Result<ObjectiveSpec> {
        let shift = self.shift(plan, train);
        let mut choices = ObjectiveChoices { loss, shift, ..ObjectiveChoices::default() };
        let requested = &self.requested.objective;
        // The errors are in the data's units where all columns share a scale, and so are amounts.
        let unit = pca_fit.preprocess.common_scale().unwrap_or(1.0);
        let [variance, unexplained] = pca_fit.pca.variance_per_feature().map(|it| it.max(1e-12));

        let noise_level = match requested.noise {
            Corruption::None => None,
            Corruption::Gaussian => Some(unit * variance.sqrt()),
            Corruption::SaltAndPepper => Some(0.1),
            Corruption::Masking => Some(0.25),
        };
        if let (Auto::Auto, Some(level)) = (requested.noise_level, noise_level) {
            choices.noise_level = self.noted("noise", level, "--set objective.noise_level=X");
            self.record.objective.noise_level = Auto::Is(choices.noise_level);
        }

        if requested.bandwidth == Auto::Auto && loss == Loss::Correntropy {
            let robust = robust_spread(&pca_fit.preprocess, self.data, train);
            let spread = if robust > 0.0 { robust } else { variance.sqrt() };
            let bandwidth = unit * spread / 2.0;
            choices.bandwidth = self.noted("bandwidth", bandwidth, "--set objective.bandwidth=X");
            self.record.objective.bandwidth = Auto::Is(choices.bandwidth);
        }

        // A Gaussian decoder of variance v has the weight 2v. PCA's residual is the likeliest v for
        // a linear one, and a network leaves less.
        let weight_per_code =
            if loss == Loss::CrossEntropy { 1.0 } else { unexplained.max(0.01 * variance) };
        let prior_weight = match requested.latent {
            Latent::Plain => None,
            Latent::Variational => Some(weight_per_code),
            // A critic's loss does not grow with the codes, as the divergence does, so its weight must.
            Latent::Adversarial => Some(weight_per_code * pca_fit.pca.axes.nrows() as f64),
        };
        if let (Auto::Auto, Some(weight)) = (requested.prior_weight, prior_weight) {
            choices.prior_weight = self.noted("prior", weight, "--set objective.prior_weight=X");
            self.record.objective.prior_weight = Auto::Is(choices.prior_weight);
        }

        let objective = ObjectiveSpec::new(requested, choices);
        check_codes(&objective, plan)?;
        self.check_output(&objective, plan, scale, pca_fit)?;
        Ok(objective)
    }

    /// Notes a chosen amount, and gives it as it was shown, so that `config.yaml` repeats the run.
    fn noted(&mut self, topic: &'static str, amount: f64, flag: &'static str) -> f64 {
        let shown = figure(amount);
        let rounded = shown.parse().unwrap_or(1.0);
        self.note(topic, shown, flag);
        rounded
    }

    /// The share of the training images that are moved by a pixel.
    fn shift(&mut self, plan: &Plan, train: &[usize]) -> f64 {
        if let Some(shift) = self.requested.objective.shift.get() {
            return shift;
        }
        let schema = &self.data.schema;
        // A flat row may be a spectrum whose length happens to be a square.
        let is_flat = plan.layout == Layout::Flat && schema.shape.len() == 1;
        let image = plan.layout.or_image(schema).filter(|_| !is_flat);
        let shifts = image.is_some_and(|image| suits_shifts(image, &self.data.rows, train));
        if shifts {
            let finding = "half the images move by a pixel in training".into();
            self.note("shifts", finding, "--set objective.shift=0");
        }
        self.record.objective.shift.settle(|| if shifts { 0.5 } else { 0.0 })
    }

    /// Refuses targets that the network's output cannot match.
    fn check_output(
        &self,
        objective: &ObjectiveSpec,
        plan: &Plan,
        scale: Scale,
        pca_fit: &PcaFit,
    ) -> Result<()> {
        let output = plan.output_activation();
        let is_continued = self.start.is_some();
        require!(
            objective.shift == 0.0 || plan.layout.or_image(&pca_fit.preprocess.schema).is_some(),
            "objective.shift moves images, and these rows are none; give <objective.shift=0>"
        );
        if objective.loss == Loss::CrossEntropy {
            require!(
                output == Activation::Sigmoid,
                "cross-entropy needs probabilities, so model.output must be sigmoid, not {}",
                keyword(&output)
            );
            check_probabilities(&pca_fit.preprocess, &pca_fit.statistics, is_continued)?;
        } else {
            require!(
                !objective.binarize,
                "objective.binarize needs objective.loss to be cross-entropy"
            );
        }
        let centres_rows = !is_continued && !matches!(scale, Scale::None | Scale::Minmax);
        require!(
            !centres_rows || !matches!(output, Activation::Sigmoid | Activation::Relu),
            "a {} output is never negative, so it cannot rebuild centred rows; give <data.scale=minmax> or none",
            keyword(&output)
        );
        Ok(())
    }
}

fn last_activation(layers: &[Layer]) -> Activation {
    match layers.last() {
        Some(&Layer::Activation { function }) => function,
        _ => Activation::Linear,
    }
}

/// Refuses a prior or a penalty that the codes of `plan` cannot have.
fn check_codes(objective: &ObjectiveSpec, plan: &Plan) -> Result<()> {
    let activation = last_activation(&plan.encoder);
    require!(
        plan.is_variational() == (objective.latent == Latent::Variational),
        "objective.latent is {}, and the model in <from> is {}variational",
        keyword(&objective.latent),
        if plan.is_variational() { "" } else { "not " }
    );
    require!(
        objective.kl == 0.0 || activation == Activation::Sigmoid,
        "objective.kl takes each code's mean for a probability, so model.code_activation must be sigmoid, not {}",
        keyword(&activation)
    );
    require!(
        objective.latent == Latent::Plain || activation == Activation::Linear,
        "{} codes cannot follow a Gaussian prior; model.code_activation must be linear",
        keyword(&activation)
    );
    Ok(())
}

/// Refuses rows that lie outside [0, 1] once they are scaled, which cross-entropy cannot take.
pub fn check_probabilities(
    preprocess: &Preprocess,
    statistics: &Statistics,
    is_continued: bool,
) -> Result<()> {
    let mut low = 0.0_f64;
    let mut high = 1.0_f64;
    for extremes in [&statistics.min, &statistics.max] {
        for (value, &count) in preprocess.scaled(extremes).into_iter().zip(&statistics.count) {
            if count > 0.0 {
                low = value.min(low);
                high = value.max(high);
            }
        }
    }
    let advice = if is_continued {
        "the model keeps the scaling of its first rows, so bring all the rows into [0, 1] yourself"
    } else {
        "give <data.scale=minmax>"
    };
    require!(
        low >= -1e-6 && high <= 1.0 + 1e-6,
        "cross-entropy needs values from 0 to 1, and the network would see {} to {}; {advice}",
        figure(low),
        figure(high)
    );
    Ok(())
}

/// Whether all cells lie in [0, 1], and at least half of them are 0 or 1.
fn is_mostly_binary(statistics: &Statistics) -> bool {
    let Statistics { min, max, at_min, at_max, count, .. } = statistics;
    let binary_cells = |feature: usize| {
        let ones = if max[feature] == 1.0 && min[feature] < 1.0 { at_max[feature] } else { 0.0 };
        ones + if min[feature].fract() == 0.0 { at_min[feature] } else { 0.0 }
    };
    let [low, high] = statistics.extent(0..min.len());
    let binary: f64 = (0..min.len()).map(binary_cells).sum();
    low >= 0.0 && high <= 1.0 && 2.0 * binary >= count.iter().sum()
}

/// How far from its column's median nine cells in ten stay, in the network's units. Outliers do not
/// stretch it, as they would a standard deviation.
fn robust_spread(preprocess: &Preprocess, data: &Dataset, train: &[usize]) -> f64 {
    let features = data.rows.features();
    let most_rows = (4_000_000 / features).clamp(16, 500);
    let rows: Vec<_> = train.iter().copied().step_by(train.len().div_ceil(most_rows)).collect();
    let mut cells = vec![0.0_f64; rows.len() * features];
    for (&row, scaled) in rows.iter().zip(cells.chunks_mut(features)) {
        preprocess.target(&data.rows, row, scaled);
    }
    let mut distances = Vec::new();
    for feature in 0..features {
        let column = cells[feature..].iter().step_by(features).copied();
        let mut values: Vec<_> = column.filter(|value| !value.is_nan()).collect();
        let median = quantile(&mut values, 0.5);
        distances.extend(values.iter().map(|value| (value - median).abs()));
    }
    quantile(&mut distances, 0.9)
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((share * values.len() as f64) as usize).copied().unwrap_or(0.0)
}
