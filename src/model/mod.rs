//! What is fitted, and what it does with rows.

pub mod anomaly;
mod encoder_decoder;
mod fitted;
mod foreign;
mod generate;
mod method;

pub use encoder_decoder::EncoderDecoder;
pub use fitted::{Model, ModelKind};
pub use foreign::{ForeignKey, ForeignValues};
pub use method::Method;
