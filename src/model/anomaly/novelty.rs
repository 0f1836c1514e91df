//! Values that the fitted rows never had: a new category, or a change in a column that was constant.
//!
//! A model has learnt nothing about such a value, so its error there says little. What is added for
//! one here does not depend on how the rest of the row is scored.

use crate::data::{Dataset, Statistics};
use crate::nn::Preprocess;
use serde::{Deserialize, Serialize};

/// Fewer rows do not show that a column is constant.
const MIN_ROWS: f64 = 20.0;
/// A column rests at a value that this share of its cells have.
const MOSTLY: f64 = 0.8;
/// A change of this share of a constant, or of 1e-6, is rounding.
const ROUNDING: f64 = 1e-5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Novelty {
    constants: Vec<Constant>,
    categories: Vec<Category>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Constant {
    column: usize,
    value: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Category {
    column: usize,
    /// `-ln` of the chance that a new row has a level outside the vocabulary.
    surprise: f64,
    /// The levels that one fitted row alone has. Only the fit needs them.
    #[serde(skip)]
    singletons: Vec<f64>,
}

/// A cell with such a value.
pub enum Novel {
    Level { column: usize, surprise: f64 },
    Change { column: usize, constant: f64 },
}

fn is_rounding(value: f64, constant: f64) -> bool {
    (value - constant).abs() <= (ROUNDING * constant.abs()).max(1e-6)
}

impl Novelty {
    /// From the rows of a fit, by their `statistics`.
    pub fn of(data: &Dataset, statistics: &Statistics) -> Self {
        let rows = data.rows.count();
        let spans = data.schema.spans();
        let numeric = data.schema.numeric_columns();
        // An image's border is constant in any few rows, and yet new rows often have a pixel there.
        // It shows in other columns, which rest at the same value and leave it only now and then.
        let mostly_rests_at = |&feature: &usize| {
            let count = statistics.count[feature];
            let mostly = MOSTLY * count..count;
            [(&statistics.at_min, &statistics.min), (&statistics.at_max, &statistics.max)]
                .into_iter()
                .find_map(|(ties, end)| mostly.contains(&ties[feature]).then_some(end[feature]))
        };
        let features: Vec<_> = numeric.iter().map(|&column| spans[column].start).collect();
        let mut rests: Vec<_> = features.iter().filter_map(mostly_rests_at).collect();
        rests.sort_by(f64::total_cmp);
        let constant = |(&column, &feature): (&usize, &usize)| {
            let value = statistics.mean[feature];
            // A column in tiny units is no constant, unless it is the residue of one.
            let is_flat = statistics.range(feature) <= (0.1 * ROUNDING * value.abs()).max(1e-14);
            let exceptions =
                rests.partition_point(|&it| it <= value) - rests.partition_point(|&it| it < value);
            let is_firm = exceptions <= (rows / 1000).max(2);
            (is_flat && is_firm && statistics.count[feature] >= MIN_ROWS)
                .then_some(Constant { column, value })
        };

        let category = |column: usize| {
            let count =
                |feature: usize| (statistics.mean[feature] * statistics.count[feature]).round();
            let counts: Vec<_> = spans[column].clone().map(count).collect();
            let filled = statistics.count[spans[column].start];
            let outside = filled - counts.iter().sum::<f64>();
            let singletons: Vec<_> = (0..counts.len())
                .filter(|&level| counts[level] == 1.0)
                .map(|it| it as f64)
                .collect();
            let chance = (outside + singletons.len() as f64 + 1.0) / (filled + 1.0);
            Category { column, surprise: -chance.ln(), singletons }
        };
        let categorical = (0..spans.len()).filter(|&at| !data.schema.vocabulary(at).is_empty());
        Self {
            constants: numeric.iter().zip(&features).filter_map(constant).collect(),
            categories: categorical.map(category).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.constants.is_empty() && self.categories.is_empty()
    }

    pub fn fits(&self, columns: usize) -> bool {
        self.constants.iter().all(|it| it.column < columns)
            && self.categories.iter().all(|it| it.column < columns)
    }

    /// The novel cells of a new row.
    pub fn in_row(&self, preprocess: &Preprocess, data: &Dataset, row: usize) -> Vec<Novel> {
        let cell = |column: usize| preprocess.cell(&data.rows, row, column);
        let level = |it: &Category| {
            (cell(it.column) < 0.0)
                .then_some(Novel::Level { column: it.column, surprise: it.surprise })
        };
        let change = |&Constant { column, value }: &Constant| {
            let has_moved = !cell(column).is_nan() && !is_rounding(cell(column), value);
            has_moved.then_some(Novel::Change { column, constant: value })
        };
        let changes = self.constants.iter().filter_map(change);
        changes.chain(self.categories.iter().filter_map(level)).collect()
    }

    /// The surprise that a fitted row would have been to a fit without it, for its levels that no
    /// other row has.
    pub fn surprise_if_left_out(&self, data: &Dataset, row: usize) -> f64 {
        let is_alone = |it: &&Category| it.singletons.contains(&data.rows.cell(row, it.column));
        self.categories.iter().filter(is_alone).map(|it| it.surprise).sum()
    }
}
