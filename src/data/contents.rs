//! What one input holds, before the settings are applied to it.

use super::Dataset;
use super::table::Table;

/// What a reader gives: finished rows, or a table whose columns have no roles yet.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Contents {
    Numbers(Dataset<'static>),
    Table(Table),
}
