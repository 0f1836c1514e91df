//! The `autoenc` command: its arguments, and what it prints.

mod apply;
mod args;
mod console;
mod dispatch;
mod exchange;
mod explore;
mod fit;
mod grid;
mod input;
mod inspect;
mod interrupt;
mod judge;
mod output;
mod probe;
mod score;

pub use dispatch::main;
