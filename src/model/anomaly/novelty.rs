//! Values that the fitted rows never had: a new category, or a change in a column that was constant.
//!
//! A model has learnt nothing about such a value, so its error there says little. What is added for
//! one here does not depend on how the rest of the row is scored.

use crate::data::{Dataset, Statistics};
use crate::nn::Preprocess;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Fewer rows do not show that a column is constant.
const MIN_ROWS: f64 = 20.0;
/// A column rests at a value that this share of its cells have.
const MOSTLY: f64 = 0.8;
/// A change of this share of a constant, or of 1e-6, is rounding.
const ROUNDING: f64 = 1e-5;

/// The columns in which a new row can have such a value.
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

/// A cell with a value that the fitted rows never had.
pub enum NovelCell {
    Level { column: usize, surprise: f64 },
    Change { column: usize, constant: f64 },
}

fn is_rounding(value: f64, constant: f64) -> bool {
    (value - constant).abs() <= (ROUNDING * constant.abs()).max(1e-6)
}

/// The value at one end of a feature's range that most of its cells have, but not all.
fn resting_value(statistics: &Statistics, feature: usize) -> Option<f64> {
    let count = statistics.count[feature];
    let mostly = MOSTLY * count..count;
    [(&statistics.at_min, &statistics.min), (&statistics.at_max, &statistics.max)]
        .into_iter()
        .find_map(|(ties, end)| mostly.contains(&ties[feature]).then_some(end[feature]))
}

fn constant_columns(data: &Dataset, statistics: &Statistics) -> Vec<Constant> {
    let spans = data.schema.spans();
    let numeric = data.schema.numeric_columns();
    // An image's border is constant in any few rows, and yet new rows often have a pixel there.
    // That shows in other columns, which rest at the same value and leave it only now and then.
    let resting =
        numeric.iter().filter_map(|&column| resting_value(statistics, spans[column].start));
    let mut resting: Vec<_> = resting.collect();
    resting.sort_by(f64::total_cmp);
    let resting_at = |value: f64| {
        resting.partition_point(|&it| it <= value) - resting.partition_point(|&it| it < value)
    };
    let constant = |&column: &usize| {
        let feature = spans[column].start;
        let value = statistics.mean[feature];
        // A column in tiny units is no constant, unless it is the residue of one.
        let is_flat = statistics.range(feature) <= (0.1 * ROUNDING * value.abs()).max(1e-14);
        let is_firm = resting_at(value) <= (data.rows.count() / 1000).max(2);
        (is_flat && is_firm && statistics.count[feature] >= MIN_ROWS)
            .then_some(Constant { column, value })
    };
    numeric.iter().filter_map(constant).collect()
}

impl Category {
    /// `features` are the column's one-hot features. The chance of a new level follows from the
    /// levels that occur once, as in Good and Turing's estimate.
    fn of(column: usize, features: Range<usize>, statistics: &Statistics) -> Self {
        let filled = statistics.count[features.start];
        let count = |feature: usize| (statistics.mean[feature] * statistics.count[feature]).round();
        let counts: Vec<_> = features.map(count).collect();
        let outside = filled - counts.iter().sum::<f64>();
        let singletons = (0..counts.len()).filter(|&level| counts[level] == 1.0);
        let singletons: Vec<_> = singletons.map(|level| level as f64).collect();
        let chance = (outside + singletons.len() as f64 + 1.0) / (filled + 1.0);
        Self { column, surprise: -chance.ln(), singletons }
    }
}

impl Novelty {
    /// `statistics` are those of the fitted rows of `data`.
    pub fn of(data: &Dataset, statistics: &Statistics) -> Self {
        let spans = data.schema.spans();
        let categorical = (0..spans.len()).filter(|&at| !data.schema.vocabulary(at).is_empty());
        let category = |column: usize| Category::of(column, spans[column].clone(), statistics);
        Self {
            constants: constant_columns(data, statistics),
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
    pub fn in_row(&self, preprocess: &Preprocess, data: &Dataset, row: usize) -> Vec<NovelCell> {
        let cell = |column: usize| preprocess.cell(&data.rows, row, column);
        let level = |it: &Category| {
            (cell(it.column) < 0.0)
                .then_some(NovelCell::Level { column: it.column, surprise: it.surprise })
        };
        let change = |&Constant { column, value }: &Constant| {
            let has_moved = !cell(column).is_nan() && !is_rounding(cell(column), value);
            has_moved.then_some(NovelCell::Change { column, constant: value })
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
