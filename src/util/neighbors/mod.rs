//! Exact nearest neighbours, and shortest paths through their graph.

mod graph;
mod search;

pub use graph::{Edge, Graph, SOURCES};
pub use search::{Index, Neighbor};
