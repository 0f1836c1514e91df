//! Looks for signs of skip connections.
//!
//! `x + block(x)` is written in a `forward`, which no file holds. It has the same weights as
//! `block(x)`, and is possible wherever layers give the shape that they take. So names and nesting
//! must decide.

use super::agreement::MatchedPlan;
use super::names::{
    Side, contains_word, describe_path, index, last_part, parent, relative, side_of,
};
use super::saved::{Attribute, PickledModule};
use super::steps::{ForwardStep, describe_module};
use crate::nn::Layer;
use crate::util::text::listed;
use anyhow::{Result, bail, ensure};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

const WORDS: [&str; 9] =
    ["res", "resid", "residual", "resblock", "resblocks", "resnet", "skip", "shortcut", "highway"];
const CANNOT: &str =
    "a file does not hold a module's forward, so its skip connections cannot be inferred";

/// Refuses modules that are named for a skip connection.
pub fn check_names<'a>(mut paths: impl Iterator<Item = &'a String>) -> Result<()> {
    match paths.find(|path| contains_word(path, &WORDS)) {
        Some(path) => {
            bail!("{} is named as part of a residual block; {CANNOT}", describe_path(path))
        }
        None => Ok(()),
    }
}

/// Refuses a module whose class, name or flag speaks of a skip connection.
pub fn check_classes(module: &PickledModule) -> Result<()> {
    let is_flag = |(name, value): &(String, Attribute)| {
        contains_word(name, &WORDS) && *value == Attribute::Bool(true)
    };
    ensure!(
        !contains_word(module.class_name(), &WORDS)
            && !contains_word(&module.path, &WORDS)
            && !module.attributes.iter().any(is_flag),
        "{} looks like a residual block; {CANNOT}",
        describe_module(module)
    );
    module.children.iter().try_for_each(check_classes)
}

/// Whether both are of one class, with the same flags and the same names for their children.
fn is_same_make(a: &PickledModule, b: &PickledModule) -> bool {
    let children = |module: &PickledModule| -> Vec<_> {
        module.children.iter().map(|child| last_part(&child.path).to_owned()).collect()
    };
    let mut flags = a.attributes.iter().filter(|(_, value)| matches!(value, Attribute::Bool(_)));
    a.class == b.class
        && children(a) == children(b)
        && flags.all(|(name, value)| b.attribute(name) == Some(value))
}

/// The nearest module above a layer that has a name instead of a number, or else the layer itself.
fn named_owner(mut path: &str) -> &str {
    while index(path).is_some() {
        path = parent(path);
    }
    path
}

/// Judges the modules of a file by the shapes that their layers take and give. A *span* is a range
/// of positions in the plan.
pub struct BlockShapes<'a> {
    matched: &'a MatchedPlan<'a>,
    weighted: Vec<(usize, &'a str)>,
    /// The shape of a row before each layer, and after the last.
    shapes: Vec<Vec<usize>>,
}

impl<'a> BlockShapes<'a> {
    pub fn of(matched: &'a MatchedPlan<'a>) -> Self {
        Self { matched, weighted: matched.weighted(), shapes: matched.plan.shapes() }
    }

    /// In modules that were pickled whole, a block is a class of the user's, or an `nn.Sequential`
    /// that one calls.
    pub fn check_modules(&self, roots: &[PickledModule]) -> Result<()> {
        let all: Vec<_> = roots.iter().flat_map(PickledModule::with_descendants).collect();
        let weighted: Vec<_> = all.into_iter().filter(|module| module.has_weights()).collect();
        weighted.iter().try_for_each(|module| self.check_module(module, &weighted))
    }

    fn check_module(&self, module: &PickledModule, all: &[&PickledModule]) -> Result<()> {
        if !module.is_from_torch()
            && let Some(span) = self.inner_span(&module.path)
        {
            // An `Encoder` without its last layer is a half, and is judged as the whole model is.
            let is_half = side_of(last_part(&module.path)) != Side::Unnamed;
            let may_skip = if is_half { self.keeps_shape(&span) } else { self.repeats_shape(span) };
            // A block of the same make that has no room for a skip shows that their `forward` has
            // none.
            let clears_it = |other: &&PickledModule| {
                is_same_make(module, other)
                    && self.span(&other.path).is_some_and(|span| !self.repeats_shape(span))
            };
            ensure!(
                !may_skip || all.iter().any(clears_it),
                "{} may be a residual block, as layers in it give the shape that they take; {CANNOT}. If it only calls them in turn, make it an nn.Sequential",
                describe_module(module)
            );
        }
        if module.class_name() != "Sequential" {
            let sequences =
                module.children.iter().filter(|child| child.class_name() == "Sequential");
            let series = |path: &str| {
                path.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned()
            };
            self.check_kinds(
                sequences.map(|child| (child.path.as_str(), series(&child.path))).collect(),
            )?;
        }
        Ok(())
    }

