//! Labels as classes.

use super::Dataset;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;

const MAX_CLASSES: usize = 10_000;

/// Labels as class indices, as scikit-learn's `LabelEncoder` gives them.
pub struct Classes {
    /// The rows that have a label.
    pub rows: Vec<usize>,
    /// The distinct labels, sorted.
    pub names: Vec<String>,
    /// For every row of the data an index into `names`. It means something only for `rows`.
    pub of_row: Vec<usize>,
}

impl Dataset<'_> {
    /// Every row's label, and those of `rows` that have one.
    pub fn labelled(&self, rows: &[usize]) -> Result<(Vec<&str>, Vec<usize>)> {
        let advice =
            || format!("{}: no labels; give <data.label=COLUMN> or <labels=FILE>", self.name);
        let labels: Vec<_> =
            self.labels.as_ref().with_context(advice)?.cells.iter().map(canonical).collect();
        let rows: Vec<_> = rows.iter().copied().filter(|&row| !labels[row].is_empty()).collect();
        ensure!(!rows.is_empty(), "{}: no row has a label", self.name);
        Ok((labels, rows))
    }

    /// The classes among `rows`.
    pub fn classes(&self, rows: &[usize]) -> Result<Classes> {
        let (labels, rows) = self.labelled(rows)?;
        let names = Vec::from_iter(rows.iter().map(|&row| labels[row]).collect::<BTreeSet<_>>());
        ensure!(
            (2..=MAX_CLASSES).contains(&names.len()),
            "the labels have {} classes, and there must be 2 to {MAX_CLASSES}",
            names.len()
        );
        let has_fractions =
            names.iter().any(|name| name.parse::<f64>().is_ok_and(|value| value.fract() != 0.0));
        ensure!(
            names.len() <= 20 || !(has_fractions || names.len() * 3 > rows.len() * 2),
            "{} rows have {} different labels, which look like measurements and not classes",
            rows.len(),
            names.len()
        );
        let of_row = labels.iter().map(|label| names.binary_search(label).unwrap_or(0)).collect();
        Ok(Classes { rows, names: names.into_iter().map(str::to_owned).collect(), of_row })
    }
}

/// `3`, `3.0` and ` 3` are one label, and one category.
pub(super) fn canonical(label: &str) -> &str {
    let label = label.trim();
    let is_whole = |(whole, rest): &(&str, &str)| {
        whole.parse::<i64>().is_ok() && rest.bytes().all(|digit| digit == b'0')
    };
    label.split_once('.').filter(is_whole).map_or(label, |(whole, _)| whole)
}
