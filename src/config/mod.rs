//! Settings and recipes.

pub(crate) mod choices;
pub(crate) mod recipe;
mod settings;
mod yaml;

pub use recipe::Recipe;
pub use settings::Settings;
