//! What the columns of a data set mean. A model keeps this, to read new files the same way.

use crate::util::text;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The type of rows in the data's own units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Float32,
    Float64,
}

impl Precision {
    /// `value` as this type would hold it.
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::Float32 => (value as f32).into(),
            Self::Float64 => value,
        }
    }
}

/// The decimal mark of a table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decimal {
    Point,
    Comma,
}

/// A column of a table that gives features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The vocabulary of a categorical column, whose cells are indices into it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
    /// What was typed beside its numbers, such as `kg`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

impl Column {
    pub fn of_numbers(name: String) -> Self {
        Self { name, levels: Vec::new(), unit: None }
    }
}

/// A number that stands for a missing value in one column of a file, such as -999.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sentinel {
    /// Among the columns that are features, from 0.
    pub column: usize,
    pub value: f64,
}

impl Sentinel {
    /// -999.9 is the same sentinel whether it was saved in 32 bits or in 64.
    pub fn matches(self, cell: f64) -> bool {
        cell as f32 == self.value as f32
    }
}

/// How a file becomes windows, whose shape is `[steps, features]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum WindowKind {
    /// Each row of a table or an array is a step, and its window ends with it. The first rows,
    /// which have too short a past, share the first whole window.
    Series {
        step: Box<Schema>,
        /// The id that tells several series in one file apart. No window spans two of them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        group: Option<String>,
    },
    /// Each frame is in the middle of its window.
    Speech { sample_rate: Option<u32>, deltas: bool },
}

/// The shape of a row, and the meaning of its columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    /// The shape of one row.
    pub shape: Vec<usize>,
    /// The type that rows are written in.
    pub precision: Precision,
    /// The columns of a table that are features. Empty for an array.
    pub columns: Vec<Column>,
    /// Whether the names came from a header, so that other files can be matched by them.
    pub named: bool,
    /// Every column of the fitted table, by which a file with no header is read.
    pub layout: Vec<String>,
    /// The decimal mark of the fitted table, for a file that does not show its own.
    pub decimal: Option<Decimal>,
    /// The columns that are copied to the output, and are no features.
    pub ids: Vec<String>,
    /// The name of the column of labels.
    pub label: Option<String>,
    /// The least and greatest value fitted: for each column of a table, or once for an array.
    pub ranges: Vec<[f64; 2]>,
    /// The numbers that are read as missing, each in one column.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sentinels: Vec<Sentinel>,
    /// The texts that are read as missing, in any column of a table.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub markers: Vec<String>,
    /// How the rows were cut from a series or from speech, if they were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub framing: Option<WindowKind>,
}

impl Schema {
    /// For plain numbers with no names. `shape` is that of one row.
    pub fn of_array(shape: Vec<usize>, precision: Precision) -> Self {
        Self {
            shape,
            precision,
            columns: Vec::new(),
            named: false,
            layout: Vec::new(),
            decimal: None,
            ids: Vec::new(),
            label: None,
            ranges: Vec::new(),
            sentinels: Vec::new(),
            markers: Vec::new(),
            framing: None,
        }
    }

    /// The columns `code_1`, `code_2`, ...
    pub fn of_codes(dim: usize) -> Self {
        let columns =
            (1..=dim).map(|number| Column::of_numbers(format!("code_{number}"))).collect();
        Self { columns, ..Self::of_array(vec![dim], Precision::Float32) }
    }

    /// The schema of the file's own rows: that of one step for a series, and otherwise this one.
    pub fn of_file(&self) -> &Self {
        match &self.framing {
            Some(WindowKind::Series { step, .. }) => step,
            Some(WindowKind::Speech { .. }) | None => self,
        }
    }

    pub(super) fn of_file_mut(&mut self) -> &mut Self {
        match self.framing {
            Some(WindowKind::Series { ref mut step, .. }) => step,
            Some(WindowKind::Speech { .. }) | None => self,
        }
    }

    /// Columns in a flattened row.
    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }

    /// For each column of a table its number of levels, or 0 for a number.
    pub fn levels(&self) -> Vec<usize> {
        self.columns.iter().map(|column| column.levels.len()).collect()
    }

    /// Whether any column is categorical.
    pub fn has_categories(&self) -> bool {
        self.columns.iter().any(|column| !column.levels.is_empty())
    }

    /// The columns that are no categories.
    pub fn numeric_columns(&self) -> Vec<usize> {
        (0..self.width()).filter(|&column| self.vocabulary(column).is_empty()).collect()
    }

    /// The levels of a categorical column. Empty for a number.
    pub fn vocabulary(&self, column: usize) -> &[String] {
        self.columns.get(column).map_or(&[], |column| &column.levels)
    }

    /// A cell for a reader: a number as a figure, and a category as `level` gives its name.
    pub fn spell(&self, column: usize, value: f64, level: impl Fn(&str) -> String) -> String {
        match self.vocabulary(column) {
            [] => text::figure(value),
            levels => levels
                .get(value as usize)
                .filter(|_| value >= 0.0)
                .map_or("unseen".into(), |name| level(name)),
        }
    }

    /// The features that each column becomes.
    pub fn spans(&self) -> Vec<Range<usize>> {
        let mut end = 0;
        let span = |column| {
            let start = end;
            end += self.vocabulary(column).len().max(1);
            start..end
        };
        (0..self.width()).map(span).collect()
    }

    /// For each of the `ranges`, the features that it covers: a table's column, or all of an array.
    pub fn unit_spans(&self) -> Vec<Range<usize>> {
        if self.columns.is_empty() { vec![0..self.width(); 1] } else { self.spans() }
    }

    /// The values that a network sees, where a category has one for each level.
    pub fn features(&self) -> usize {
        self.width() + self.levels().iter().map(|n| n.saturating_sub(1)).sum::<usize>()
    }

    /// For each feature, whether it is a number and not a level of a category.
    pub fn numeric(&self) -> Vec<bool> {
        let flags = |(column, span): (usize, Range<usize>)| {
            std::iter::repeat_n(self.vocabulary(column).is_empty(), span.len())
        };
        self.spans().into_iter().enumerate().flat_map(flags).collect()
    }

    /// A column's name. In a window, `speed[t-2]` is that column two steps before the last.
    pub fn name(&self, column: usize) -> String {
        if let Some(WindowKind::Series { step, .. }) = &self.framing {
            let name = step.name(column % step.width());
            let lag = self.shape[0] - 1 - column / step.width();
            return if lag == 0 { format!("{name}[t]") } else { format!("{name}[t-{lag}]") };
        }
        self.columns.get(column).map_or_else(|| positional_name(column), |named| named.name.clone())
    }

    /// `row 3, column "age"`, counting from 1.
    pub fn locate(&self, row: usize, column: usize) -> String {
        let name = self.columns.get(column).map(|column| text::quoted(&column.name));
        format!("row {}, column {}", row + 1, name.unwrap_or_else(|| (column + 1).to_string()))
    }
}

/// The name of a column that has none.
pub fn positional_name(column: usize) -> String {
    format!("column_{}", column + 1)
}
