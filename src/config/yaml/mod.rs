//! Reads and writes the YAML of settings.

mod read;
mod write;

pub use read::{parse_mapping, read_mapping, spell, to_json};
pub use write::document;