    /// In a state dict, a block is a module whose children have names. An `nn.Sequential` numbers
    /// them.
    pub fn check_paths(&self) -> Result<()> {
        let mut blocks = BTreeSet::new();
        for &(_, mut path) in &self.weighted {
            while !path.is_empty() {
                if index(path).is_none() {
                    blocks.insert(parent(path));
                }
                path = parent(path);
            }
        }
        let layer_names = |block: &str| {
            let names = self.weighted.iter().filter_map(|(_, path)| relative(path, block));
            names.collect::<Vec<_>>().join(" ")
        };
        self.check_kinds(blocks.into_iter().map(|block| (block, layer_names(block))).collect())
    }

    /// Refuses a block that gives the shape that it takes, unless another of its kind changes
    /// the shape and so shows that this kind adds nothing. Each block comes with its kind.
    fn check_kinds(&self, blocks: Vec<(&str, String)>) -> Result<()> {
        let changes_shape =
            |path: &str| self.span(path).is_some_and(|span| !self.keeps_shape(&span));
        for (path, kind) in &blocks {
            let is_suspect = self.inner_span(path).is_some_and(|span| self.keeps_shape(&span));
            ensure!(
                !is_suspect
                    || blocks
                        .iter()
                        .any(|(other, other_kind)| other_kind == kind && changes_shape(other)),
                "{} may be a residual block, as it gives the shape that it takes; {CANNOT}. If its layers are only called in turn, put them in one nn.Sequential with their neighbours",
                describe_path(path)
            );
        }
        Ok(())
    }

    /// A module's own `forward` could still skip any of its parts that give the shape that they
    /// take. Nothing shows that, and most networks do not, so this only warns.
    pub fn warn_of_possible_skips(&self, steps: &[ForwardStep]) {
        let parts = self.called_parts(steps);
        let mut suspects = Vec::new();
        for (rank, first) in parts.iter().enumerate() {
            let mut spans = parts[rank..].iter().map(|last| first.start..last.end);
            if let Some(span) = spans.find(|span| self.is_inner(span) && self.keeps_shape(span)) {
                let inside = self.weighted.iter().filter(|(position, _)| span.contains(position));
                suspects.extend(inside.map(|&(_, path)| path));
            }
        }
        suspects.sort_unstable();
        suspects.dedup();
        if !suspects.is_empty() {
            tracing::warn!(
                "the file cannot show whether forward adds a skip connection around {}; the codes are right if it does not",
                listed(suspects)
            );
        }
    }

    /// The spans that a `forward` of the user's calls one by one: single layers, and whole
    /// sequences.
    fn called_parts(&self, steps: &[ForwardStep]) -> Vec<Range<usize>> {
        let mut runs = HashMap::new();
        for (number, run) in steps.split(|step| matches!(step, ForwardStep::Unseen)).enumerate() {
            for step in run {
                if let ForwardStep::Layer(module) = step {
                    runs.insert(module.path.as_str(), number);
                }
            }
        }
        let are_joined = |&(_, a): &(usize, &str), &(_, b): &(usize, &str)| {
            if steps.is_empty() {
                named_owner(a) == named_owner(b)
            } else {
                runs.get(a) == runs.get(b)
            }
        };
        let parts = self.weighted.chunk_by(are_joined);
        parts.map(|layers| layers[0].0..layers[layers.len() - 1].0 + 1).collect()
    }

    /// The positions in the plan from the first to the last layer under `path`.
    fn span(&self, path: &str) -> Option<Range<usize>> {
        let mut inside = self.weighted.iter().filter(|(_, layer)| relative(layer, path).is_some());
        let first = inside.next()?.0;
        let last = inside.next_back().map_or(first, |&(position, _)| position);
        Some(first..last + 1)
    }

    fn inner_span(&self, path: &str) -> Option<Range<usize>> {
        self.span(path).filter(|span| self.is_inner(span))
    }

    /// Whether it is a part of the encoder or of the decoder, and not all of it.
    fn is_inner(&self, span: &Range<usize>) -> bool {
        let codes = self.matched.plan.encoder.len();
        let half = if span.start < codes { 0..codes } else { codes..self.matched.layers.len() };
        let is_left_out =
            |&(position, _): &(usize, &str)| half.contains(&position) && !span.contains(&position);
        span.end <= half.end && self.weighted.iter().any(is_left_out)
    }

    /// Whether the layers in `span` give the shape that they take.
    fn keeps_shape(&self, span: &Range<usize>) -> bool {
        // Our one layer for both heads of a variational encoder is twice as wide as either of them.
        let ends_in_heads = matches!(self.matched.layers.get(span.end), Some(Layer::Gaussian));
        self.shapes[span.start] == self.shapes[span.end + usize::from(ends_in_heads)]
    }

    /// Whether any run of the layers in `span` gives the shape that it takes.
    fn repeats_shape(&self, span: Range<usize>) -> bool {
        let positions = || {
            self.weighted
                .iter()
                .map(|&(position, _)| position)
                .filter(|position| span.contains(position))
        };
        positions().any(|first| {
            positions().any(|last| first <= last && self.keeps_shape(&(first..last + 1)))
        })
    }
}
