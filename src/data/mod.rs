//! Data sets: reading them in every format, describing them, splitting them and writing results.

pub(crate) mod array;
mod checks;
mod classes;
mod corpus;
mod folders;
mod images;
mod labels;
mod load;
mod named;
mod panics;
mod rows;
mod schema;
mod settings;
mod shards;
mod speech;
mod split;
mod statistics;
pub mod table;
mod values;
mod windows;
pub mod write;

pub use classes::Classes;
pub use corpus::{Corpus, Tokens};
pub use named::NAMES as DATASET_NAMES;
pub(crate) use rows::in_waves;
pub use rows::{Affine, MAX_FEATURES, Real, Rows};
pub use schema::{Column, Precision, Schema};
pub use settings::{DataSettings, Decimal, Missing, Scale, Share};
pub(crate) use shards::files_behind;
pub(crate) use split::{folds, spread, thinned};
pub use statistics::Statistics;
pub use values::Values;
pub use windows::Framing;

use crate::text;
use anyhow::{Result, ensure};
use ndarray::{ArrayD, ArrayView, Dimension};
use serde::Serialize;
use std::borrow::Cow;
use table::Texts;

/// Columns and arrays with these names are labels unless the settings say otherwise.
const LABEL_NAMES: [&str; 6] = ["label", "labels", "class", "target", "species", "diagnosis"];

/// Rows of numbers, what they mean, and the text that travels with them.
#[derive(Clone)]
pub struct Dataset<'a> {
    /// Where it came from, for messages.
    pub name: String,
    pub rows: Rows<'a>,
    pub schema: Schema,
    pub ids: Vec<Passenger>,
    pub labels: Option<Passenger>,
    /// What the reader inferred.
    pub notes: Vec<Note>,
    /// What was left out, and what is odd given the model that the rows were read for.
    pub warnings: Vec<String>,
}

/// A column that goes to the output as it was typed, and is no feature.
#[derive(Clone)]
pub struct Passenger {
    pub name: String,
    pub cells: Texts,
}

impl Passenger {
    pub fn new<T: AsRef<str>>(name: &str, cells: impl IntoIterator<Item = T>) -> Self {
        Self { name: name.to_owned(), cells: cells.into_iter().collect() }
    }
}

/// Something that was inferred, and the flag that overrides it.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub topic: &'static str,
    pub finding: String,
    pub flag: &'static str,
}

impl Note {
    pub fn new(topic: &'static str, finding: impl Into<String>, flag: &'static str) -> Self {
        Self { topic, finding: finding.into(), flag }
    }
}

impl<'a> Dataset<'a> {
    /// `shape` starts with the number of rows.
    pub fn new(values: Values<'a>, shape: &[usize]) -> Result<Self> {
        let shaped = shape.len() >= 2 && !shape.contains(&0);
        ensure!(
            shaped,
            "the array's shape is {shape:?}; it needs rows and columns, as in reshape(rows, -1)"
        );
        let double = matches!(values, Values::F64(_));
        let precision = if double { Precision::Float64 } else { Precision::Float32 };
        let data = Self::described(values, Schema::of_array(shape[1..].to_vec(), precision))?;
        ensure!(
            data.rows.count() == shape[0],
            "the values do not fill a {} array",
            text::shape(shape)
        );
        Ok(data)
    }

    /// As many rows of `schema` as `values` fill.
    pub fn described(values: Values<'a>, schema: Schema) -> Result<Self> {
        Ok(Self::of_rows(Rows::new(values, schema.width())?.with_levels(schema.levels())?, schema))
    }

    pub(crate) fn of_rows(rows: Rows<'a>, schema: Schema) -> Self {
        let (ids, notes, warnings) = Default::default();
        Self { name: "the data".into(), rows, schema, ids, labels: None, notes, warnings }
    }

    /// Borrows an array whose first axis is the rows, and copies it only if it is not row-major.
    pub fn from_view<T: Real, D: Dimension>(array: ArrayView<'a, T, D>) -> Result<Self>
    where
        Values<'a>: From<Cow<'a, [T]>>,
    {
        let cells = match (array.to_slice(), array.t().to_slice(), array.shape()) {
            (Some(cells), ..) => Cow::Borrowed(cells),
            (_, Some(columns), &[rows, width]) => {
                values::interleaved([rows, width], |at| &columns[at * rows..]).into()
            }
            _ => array.iter().copied().collect(),
        };
        Self::new(cells.into(), array.shape())
    }

    pub(crate) fn from_array(array: array::Array) -> Result<Self> {
        let mut data = Self::new(array.values, &array.shape)?;
        if !array.is_float64 {
            data.schema.precision = Precision::Float32;
        }
        Ok(data)
    }

    /// Other values for the same rows, with the same ids and labels.
    pub fn derive(&self, values: Values<'static>, schema: Schema) -> Result<Dataset<'static>> {
        let (name, ids, labels) = (self.name.clone(), self.ids.clone(), self.labels.clone());
        Ok(Dataset { name, ids, labels, ..Dataset::described(values, schema)? })
    }

    /// A copy of some rows, with their ids and labels.
    pub fn select(&self, rows: &[usize]) -> Result<Dataset<'static>> {
        let pick =
            |it: &Passenger| Passenger::new(&it.name, rows.iter().map(|&row| it.cells.get(row)));
        let (ids, labels) = (self.ids.iter().map(pick).collect(), self.labels.as_ref().map(pick));
        Ok(Dataset {
            name: self.name.clone(),
            ids,
            labels,
            ..Dataset::of_rows(self.rows.select(rows)?, self.schema.clone())
        })
    }

    pub fn set_labels(&mut self, labels: Passenger) -> Result<()> {
        let (given, rows) = (labels.cells.len(), self.rows.count());
        ensure!(given == rows, "{given} labels for the {rows} rows of {}", self.name);
        self.labels = Some(labels);
        Ok(())
    }

    /// Ids, then labels.
    pub fn passengers(&self) -> impl Iterator<Item = &Passenger> {
        self.ids.iter().chain(&self.labels)
    }

    /// A copy of the cells, in the shape of [`Self::shape`]. A category is its index.
    pub fn to_array<T: Real>(&self) -> ArrayD<T> {
        let width = self.rows.columns();
        let cells = (0..self.rows.count() * width)
            .map(|at| T::narrow(self.rows.cell(at / width, at % width)));
        ArrayD::from_shape_vec(self.shape(), cells.collect()).expect("the cells fill the shape")
    }

    /// Differs for data with other cells, columns, ids or labels.
    pub fn digest(&self) -> Result<String> {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        hash.update(&serde_json::to_vec(&(&self.schema, self.rows.count()))?);
        self.rows.shards().for_each(|values| hash.update(values.bytes(0..usize::MAX)));
        for cell in self.passengers().flat_map(|passenger| passenger.cells.iter()) {
            [cell, "\n"].iter().for_each(|text| hash.update(text.as_bytes()));
        }
        Ok(format!("{:032x}", hash.digest128()))
    }

    /// The rows' count and shape.
    pub fn shape(&self) -> Vec<usize> {
        [&[self.rows.count()], &self.schema.shape[..]].concat()
    }
}
