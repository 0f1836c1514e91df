//! What the user asks for, and what that becomes for given data.
//!
//! A [`Recipe`] stacks layers of YAML, and gives [`Settings`], in which many keys may be `auto`.
//! [`resolve`] turns those into the `*Spec` types that training takes, which cannot hold an `auto`.

mod checks;
mod keys;
mod recipe;
mod request;
pub mod resolve;
mod settings;
mod words;
pub mod yaml;

pub use recipe::Recipe;
pub use request::{EarlierFit, Request};
pub use settings::{Settings, VerdictSettings};
