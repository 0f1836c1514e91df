//! Data sets: reading them in every format, describing them, splitting them and writing results.
//!
//! [`Dataset::load`] picks a reader by a file's first bytes. A format whose Cargo feature is off is
//! still recognised, and refused by name.

pub(crate) mod array;
mod checks;
mod classes;
mod contents;
mod corpus;
mod dataset;
mod dirty;
mod download;
mod folders;
mod groups;
mod images;
mod labels;
mod load;
mod mask;
mod named;
mod partitions;
mod real;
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
pub use corpus::{Corpus, TokenKind};
pub use dataset::{Dataset, MetadataColumn, Note};
pub use dirty::ScreenedData;
pub(crate) use groups::find_copies;
pub use groups::{GroupSummary, GroupedBy, Grouping, Partition, RowSplit};
pub use mask::Mask;
pub use named::NAMES as DATASET_NAMES;
pub use real::Real;
pub(crate) use rows::collect_in_chunks;
pub use rows::{Affine, MAX_FEATURES, Rows};
pub use schema::{Column, Decimal, Precision, Schema, Sentinel, WindowKind};
pub use settings::{DataSettings, Missing, MissingMarkers, Scale, Share};
pub(crate) use shards::files_behind;
pub(crate) use split::{scattered, spread, thinned};
pub use statistics::Statistics;
pub(crate) use statistics::median;
pub use values::Values;

/// Columns and arrays with these names are labels unless the settings say otherwise.
const LABEL_NAMES: [&str; 6] = ["label", "labels", "class", "target", "species", "diagnosis"];

/// The error for a `task` that needs a Cargo `feature` which this build does not have.
#[cfg(not(all(
    feature = "download",
    feature = "images",
    feature = "parquet",
    feature = "sound",
    feature = "workbooks"
)))]
fn missing_feature(task: &str, feature: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{task} needs the Cargo feature \"{feature}\", which this build of autoenc leaves out"
    )
}
