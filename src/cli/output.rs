//! Keeps a command from writing over what it must not.

use crate::data::files_behind;
use crate::exchange::folder;
use crate::util::files;
use crate::util::text::require;
use anyhow::Result;
use std::path::Path;

/// Refuses an output that is one of `inputs`, a file of any model, or read-only.
pub fn check_output(out: &Path, inputs: &[&Path]) -> Result<()> {
    let Ok(real) = out.canonicalize() else { return Ok(()) };
    let is_out = |path: &Path| files::same_file(path, out);
    let has_out =
        |input: &&Path| is_out(input) || files_behind(input).iter().any(|part| is_out(part));
    let shown = out.display();
    require!(
        !inputs.iter().any(has_out),
        "--out {shown} would replace the input; choose another name"
    );
    let model_files = real.parent().map(folder::own_files).unwrap_or_default();
    require!(
        !model_files.iter().any(|name| real.ends_with(name)),
        "--out {shown} is a file of a model; choose another name"
    );
    files::check_writable(out)
}
