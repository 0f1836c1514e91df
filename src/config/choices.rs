//! What each `auto` in the settings becomes, given the data's shape.

use super::Settings;
use crate::data::{Grouping, Share};
use crate::model::Method;
use crate::nn::{Layout, ModelSettings, Plan};
use crate::util::auto::Auto;

/// With fewer rows, no comparison could show that a network is better.
pub const MIN_ROWS: usize = 10;
/// Up to here the verdict is cross-validated, since a single holdout would be too noisy.
const SMALL: usize = 2000;
/// Up to so many rows, the same holds for those that make only a few hundred groups.
const MIDDLING: usize = 10_000;
const FEW_HUNDRED_GROUPS: usize = 400;
/// A fifth of fewer groups than this could not give an interval, however many rows they have.
const FEW_GROUPS: usize = 50;
const FOLDS: usize = 5;
/// The validation set and the holdout each need no more rows and no more groups than these.
const HELD_OUT_ROWS: f64 = 4000.0;
const HELD_OUT_GROUPS: f64 = 100.0;

const RATE: f64 = 2e-3;
pub const CONTINUING_RATE: f64 = 5e-4;
/// From so many features on, the usual rate can spoil a start at PCA.
const MANY_FEATURES: usize = 256;
/// It does so where PCA leaves less than this share of the variance for each feature.
const LITTLE_LEFT: f64 = 2e-4;

/// How much there is to learn from and to judge on.
#[derive(Clone, Copy)]
pub struct Size {
    pub rows: usize,
    /// The independent ones that the rows make.
    pub groups: usize,
    /// Whether the verdict should be cross-validated.
    needs_folds: bool,
}

impl Size {
    /// `folds` is the setting.
    pub fn of(rows: usize, grouping: &Grouping, folds: Auto<usize>) -> Self {
        let groups = grouping.summary.count;
        let is_middling = rows <= MIDDLING && groups <= FEW_HUNDRED_GROUPS;
        // A long series with too few stretches will get PCA whatever the folds would say.
        let are_few =
            rows <= SMALL || is_middling || (groups < FEW_GROUPS && !grouping.summary.too_few);
        let needs_folds = are_few && folds != Auto::Is(0) && grouping.has_room_for_folds(FOLDS);
        Self { rows, groups, needs_folds }
    }

    pub fn of_rows(rows: usize) -> Self {
        Self { rows, groups: rows, needs_folds: rows <= SMALL }
    }

    /// Whether it gets the small network and budget, which pay for the folds.
    fn is_small(self) -> bool {
        self.rows <= SMALL || (self.rows <= MIDDLING && self.needs_folds)
    }

    /// The share that holds enough rows and enough groups, up to `most`.
    fn held_out(self, most: f64) -> Share {
        let by_rows = (HELD_OUT_ROWS / self.rows as f64).min(0.1);
        Share::Fraction(by_rows.max(HELD_OUT_GROUPS / self.groups as f64).min(most))
    }
}

/// Settles `data.validation` and the `verdict` section. A model that is `continued` may have seen
/// any of the rows, so none is held out to judge it unless the settings ask for that.
pub fn splits(settings: &mut Settings, size: Size, continued: bool) {
    let Settings { method, data, verdict, train, .. } = settings;
    let rows = size.rows;
    let left_to_us = data.validation == Auto::Auto;
    if rows < MIN_ROWS && left_to_us && verdict.fallback && !continued {
        *method = Method::Pca;
    }
    let none = Share::Rows(0);
    let trains = *method == Method::Autoencoder;
    let validation = data
        .validation
        .settle(|| if trains && rows >= MIN_ROWS { size.held_out(0.1) } else { none });
    // With no validation rows every row trains; and an untrained network is saved as it is.
    let judged = rows >= MIN_ROWS && if trains { validation.of(rows) > 0 } else { left_to_us };
    let judged = judged && !continued;
    verdict.fallback &= judged && train.epochs != Some(0);
    if continued {
        verdict.folds = Auto::Is(0);
    }
    let room = rows.saturating_sub(validation.of(rows)) * 2 >= rows;
    let small = size.needs_folds && verdict.holdout.get().is_none_or(|share| share.of(rows) == 0);
    let folds = verdict
        .folds
        .settle(|| if judged && small && room && train.epochs != Some(0) { FOLDS } else { 0 });
    // More groups are worth the training rows that they cost only where the verdict decides.
    let may_grow = verdict.fallback && (FOLDS..rows).contains(&size.groups);
    let holdout = size.held_out(if may_grow { 0.2 } else { 0.1 });
    verdict.holdout.settle(|| if judged && folds == 0 { holdout } else { none });
    verdict.refit.settle(|| left_to_us);
}

