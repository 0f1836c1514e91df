//! Finds where in a chain of layers the encoder ends.

use super::chain::Link;
use super::trace::{StepId, Trace};
use crate::exchange::import::names::Side;
use crate::util::text::{WrongCall, counted, require};
use anyhow::{Context, Result, ensure};

const SECOND_OUTPUT: &str = "export the codes as a second output";

/// The number of links up to the one that gives the values of `step`, if that lies on the way.
pub fn position_of(step: StepId, links: &[Link], trace: &Trace) -> Option<usize> {
    let step = trace.before_reshapes(step);
    links.iter().position(|link| link.step == step).map(|index| index + 1)
}

/// The number of links in the encoder. `marked` has those numbers that the graph itself suggests.
pub fn encoder_length(
    links: &[Link],
    marked: &[usize],
    dim: Option<usize>,
    trace: &Trace,
) -> Result<usize> {
    let width = |cut: usize| trace.width(links[cut - 1].step);
    let first = links.iter().position(|link| link.is_weighted);
    let last = links.iter().rposition(|link| link.is_weighted);
    let inner = first.zip(last).map_or(0..0, |(first, last)| first + 1..last + 1);
    let mut cuts = Vec::from_iter(marked.iter().copied().filter(|cut| inner.contains(cut)));
    let is_marked = !cuts.is_empty();
    if !is_marked {
        cuts = inner.collect();
    }
    ensure!(
        !cuts.is_empty(),
        "no point between two layers with weights carries all that the decoder gets, so it has no code"
    );
    if let Some(dim) = dim {
        let mut widths = Vec::from_iter(cuts.iter().map(|&cut| width(cut)));
        widths.dedup();
        cuts.retain(|&cut| width(cut) == dim);
        require!(
            !cuts.is_empty(),
            "model.dim is {dim}, and the codes can have the widths {widths:?}"
        );
    }
    let is_named = !is_marked && keep_between_names(&mut cuts, links);
    let narrowest = cuts.iter().map(|&cut| width(cut)).min().context("it has no code")?;
    let is_only_choice = cuts.iter().all(|&cut| width(cut) == narrowest);
    cuts.retain(|&cut| width(cut) == narrowest);
    let mut cut = cuts[0];
    if is_marked {
        return Ok(cut);
    }
    if narrowest >= trace.width(0) && dim.is_none() {
        ensure!(
            links.iter().all(|link| link.narrowest >= trace.width(0)),
            "a skip connection passes by its narrowest point, so it has no code"
        );
        require!(
            is_named || is_only_choice,
            "no layer is narrower than its input; give model.dim, or {SECOND_OUTPUT}"
        );
    }
    let span = &links[cut..cuts[cuts.len() - 1]];
    ensure!(
        !span.iter().any(|link| link.is_weighted),
        WrongCall(format!(
            "several layers give {}, and their names do not tell where the encoder ends; {SECOND_OUTPUT}",
            counted(narrowest, "value")
        ))
    );
    // The activations and the norms that follow belong to it. Reshaping opens the decoder.
    let moves_values = |link: &Link| {
        link.entry.is_reshape() || matches!(link.entry.name.as_str(), "Permute" | "PixelShuffle")
    };
    while cuts.contains(&(cut + 1)) && !moves_values(&links[cut]) {
        cut += 1;
    }
    Ok(cut)
}

/// Keeps the cuts after all that is named for the encoder, and before all that is named for the
/// decoder. False, with no change, if the names leave none.
fn keep_between_names(cuts: &mut Vec<usize>, links: &[Link]) -> bool {
    let start = links.iter().rposition(|link| link.side == Side::Encoder);
    let end = links.iter().position(|link| link.side == Side::Decoder);
    let Some((start, end)) = start.zip(end) else { return false };
    let is_between = |cut: &usize| (start + 1..=end).contains(cut);
    let leaves_some = cuts.iter().any(is_between);
    if leaves_some {
        cuts.retain(is_between);
    }
    leaves_some
}
