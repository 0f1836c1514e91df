//! All the prose, the files and the pages that are made from results.
//!
//! Pages open offline. Their markup goes through maud, which escapes text. The one other way in is
//! the JSON of the scatter plot.

mod chart;
mod comparison;
mod dimensions;
mod fit_files;
mod fit_page;
mod grid;
mod page;
mod pictures;
mod rows;
mod scatter;
mod stored;
mod summary;

pub use comparison::{COMPARISON_FILES, comparison_files};
pub use dimensions::l_curve_svg;
pub use grid::{GridReporter, means_table};
pub use page::Files;
pub use stored::StoredRun;
