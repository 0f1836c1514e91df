//! Results go to standard output; progress and logs go to standard error.

use crate::data::{Dataset, Note};
use crate::util::text::{self, aligned, counted};
use crate::util::wording::FrontEnd;
use crate::util::workers::{self, Progress};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use std::io::{self, Write};
use std::sync::Mutex;
use tracing::Level;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format::Writer};

/// The bar that is on the screen, which a log line must step around.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Prints as `--json` and `--quiet` ask.
pub struct Console {
    json: bool,
    quiet: bool,
}

/// A closed pipe is the reader's choice, not a failure.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(why) if why.kind() != io::ErrorKind::BrokenPipe => Err(why.into()),
        _ => Ok(()),
    }
}

impl Console {
    pub fn new(json: bool, quiet: bool) -> Self {
        let level = if quiet { Level::WARN } else { Level::INFO };
        tracing_subscriber::fmt()
            .with_max_level(level)
            .with_writer(|| Log)
            .event_format(Log)
            .try_init()
            .ok();
        Self { json, quiet }
    }

    /// Prints a command's result, as `text` or as `json`.
    pub fn result(&self, text: &str, json: impl FnOnce() -> Value) -> Result<()> {
        if self.json { print(&format!("{:#}\n", json())) } else { print(text) }
    }

    /// Prints what was inferred, each with the flag that overrides it.
    pub fn notes(&self, heading: &str, notes: &[Note]) -> Result<()> {
        if self.json || self.quiet || (heading.is_empty() && notes.is_empty()) {
            return Ok(());
        }
        let width =
            notes.iter().map(|note| note.finding.chars().count()).max().unwrap_or(0).clamp(44, 60);
        let line = |note: &Note| {
            vec![format!("  {:<10}  {:<width$}  {}", note.topic, note.finding, note.flag)]
        };
        print(&format!("{heading}{}", aligned(&notes.iter().map(line).collect::<Vec<_>>())))
    }

    /// Prints what was read, and how.
    pub fn introduce(&self, data: &Dataset) -> Result<()> {
        let rows = counted(data.rows.count(), "row");
        let shape = text::shape(&data.schema.shape);
        self.notes(&format!("{}: {rows} of {shape} values\n", data.name), &data.notes)
    }

    pub fn warn_about(&self, data: &Dataset) {
        self.warn(data, &data.all_warnings());
    }

    pub fn warn(&self, data: &Dataset, warnings: &[String]) {
        warnings.iter().for_each(|warning| workers::warn(format!("{}: {warning}", data.name)));
    }

    /// Runs `job` under a progress bar, which shows only on a terminal.
    pub fn watch<T: Send>(&self, progress: &Progress, job: impl FnOnce() -> T + Send) -> T {
        let bar = if self.quiet { ProgressBar::hidden() } else { ProgressBar::new(0) };
        let style = ProgressStyle::with_template(
            "training {wide_bar} {human_pos}/{human_len} steps, {elapsed}",
        );
        bar.set_style(style.expect("the template is valid"));
        BAR.lock().into_iter().for_each(|mut shown| *shown = Some(bar.clone()));
        let result = progress.watch(job, || {
            let (done, planned) = progress.position();
            if planned > 0 {
                bar.set_length(planned);
                bar.set_position(done);
            }
        });
        bar.finish_and_clear();
        result
    }
}

/// Writes the log as plain lines on standard error. A warning begins with `warning:`.
struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bar = BAR.lock().ok().and_then(|bar| bar.clone()).unwrap_or_else(ProgressBar::hidden);
        bar.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

impl<S, N> FormatEvent<S, N> for Log
where
    S: tracing::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> std::fmt::Result {
        if *event.metadata().level() <= Level::WARN {
            out.write_str("warning: ")?;
        }
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        writeln!(out, "{}", FrontEnd::Command.word(&message))
    }
}
