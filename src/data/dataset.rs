//! A data set: its rows, its schema, and the ids and labels that go with them.

use super::table::{Texts, fold};
use super::{Precision, Real, Rows, Schema, Values, array, values};
use crate::util::text;
use anyhow::{Result, ensure};
use ndarray::{ArrayD, ArrayView, Dimension};
use serde::Serialize;
use std::borrow::Cow;

/// Rows of numbers, what they mean, and the text that travels with them.
#[derive(Clone)]
pub struct Dataset<'a> {
    /// Where it came from, for messages.
    pub name: String,
    /// The cells.
    pub rows: Rows<'a>,
    /// What the columns mean.
    pub schema: Schema,
    /// The columns that name the rows.
    pub ids: Vec<MetadataColumn>,
    /// The class or the target of each row. Only a classifier and LDA learn from it.
    pub labels: Option<MetadataColumn>,
    /// Says which rows belong together, where the caller knows and no column does.
    pub groups: Option<MetadataColumn>,
    /// The names of the ids that are dates or times.
    pub times: Vec<String>,
    /// The names of the ids that are numbers, and that nobody asked to leave out of the features.
    pub numbers_left_out: Vec<String>,
    /// What the reader inferred.
    pub notes: Vec<Note>,
    /// What was left out, and what is odd given the model that the rows were read for.
    pub warnings: Vec<String>,
}

/// An id, a label or a group: a column that is no feature, and goes to the output as it was typed.
#[derive(Clone)]
pub struct MetadataColumn {
    /// Its header.
    pub name: String,
    /// One for each row.
    pub cells: Texts,
}

impl MetadataColumn {
    /// A column of these `cells`.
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
        let is_float64 = matches!(values, Values::F64(_));
        let precision = if is_float64 { Precision::Float64 } else { Precision::Float32 };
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
        Self {
            name: "the data".into(),
            rows,
            schema,
            ids: Vec::new(),
            labels: None,
            groups: None,
            times: Vec::new(),
            numbers_left_out: Vec::new(),
            notes: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// The same data, without a copy of their cells.
    pub(super) fn borrowed(&self) -> Dataset<'_> {
        Dataset {
            name: self.name.clone(),
            ids: self.ids.clone(),
            labels: self.labels.clone(),
            groups: self.groups.clone(),
            times: self.times.clone(),
            ..Dataset::of_rows(self.rows.borrowed(), self.schema.clone())
        }
    }

    /// Borrows an array whose first axis is the rows, and copies it only if it is not row-major.
    pub fn from_view<T: Real, D: Dimension>(array: ArrayView<'a, T, D>) -> Result<Self>
    where
        Values<'a>: From<Cow<'a, [T]>>,
    {
        let cells = match (array.to_slice(), array.t().to_slice(), array.shape()) {
            (Some(cells), ..) => Cow::Borrowed(cells),
            (_, Some(columns), &[rows, width]) => {
                values::interleaved([rows, width], |column| &columns[column * rows..]).into()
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
        let name = self.name.clone();
        let ids = self.ids.clone();
        let labels = self.labels.clone();
        Ok(Dataset { name, ids, labels, ..Dataset::described(values, schema)? })
    }

    /// A copy of some rows, with their ids and labels.
    pub fn select(&self, rows: &[usize]) -> Result<Dataset<'static>> {
        let pick = |column: &MetadataColumn| {
            MetadataColumn::new(&column.name, rows.iter().map(|&row| column.cells.get(row)))
        };
        let ids = self.ids.iter().map(pick).collect();
        let labels = self.labels.as_ref().map(pick);
        Ok(Dataset {
            name: self.name.clone(),
            ids,
            labels,
            groups: self.groups.as_ref().map(pick),
            times: self.times.clone(),
            ..Dataset::of_rows(self.rows.select(rows)?, self.schema.clone())
        })
    }

    /// Gives each row a class, for LDA and for probes.
    pub fn set_labels(&mut self, labels: MetadataColumn) -> Result<()> {
        let given = labels.cells.len();
        let rows = self.rows.count();
        ensure!(given == rows, "{given} labels for the {rows} rows of {}", self.name);
        self.labels = Some(labels);
        Ok(())
    }

    /// Rows with the same text stay on one side of every split. An empty one is a group by itself.
    pub fn set_groups<T: AsRef<str>>(&mut self, groups: impl IntoIterator<Item = T>) -> Result<()> {
        let groups = MetadataColumn::new("groups", groups);
        let given = groups.cells.len();
        let rows = self.rows.count();
        ensure!(given == rows, "{given} groups for the {rows} rows of {}", self.name);
        self.groups = Some(groups);
        Ok(())
    }

    /// The id or label of this name, in any letter case.
    pub(super) fn metadata_column_named(&self, name: &str) -> Option<&MetadataColumn> {
        let exact = self.metadata_columns().find(|column| column.name == name);
        exact.or_else(|| self.metadata_columns().find(|column| fold(&column.name) == fold(name)))
    }

    /// Its warnings, and one that names every column of numbers that was left out unasked.
    pub fn all_warnings(&self) -> Vec<String> {
        let names: Vec<_> = self.numbers_left_out.iter().map(|name| text::quoted(name)).collect();
        let left_out = (!names.is_empty()).then(|| {
            let names = names.join(", ");
            format!("left out {names} as ids or times; <data.keep=COLUMN> makes one a feature")
        });
        self.warnings.iter().cloned().chain(left_out).collect()
    }

    /// Ids, then labels.
    pub fn metadata_columns(&self) -> impl Iterator<Item = &MetadataColumn> {
        self.ids.iter().chain(&self.labels)
    }

    /// A copy of the cells, in the shape of [`Self::shape`]. A category is its index.
    pub fn to_array<T: Real>(&self) -> ArrayD<T> {
        let width = self.rows.columns();
        let cells = (0..self.rows.count() * width)
            .map(|index| T::narrow(self.rows.cell(index / width, index % width)));
        ArrayD::from_shape_vec(self.shape(), cells.collect()).expect("the cells fill the shape")
    }

    /// Differs for data with other cells, columns, ids or labels.
    pub fn digest(&self) -> Result<String> {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        hash.update(&serde_json::to_vec(&(&self.schema, self.rows.count()))?);
        self.rows.shards().for_each(|values| hash.update(values.bytes(0..usize::MAX)));
        for column in self.metadata_columns().chain(&self.groups) {
            for cell in column.cells.iter() {
                hash.update(cell.as_bytes());
                hash.update(b"\n");
            }
        }
        Ok(format!("{:032x}", hash.digest128()))
    }

    /// The number of rows, and then the shape of one.
    pub fn shape(&self) -> Vec<usize> {
        [&[self.rows.count()], &self.schema.shape[..]].concat()
    }
}
