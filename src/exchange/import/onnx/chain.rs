//! Lists the steps between two points of a trace, with its sums as residual blocks.

use super::tensor::Tensor;
use super::trace::{Action, Entry, StepId, Trace};
use crate::exchange::import::names::Side;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashSet};

const MAX_NESTING: usize = 16;
const MAX_LINKS: usize = 4000;
const NOT_NESTED: &str =
    "its skip connections cross each other, and ours can only lie within one another";

/// One entry of a chain: a layer, or a whole residual block.
pub struct Link {
    pub entry: Entry,
    /// The step that gives its output.
    pub step: StepId,
    pub side: Side,
    /// Whether it has a matrix or a kernel, at any depth.
    pub is_weighted: bool,
    /// The fewest values that a row has within it or after it.
    pub narrowest: usize,
}

/// The links from the graph's input to `end`.
pub fn chain_to(end: StepId, trace: &Trace) -> Result<Vec<Link>> {
    Lister { trace, weighted: HashSet::new(), links: 0 }.chain(0, end, 0)
}

/// The entries of `links` as a layer list, and their tensors in order.
pub fn listed(links: &[Link]) -> (Vec<Value>, Vec<Tensor>) {
    let mut entries: Vec<Entry> = Vec::new();
    for Link { entry, .. } in links {
        let merged = entries.last().and_then(|earlier| merged(earlier, entry));
        if merged.is_some() {
            entries.pop();
        }
        let entry = merged.unwrap_or_else(|| entry.clone());
        if entry.listed() != Entry::affine(1.0, 0.0).listed() {
            entries.push(entry);
        }
    }
    (
        entries.iter().map(Entry::listed).collect(),
        entries.into_iter().flat_map(|it| it.tensors).collect(),
    )
}

/// One layer that does what both do.
fn merged(first: &Entry, second: &Entry) -> Option<Entry> {
    if first.is_reshape() && second.is_reshape() {
        return Some(second.clone());
    }
    let line =
        |entry: &Entry| entry.arguments["scale"].as_f64().zip(entry.arguments["shift"].as_f64());
    let ((a, b), (c, d)) = line(first).zip(line(second))?;
    let scale = if (a * c - 1.0).abs() < 1e-7 { 1.0 } else { a * c };
    (scale.is_finite() && (b * c + d).is_finite()).then(|| Entry::affine(scale, b * c + d))
}

/// Walks a trace backwards.
struct Lister<'a> {
    trace: &'a Trace,
    /// The steps with tensors that have been listed. None may be listed twice.
    weighted: HashSet<StepId>,
    links: usize,
}

impl Lister<'_> {
    fn chain(&mut self, start: StepId, end: StepId, depth: usize) -> Result<Vec<Link>> {
        ensure!(depth <= MAX_NESTING, "its skip connections lie more than {MAX_NESTING} deep");
        let mut links = Vec::new();
        let mut step = end;
        while step != start {
            self.links += 1;
            ensure!(self.links <= MAX_LINKS, "it has more than {MAX_LINKS} layers");
            let own = &self.trace.steps[step];
            let (link, input) = match &own.action {
                Action::Input => bail!(NOT_NESTED),
                Action::Fragment(refusal) => bail!("{refusal}"),
                Action::Sum => self.block(step, depth)?,
                Action::Layer(entry) => {
                    ensure!(entry.tensors.is_empty() || self.weighted.insert(step), NOT_NESTED);
                    let narrowest = self.trace.width(step);
                    let is_weighted = entry.is_weighted();
                    (
                        Link { entry: entry.clone(), step, side: own.side, is_weighted, narrowest },
                        own.inputs[0],
                    )
                }
            };
            links.push(link);
            step = input;
        }
        links.reverse();
        Ok(links)
    }

    /// The block that ends in `sum`, and its input.
    fn block(&mut self, sum: StepId, depth: usize) -> Result<(Link, StepId)> {
        let own = &self.trace.steps[sum];
        // Going back along all paths at once, they meet at the block's input.
        let mut open = BTreeSet::from_iter(own.inputs.iter().copied());
        while open.len() > 1 {
            let latest = open.pop_last().context(NOT_NESTED)?;
            open.extend(&self.trace.steps[latest].inputs);
        }
        let input = open.pop_last().context(NOT_NESTED)?;
        let mut paths = [
            self.chain(input, own.inputs[0], depth + 1)?,
            self.chain(input, own.inputs[1], depth + 1)?,
        ];
        paths.sort_by_key(|path| std::cmp::Reverse(path.len()));
        ensure!(
            !paths[0].is_empty(),
            "it adds an array to itself, by Add, which we have no layer for"
        );
        let [(body, first), (shortcut, second)] = [listed(&paths[0]), listed(&paths[1])];
        let body = if body.is_empty() { vec![json!("Identity")] } else { body };
        let arguments = if shortcut.is_empty() {
            json!(body)
        } else {
            json!({"body": body, "shortcut": shortcut})
        };
        let link = Link {
            entry: Entry::new("Residual", arguments).with([first, second].concat()),
            step: sum,
            side: own.side,
            is_weighted: paths.iter().flatten().any(|link| link.is_weighted),
            narrowest: paths
                .iter()
                .flatten()
                .map(|link| link.narrowest)
                .fold(self.trace.width(sum), usize::min),
        };
        Ok((link, input))
    }
}