/// Settles the widths and channels of `model`, which has `dim` codes.
pub fn sizes(model: &mut ModelSettings, layout: Layout, size: Size, features: usize, dim: usize) {
    if let Layout::Image { shape: [_, height, width], .. } = layout {
        // At least two layers, and as many as bring the longer side down to 8.
        let halvings =
            (height.max(width).div_ceil(8).next_power_of_two().ilog2() as usize).clamp(2, 6);
        model.channels.settle(|| (0..halvings).map(|at| (16 << at).min(64)).collect());
    }
    if matches!(layout, Layout::Sequence { .. }) && model.hidden == Auto::Is(Vec::new()) {
        model.hidden = Auto::Auto;
    }
    let expanded =
        model.expansion.map(|factor| ((factor * features as f64).ceil() as usize).max(64));
    model.hidden.settle(|| match (expanded, layout) {
        (Some(width), _) => vec![width],
        (None, Layout::Image { .. }) => vec![256.max(2 * dim)],
        (None, Layout::Sequence { shape: [_, width] }) => {
            vec![(if width < 16 { 64 } else { 128 }).max(dim)]
        }
        (None, Layout::Flat | Layout::Symbol) => hidden(size, features, dim),
    });
}

/// Of a dense encoder. Each holds the `2 * dim` units of the exact start, and more.
fn hidden(size: Size, features: usize, dim: usize) -> Vec<usize> {
    let wide = !size.is_small() && features >= 128;
    let mut widths = match (wide, dim) {
        (true, 20..) => vec![512],
        (true, _) => vec![512, 256],
        (false, _) if !size.is_small() => vec![256, 128],
        (false, _) => vec![128, 64],
    };
    // The first and last layers cost `features` for each unit.
    widths
        .iter_mut()
        .for_each(|width| *width = (*width).min((4_000_000 / features).max(64)).max(3 * dim));
    widths
}

/// The learning rate for a network that starts at a PCA which leaves the share `left` of the variance.
///
/// Adam moves every weight by about the rate, whatever the gradient. That is noise in the output,
/// which grows with the features, and it must stay below the error that there is still to remove.
pub fn rate_from_pca(left: f64, features: usize) -> f64 {
    let room = if features < MANY_FEATURES { 1.0 } else { left / features as f64 / LITTLE_LEFT };
    // Five decimals keep config.yaml readable, and the rate the same on any number of threads.
    (RATE * room.clamp(0.1, 1.0) * 1e5).round() / 1e5
}

/// Settles the batch size, the learning rate, the precision and the number of steps.
pub fn training(settings: &mut Settings, size: Size, plan: &Plan, continued: bool) {
    let train = &mut settings.train;
    let small = size.is_small();
    let batch = train.batch_size.settle(|| if small { 32 } else { 128 });
    train.lr.settle(|| if continued { CONTINUING_RATE } else { RATE });
    train.precision = Auto::Is(train.precision());
    // A budget of multiplications bounds the time, and one of epochs the overfitting.
    let budget = if small { 5e9 } else { 4e11 } * if plan.is_dense() { 1.0 } else { 2.0 };
    let affordable = (budget / (batch * plan.multiplications()) as f64) as usize;
    let useful = (if small { 150 } else { 60 }) * size.rows.div_ceil(batch);
    if let Some(steps) = &mut train.steps {
        steps.settle(|| {
            affordable
                .min(useful)
                .clamp(if small { 300 } else { 1000 }, if small { 3000 } else { 20_000 })
        });
    }
}
