//! `run`.

use super::args;
use super::console::Console;
use crate::report::{GridReporter, means_table};
use crate::study::{Grid, RunMode, Runner};
use crate::util::text::{aligned, counted};
use crate::util::wording::FrontEnd;
use crate::util::workers::Progress;
use anyhow::{Result, bail};
use serde_json::json;

pub fn run(args: &args::RunArgs, threads: Option<usize>, console: &Console) -> Result<()> {
    let mut grid = Grid::load(&args.experiment, &args.assignments)?;
    let Some(out) = args.out.as_deref().filter(|_| !args.list) else {
        return console.result(&(grid.names().join("\n") + "\n"), || json!(grid.names()));
    };
    args.only.iter().try_for_each(|run| grid.keep_only(run))?;
    let mode = match &args.only {
        Some(_) => RunMode::RunOnly,
        None if args.collect => RunMode::CollectOnly,
        None => RunMode::RunAndCollect,
    };
    let progress = &Progress::default();
    let reporter = &GridReporter;
    let runner = Runner { grid: &grid, out, mode, threads, force: args.force, reporter, progress };
    let results = console.watch(progress, || runner.run())?;

    let mut text = aligned(&means_table(&results));
    if mode != RunMode::RunOnly {
        let csv = out.join("results.csv");
        text +=
            &format!("\nMean ± standard deviation over seeds. Each run is in {}.\n", csv.display());
    }
    console.result(&text, || json!(results.named_rows(FrontEnd::Command)))?;
    let failures = results.failures();
    if let Some(first) = failures.first() {
        bail!("{} of {} failed, first {first}", failures.len(), counted(grid.runs.len(), "run"));
    }
    Ok(())
}
