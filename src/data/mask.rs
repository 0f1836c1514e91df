//! Cells that are read as missing, though the file has a number there.

use super::{Schema, Sentinel};
use std::collections::BTreeMap;

/// The range outside which a column's values are taken for errors.
#[derive(Clone, Copy)]
pub struct OutlierFence {
    pub column: usize,
    pub low: f64,
    pub high: f64,
}

/// What each column hides. It holds rules and not places, so it costs nothing for each row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mask(BTreeMap<usize, Rule>);

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    /// The place of the column among the features.
    feature: usize,
    sentinels: Vec<Sentinel>,
    low: f64,
    high: f64,
}

impl Rule {
    fn hides(&self, cell: f64) -> bool {
        cell < self.low
            || cell > self.high
            || self.sentinels.iter().any(|sentinel| sentinel.matches(cell))
    }
}

impl Mask {
    /// Hides the sentinels of `schema`, which may be that of windows.
    pub fn of_sentinels(schema: &Schema) -> Self {
        Self::default().with(schema, &schema.of_file().sentinels, &[])
    }

    /// Also hides these `sentinels`, and what lies beyond the `fences`. They name columns of the
    /// file, and in a window they apply to every step.
    pub fn with(
        mut self,
        schema: &Schema,
        sentinels: &[Sentinel],
        fences: &[OutlierFence],
    ) -> Self {
        if sentinels.is_empty() && fences.is_empty() {
            return self;
        }
        let spans = schema.spans();
        let step = schema.of_file().width();
        let mut amend = |column: usize, change: &dyn Fn(&mut Rule)| {
            for column in (column..schema.width()).step_by(step) {
                change(self.0.entry(column).or_insert(Rule {
                    feature: spans[column].start,
                    sentinels: Vec::new(),
                    low: f64::NEG_INFINITY,
                    high: f64::INFINITY,
                }));
            }
        };
        for &sentinel in sentinels {
            amend(sentinel.column, &|rule| rule.sentinels.push(sentinel));
        }
        for fence in fences {
            amend(fence.column, &|rule| {
                rule.low = rule.low.max(fence.low);
                rule.high = rule.high.min(fence.high);
            });
        }
        self
    }

    /// The part for the first `width` columns.
    pub(super) fn first_columns(&self, width: usize) -> Self {
        Self(self.0.range(..width).map(|(&column, rule)| (column, rule.clone())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The `cell` of a column, or NaN if it is hidden.
    #[inline]
    pub fn cell(&self, column: usize, cell: f64) -> f64 {
        if self.0.get(&column).is_some_and(|rule| rule.hides(cell)) { f64::NAN } else { cell }
    }

    /// The features that it hides in a row, where `cell` gives the stored value of a column.
    pub fn hidden(&self, cell: impl Fn(usize) -> f64) -> impl Iterator<Item = usize> {
        self.0
            .iter()
            .filter(move |&(&column, rule)| rule.hides(cell(column)))
            .map(|(_, rule)| rule.feature)
    }
    /// `[features, most sentinels in a column]`, padded with infinity, which no cell may be.
    pub fn sentinel_table(&self, features: usize) -> Vec<f64> {
        let width = self.0.values().map(|rule| rule.sentinels.len()).max().unwrap_or(0);
        let mut table = vec![f64::INFINITY; features * width];
        for rule in self.0.values() {
            for (cell, sentinel) in table[rule.feature * width..].iter_mut().zip(&rule.sentinels) {
                *cell = sentinel.value;
            }
        }
        table
    }
}
