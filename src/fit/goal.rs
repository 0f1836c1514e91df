//! Settles the objective from the training rows, and refuses one that does not suit the network.

use super::Fitting;
use super::trial::Basis;
use crate::data::{Note, Scale, Statistics};
use crate::nn::objective::{Corruption, Latent, Loss};
use crate::nn::{Activation, Layer, Output, Plan, Preprocess};
use crate::util::auto::Auto;
use crate::util::text::{figure, keyword, require};
use anyhow::Result;

impl Fitting<'_> {
    /// `auto` is cross-entropy for values in [0, 1] of which most are 0 or 1.
    pub(super) fn settle_loss(&mut self, statistics: &Statistics, notes: &mut Vec<Note>) {
        let (model, features) = (&mut self.settings.model, 0..statistics.min.len());
        let [low, high] = statistics.extent(features.clone());
        let on_ends = |at: usize| {
            let at_top = if statistics.max[at] == 1.0 && statistics.min[at] < 1.0 {
                statistics.at_max[at]
            } else {
                0.0
            };
            at_top + if statistics.min[at].fract() == 0.0 { statistics.at_min[at] } else { 0.0 }
        };
        let binary = low >= 0.0
            && high <= 1.0
            && features.map(on_ends).sum::<f64>() * 2.0 >= statistics.count.iter().sum();
        let suits = (binary || self.settings.objective.binarize)
            && model.output.get().is_none_or(|it| it == Output::Sigmoid);
        let inferred = self.settings.objective.loss == Auto::Auto;
        let loss = self
            .settings
            .objective
            .loss
            .settle(|| if suits { Loss::CrossEntropy } else { Loss::Squared });
        if loss == Loss::CrossEntropy {
            model.output.settle(|| Output::Sigmoid);
        }
        if inferred {
            notes.push(Note::new("loss", keyword(&loss), "--set objective.loss=KIND"));
        }
    }

    /// Settles the amounts that depend on the data's spread.
    pub(super) fn settle_amounts(&mut self, basis: &Basis, train: &[usize], notes: &mut Vec<Note>) {
        let (objective, unit) =
            (&mut self.settings.objective, basis.preprocess.common_scale().unwrap_or(1.0));
        let [total, unexplained] = basis.pca.variance_per_feature().map(|it| it.max(1e-12));
        let mut settle = |amount: &mut Auto<f64>, topic, flag, choice: &dyn Fn() -> f64| {
            if *amount == Auto::Auto {
                let shown = figure(choice());
                *amount = Auto::Is(shown.parse().unwrap_or(1.0));
                notes.push(Note::new(topic, shown, flag));
            }
        };
        let level = match objective.noise {
            Corruption::None => None,
            Corruption::Gaussian => Some(unit * total.sqrt()),
            Corruption::SaltAndPepper => Some(0.1),
            Corruption::Masking => Some(0.25),
        };
        if let Some(level) = level {
            settle(&mut objective.noise_level, "noise", "--set objective.noise_level=X", &|| level);
        }
        let loss = objective.loss.get();
        if loss == Some(Loss::Correntropy) {
            let spread = || {
                Some(usual_reach(basis, self.data, train))
                    .filter(|&it| it > 0.0)
                    .unwrap_or(total.sqrt())
            };
            settle(&mut objective.bandwidth, "bandwidth", "--set objective.bandwidth=X", &|| {
                unit * spread() / 2.0
            });
        }
        // A Gaussian decoder of variance v has the weight 2v. PCA's residual is the likeliest v for
        // a linear one, and a network leaves less. A critic's loss does not grow with the codes, as the
        // divergence does, so its weight must.
        let natural =
            if loss == Some(Loss::CrossEntropy) { 1.0 } else { unexplained.max(0.01 * total) };
        let weight = match objective.latent {
            Latent::Plain => return,
            Latent::Variational => natural,
            Latent::Adversarial => natural * basis.pca.axes.nrows() as f64,
        };
        settle(&mut objective.prior_weight, "prior", "--set objective.prior_weight=X", &|| weight);
    }

    /// Refuses an objective that `plan` cannot have, or that its rows cannot.
    pub(super) fn check_objective(&self, plan: &Plan, basis: &Basis) -> Result<()> {
        let objective = &self.settings.objective;
        let activation = |layers: &[Layer]| match layers.last() {
            Some(&Layer::Activation { function }) => function,
            _ => Activation::Linear,
        };
        let (code, output) = (activation(&plan.encoder), activation(&plan.decoder));
        require!(
            plan.is_variational() == (objective.latent == Latent::Variational),
            "objective.latent is {}, and the model in --from is {}variational",
            keyword(&objective.latent),
            if plan.is_variational() { "" } else { "not " }
        );
        require!(
            objective.kl == 0.0 || code == Activation::Sigmoid,
            "objective.kl takes each code's mean for a probability, so model.code_activation must be sigmoid, not {}",
            keyword(&code)
        );
        require!(
            objective.latent == Latent::Plain || code == Activation::Linear,
            "{} codes cannot follow a Gaussian prior; model.code_activation must be linear",
            keyword(&code)
        );
        require!(
            objective.shift == Auto::Is(0.0)
                || plan.layout.or_image(&basis.preprocess.schema).is_some(),
            "objective.shift moves images, and these rows are none; give --set objective.shift=0"
        );
        let logistic = objective.loss == Auto::Is(Loss::CrossEntropy);
        require!(
            logistic || !objective.binarize,
            "objective.binarize needs objective.loss to be cross-entropy"
        );
        if logistic {
            require!(
                output == Activation::Sigmoid,
                "cross-entropy needs probabilities, so model.output must be sigmoid, not {}",
                keyword(&output)
            );
            self.check_probabilities(&basis.preprocess, &basis.statistics)?;
        }
        let centred = !matches!(self.settings.data.scale, Auto::Is(Scale::None | Scale::Minmax));
        require!(
            self.from.is_some()
                || !centred
                || !matches!(output, Activation::Sigmoid | Activation::Relu),
            "a {} output is never negative, so it cannot rebuild centred rows; give --scale minmax or none",
            keyword(&output)
        );
        crate::train::check_engine(&self.settings.train, plan, objective)
    }

    /// For cross-entropy.
    pub(super) fn check_probabilities(
        &self,
        preprocess: &Preprocess,
        statistics: &Statistics,
    ) -> Result<()> {
        let ends = [&statistics.min, &statistics.max]
            .map(|end| preprocess.scaled(end).into_iter().zip(&statistics.count));
        let present = ends.into_iter().flatten().filter(|&(_, &count)| count > 0.0);
        let (low, high) =
            present.fold((0.0, 1.0), |(low, high), (end, _)| (end.min(low), end.max(high)));
        let advice = if self.from.is_some() {
            "the model keeps the scaling of its first rows, so bring all the rows into [0, 1] yourself"
        } else {
            "give --scale minmax"
        };
        require!(
            low >= -1e-6 && high <= 1.0 + 1e-6,
            "cross-entropy needs values from 0 to 1, and the network would see {} to {}; {advice}",
            figure(low),
            figure(high)
        );
        Ok(())
    }
}

/// How far from its column's median nine cells in ten stay, in the network's units. Unlike a
/// deviation, outliers do not stretch it.
fn usual_reach(basis: &Basis, data: &crate::data::Dataset, train: &[usize]) -> f64 {
    let features = data.rows.features();
    let rows: Vec<_> =
        train.iter().step_by(train.len().div_ceil((4_000_000 / features).clamp(16, 500))).collect();
    let mut cells = ndarray::Array2::<f64>::zeros((rows.len(), features));
    for (&&row, out) in
        rows.iter().zip(cells.as_slice_mut().unwrap_or_default().chunks_mut(features))
    {
        basis.preprocess.target(&data.rows, row, out);
    }
    let quantile = |values: &mut Vec<f64>, share: f64| {
        values.sort_by(f64::total_cmp);
        values.get((share * values.len() as f64) as usize).copied().unwrap_or(0.0)
    };
    let mut distances = Vec::new();
    for column in cells.columns() {
        let mut values: Vec<_> = column.iter().copied().filter(|value| !value.is_nan()).collect();
        let median = quantile(&mut values, 0.5);
        distances.extend(values.iter().map(|value| (value - median).abs()));
    }
    quantile(&mut distances, 0.9)
}
