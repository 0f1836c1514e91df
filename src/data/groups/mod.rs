//! Which rows belong together: copies, measurements of one subject, or a stretch of a series.
//!
//! A model that has seen one row of a group looks better on the others than it will on new data. So
//! every split keeps a group on one side, and every interval counts groups and not rows.

mod copies;
mod inference;
mod likeness;
mod near_copies;
mod partition;
mod series;
mod split;
mod timeline;

pub use copies::find as find_copies;
pub use likeness::Standardized;
pub use partition::Partition;
pub use split::Division;

use serde::{Deserialize, Serialize};
use timeline::Timeline;

/// Fewer inferred groups than this are likelier to be kinds of rows, which new data will have too,
/// than a sample of subjects. And they would be too few to judge on.
pub const MIN_GROUPS: usize = 20;
/// Fewer stretches of a series than this cannot show that a network is better.
const MIN_STRETCHES: usize = series::FEWEST_STRETCHES + 2;

/// What makes rows a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Nothing: each row is independent.
    #[default]
    Rows,
    /// They are equal, or nearly so.
    Copies,
    /// They have one value in the column of this name.
    Column(String),
    /// They are frames of one recording.
    Utterances,
    /// They are near each other in time.
    Stretches,
}

/// What a fit records of its groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupSummary {
    pub by: Basis,
    pub count: usize,
    /// Whether a series moves on to levels that it has not had before.
    pub drifts: bool,
    /// Whether a series has too few independent stretches for a verdict.
    pub too_few: bool,
    /// Groups that were too few to hold out whole, so that the results hold only for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covers_only: Option<(Basis, usize)>,
}

/// The groups of a data set's rows, from which all its splits are made.
#[derive(Clone)]
pub struct Grouping {
    pub summary: GroupSummary,
    rows: usize,
    /// `None` if every row is alone.
    groups: Option<Partition>,
    /// For a series, whose groups are its stretches.
    timeline: Option<Timeline>,
    /// Copies in a series, which may lie in different stretches.
    copies: Option<Partition>,
    /// Whether stretches are held out from all over a series, instead of its end.
    interleaves: bool,
}

impl Grouping {
    /// Of independent rows.
    pub fn of_rows(rows: usize) -> Self {
        Self {
            summary: GroupSummary { count: rows, ..GroupSummary::default() },
            rows,
            groups: None,
            timeline: None,
            copies: None,
            interleaves: false,
        }
    }

    fn of_groups(groups: Partition, by: Basis) -> Self {
        let summary = GroupSummary { by, count: groups.count(), ..GroupSummary::default() };
        Self { summary, groups: Some(groups.clone()), ..Self::of_rows(groups.rows()) }
    }

    /// For a classifier. Labels often come in long runs, so the end of a series may hold only one.
    pub fn interleaved(self) -> Self {
        Self { interleaves: true, ..self }
    }

    /// A number that the rows of one group share.
    pub fn group_of(&self, row: usize) -> usize {
        self.groups.as_ref().map_or(row, |groups| groups.group_of(row))
    }

    pub fn groups_of(&self, rows: &[usize]) -> Vec<usize> {
        rows.iter().map(|&row| self.group_of(row)).collect()
    }
}
