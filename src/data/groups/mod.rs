//! Which rows belong together: copies, measurements of one subject, or a stretch of a series.
//!
//! A model that has seen one row of a group looks better on the others than it will on new data. So
//! every split keeps a group on one side, and every interval counts groups and not rows.

mod copies;
mod grouping;
mod inference;
mod near_copies;
mod partition;
mod series;
mod similarity;
mod split;
mod timeline;

pub use copies::find as find_copies;
pub use grouping::{GroupSummary, GroupedBy, Grouping};
pub use partition::{MIN_GROUPS, Partition};
pub use similarity::StandardizedColumns;
pub use split::RowSplit;
