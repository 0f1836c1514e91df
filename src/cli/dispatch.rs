//! Parses the arguments, runs the command, and prints its result or one line of error.

use super::args::{Cli, Command};
use super::console::{self, Console};
use super::{apply, exchange, explore, fit, grid, inspect, interrupt, judge, probe, score};
use crate::util::text::WrongCall;
use crate::util::wording::FrontEnd;
use crate::util::workers::{self, Progress};
use anyhow::Result;
use clap::{CommandFactory, Parser};
use std::ffi::OsString;

/// Runs the command `autoenc`, and gives its exit status: 0, 1 for a failed job, or 2 for a wrong call.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(message) => {
            message.print().ok();
            return if message.use_stderr() { 2 } else { 0 };
        }
    };
    let console = Console::new(cli.json, cli.quiet);
    let training = Progress::default();
    let outcome = interrupt::listening(&training, || run(&cli, &training, &console));
    let Err(why) = outcome else { return 0 };
    eprintln!("error: {}", FrontEnd::Command.word_error(&why).replace('\n', " "));
    if why.downcast_ref::<WrongCall>().is_some() { 2 } else { 1 }
}

/// Only `fit` reports to `training`, since no other command has a model to keep when it is stopped.
fn run(cli: &Cli, training: &Progress, console: &Console) -> Result<()> {
    workers::run(cli.threads, || match &cli.command {
        Command::Fit(args) => fit::fit(args, cli.threads, training, console),
        Command::Judge(args) => judge::judge(args, cli.threads, console),
        Command::Probe(args) => probe::probe(args, cli.threads, console),
        Command::Compare(args) => explore::compare(args, cli.threads, console),
        Command::Dim(args) => explore::dim(args, console),
        Command::Run(args) => grid::run(args, cli.threads, console),
        Command::Encode(args) => apply::encode(args, console),
        Command::Decode(args) => apply::decode(args, console),
        Command::Reconstruct(args) => apply::reconstruct(args, console),
        Command::Score(args) => score::score(args, console),
        Command::Sample(args) => apply::sample(args, console),
        Command::Import(args) => exchange::import(args, console),
        Command::Export(args) => exchange::export(args, console),
        Command::Inspect { model } => inspect::inspect(model, console),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "autoenc", &mut script);
            console::print(&String::from_utf8_lossy(&script))
        }
    })
}
