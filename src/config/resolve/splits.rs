//! Resolves `data.validation` and the `verdict` section, which divide the rows.

use super::resolver::Resolver;
use super::training::{DataSize, MAX_SMALL_ROWS};
use crate::data::{Grouping, RowSplit, Share};
use crate::model::Method;
use crate::util::auto::Auto;
use anyhow::Result;

/// With fewer rows, no comparison could show that a network is better.
const MIN_ROWS: usize = 10;
/// Up to this many rows count as a small data set too, if they make only a few hundred groups.
const MAX_GROUPED_ROWS: usize = 10_000;
const FEW_HUNDRED_GROUPS: usize = 400;
/// A fifth of fewer groups than this could not give an interval, however many rows they have.
const FEW_GROUPS: usize = 50;
const FOLDS: usize = 5;
/// The validation set and the holdout each need no more rows and no more groups than these.
const HELD_OUT_ROWS: f64 = 4000.0;
const HELD_OUT_GROUPS: f64 = 100.0;
const NO_ROWS: Share = Share::Rows(0);

/// How the rows are divided, and what is done with the verdict on them.
pub struct SplitSpec {
    /// It is PCA where the rows are too few to judge a network.
    pub method: Method,
    pub validation: Share,
    pub holdout: Share,
    /// Empty unless the verdict is cross-validated.
    pub folds: Vec<RowSplit>,
    /// Whether PCA is kept unless the network wins.
    pub fallback: bool,
    /// Whether a PCA that is kept is fitted again on all rows.
    pub refit: bool,
    pub size: DataSize,
}

/// Whether a single holdout would be too noisy, so that the verdict should be cross-validated.
fn has_few_independent_rows(rows: usize, grouping: &Grouping) -> bool {
    let groups = grouping.summary.count;
    // A long series with too few stretches will get PCA whatever the folds would say.
    rows <= MAX_SMALL_ROWS
        || (rows <= MAX_GROUPED_ROWS && groups <= FEW_HUNDRED_GROUPS)
        || (groups < FEW_GROUPS && !grouping.summary.too_few)
}

/// The share that holds enough rows and enough groups, up to `most`.
fn held_out_share(rows: usize, groups: usize, most: f64) -> Share {
    let for_rows = (HELD_OUT_ROWS / rows as f64).min(0.1);
    let for_groups = HELD_OUT_GROUPS / groups as f64;
    Share::Fraction(for_rows.max(for_groups).min(most))
}

impl Resolver<'_> {
    /// Finds the rows that belong together, and so resolves `data.group` and `data.ordered`.
    pub fn grouping(&mut self) -> Result<Grouping> {
        Grouping::of(self.data, &mut self.record.data, &mut self.notes)
    }

    /// A model that is trained further may have seen any of the rows, so none is held out to judge
    /// it unless the settings ask for that.
    pub fn splits(&mut self, grouping: &Grouping) -> SplitSpec {
        let requested = self.requested;
        let rows = self.data.rows.count();
        let groups = grouping.summary.count;
        let method = self.method();
        let is_network = method == Method::Autoencoder;
        let is_automatic = requested.data.validation == Auto::Auto;
        let is_untrained = requested.train.epochs == Some(0);

        let validation = self.record.data.validation.settle(|| {
            if is_network && rows >= MIN_ROWS { held_out_share(rows, groups, 0.1) } else { NO_ROWS }
        });
        // With no validation rows, the user wants every row to train.
        let wants_verdict = if is_network { validation.of(rows) > 0 } else { is_automatic };
        let is_judged = wants_verdict && rows >= MIN_ROWS && self.start.is_none();
        // An untrained network is saved as it is.
        let fallback = self.may_fall_back() && is_judged && !is_untrained;

        let wants_folds =
            has_few_independent_rows(rows, grouping) && requested.verdict.folds != Auto::Is(0);
        // In a short series, the gaps around a fold may take most of the rows that would train.
        let series_folds = (wants_folds && grouping.folds_are_stretches())
            .then(|| grouping.folds(FOLDS, requested.seed));
        let suits_folds =
            wants_folds && series_folds.iter().flatten().all(|fold| 3 * fold.kept.len() >= rows);
        let has_holdout = requested.verdict.holdout.get().is_some_and(|share| share.of(rows) > 0);
        let has_room = 2 * rows.saturating_sub(validation.of(rows)) >= rows;
        let cross_validates = is_judged && suits_folds && !has_holdout && has_room && !is_untrained;

        let verdict = &mut self.record.verdict;
        verdict.fallback = fallback;
        if self.start.is_some() {
            verdict.folds = Auto::Is(0);
        }
        let fold_count = verdict.folds.settle(|| if cross_validates { FOLDS } else { 0 });
        let folds = match series_folds {
            Some(folds) if fold_count == FOLDS => folds,
            _ => grouping.folds(fold_count, requested.seed),
        };
        // More groups are worth the training rows that they cost only where the verdict decides.
        let most = if fallback && (FOLDS..rows).contains(&groups) { 0.2 } else { 0.1 };
        let holdout = verdict.holdout.settle(|| {
            if is_judged && fold_count == 0 { held_out_share(rows, groups, most) } else { NO_ROWS }
        });
        let refit = verdict.refit.settle(|| is_automatic);
        let is_small = rows <= MAX_SMALL_ROWS || (rows <= MAX_GROUPED_ROWS && suits_folds);
        let size = DataSize { rows, is_small };
        SplitSpec { method, validation, holdout, folds, fallback, refit, size }
    }

    fn method(&mut self) -> Method {
        let cannot_win = self.data.rows.count() < MIN_ROWS
            && self.requested.data.validation == Auto::Auto
            && self.may_fall_back()
            && self.start.is_none();
        if cannot_win && self.record.method != Method::Pca {
            self.record.method = Method::Pca;
            let finding = format!("pca, since a verdict needs {MIN_ROWS} rows");
            self.note("method", finding, "--config plain");
        }
        self.record.method
    }
}
