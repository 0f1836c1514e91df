//! The groups of a data set's rows, and what makes them groups.

use super::partition::Partition;
use super::timeline::Timeline;
use crate::util::text::{counted, quoted};
use serde::{Deserialize, Serialize};

/// What makes rows a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GroupedBy {
    /// Nothing: each row is independent.
    #[default]
    Rows,
    /// They are equal, or nearly so.
    Copies,
    /// They have one value in the column of this name.
    Column(String),
    /// They are frames of one recording.
    Utterances,
    /// They are near each other in time. A stretch is a block of a series, twice as long as its
    /// autocorrelation lasts.
    Stretches,
}

impl GroupedBy {
    /// So many groups of this kind, for a sentence.
    pub fn describe(&self, count: usize) -> String {
        match self {
            Self::Rows => counted(count, "row"),
            Self::Copies => format!("{} of equal or nearly equal rows", counted(count, "group")),
            Self::Column(name) => format!("{} by {}", counted(count, "group"), quoted(name)),
            Self::Utterances => counted(count, "utterance"),
            Self::Stretches if count == 1 => "1 stretch of the series".into(),
            Self::Stretches => format!("{count} stretches of the series"),
        }
    }
}

/// What a fit records of its groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupSummary {
    pub by: GroupedBy,
    /// The number of groups.
    pub count: usize,
    /// Whether a series moves on to levels that it has not had before.
    pub drifts: bool,
    /// Whether a series has too few independent stretches for a verdict.
    pub too_few: bool,
    /// Groups that were too few to hold out whole, so that the results hold only for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covers_only: Option<(GroupedBy, usize)>,
}

/// The groups of a data set's rows, from which all its splits are made, as by scikit-learn's
/// `GroupKFold`.
#[derive(Clone)]
pub struct Grouping {
    pub summary: GroupSummary,
    pub(super) rows: usize,
    /// `None` if every row is alone.
    pub(super) groups: Option<Partition>,
    /// Set for a series, whose groups are its stretches.
    pub(super) timeline: Option<Timeline>,
    /// Copies in a series, which may lie in different stretches.
    pub(super) copies: Option<Partition>,
    /// Whether stretches are held out from all over a series, instead of its end.
    pub(super) interleaves: bool,
}

impl Grouping {
    /// So many independent rows.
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

    pub(super) fn of_groups(groups: Partition, by: GroupedBy) -> Self {
        let summary = GroupSummary { by, count: groups.count(), ..GroupSummary::default() };
        Self { summary, groups: Some(groups.clone()), ..Self::of_rows(groups.rows()) }
    }

    pub(super) fn of_series(timeline: Timeline) -> Self {
        let stretches = Self::of_groups(timeline.stretches(), GroupedBy::Stretches);
        Self { timeline: Some(timeline), ..stretches }
    }

    /// Holds out stretches from all over a series. A classifier needs that: labels often come in
    /// long runs, so the end of a series may hold only one.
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
