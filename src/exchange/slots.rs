//! Checks a plan against the modules without weights that a state dict hints at.
//!
//! Between `encoder.0` and `encoder.3` lie two such modules, of unknown classes. We call them slots.

use super::agreement::Placed;
use super::names::{index, join, last_part, parent, relative, says, shown};
use crate::nn::Layer;
use crate::util::text::{listed, require};
use anyhow::{Result, bail, ensure};

/// Words in the names of modules that change values and need no weights.
const UNSUPPORTED_WORDS: [&str; 10] = [
    "pool",
    "pooling",
    "maxpool",
    "avgpool",
    "unpool",
    "upsample",
    "norm",
    "layernorm",
    "ln",
    "softmax",
];

pub struct Slots<'a> {
    /// The paths of the modules that have weights.
    pub weighted: &'a [String],
    /// The paths of all modules, if the file lists them.
    pub listed: &'a [String],
}

impl Slots<'_> {
    pub fn check_names(&self) -> Result<()> {
        let is_unsupported =
            |path: &&String| says(last_part(path), &UNSUPPORTED_WORDS) && !self.has_weights(path);
        match self.listed.iter().find(is_unsupported) {
            Some(path) => bail!("it has the module {}, which we have no layer for", shown(path)),
            None => Ok(()),
        }
    }

    /// `stride_is_given` tells that the user has vouched for the convolutions.
    pub fn check(&self, placed: &Placed, stride_is_given: bool) -> Result<()> {
        let weighted = placed.weighted();
        let mut unexplained = Vec::new();
        if let Some(&(_, first)) = weighted.first().filter(|(_, first)| self.before(first) > 0) {
            unexplained.push(first);
        }
        for (rank, &(at, path)) in weighted.iter().enumerate() {
            let next = weighted.get(rank + 1).copied();
            let end = next.map_or(placed.layers.len(), |(at, _)| at);
            let slots = match next {
                Some((_, next)) if next == path => continue,
                Some((_, next)) => match between(path, next) {
                    Some(0) => self.check_no_activation(placed, at, path).map(|()| 0)?,
                    Some(slots) => slots,
                    None => self.after(path) + self.before(next),
                },
                None => self.after(path),
            };
            if let Some((_, next)) =
                next.filter(|&(end, next)| self.opens_decoder(placed, end, next))
            {
                unexplained.push(next);
            }
            if slots < end - at {
                continue;
            }
            // Pooling after a convolution of stride 1 gives the same shapes as a stride of 2.
            let may_resample = matches!(placed.layers[at], Layer::Conv { .. })
                || matches!(placed.layers.get(end), Some(Layer::Deconv { .. }));
            require!(
                stride_is_given || !may_resample,
                "more modules follow {} than an activation, and a state dict does not tell dropout from pooling; torch.save the whole module, or give model.stride if there is no pooling",
                shown(path)
            );
            unexplained.push(path);
        }
        unexplained.dedup();
        if !unexplained.is_empty() {
            tracing::warn!(
                "beside {} are modules without weights that the settings do not explain; the codes are right if those are dropout or reshaping, which torch.save of the whole module would show",
                listed(unexplained)
            );
        }
        Ok(())
    }

    /// For a layer that the next one follows directly. A container with no slots at all may be an
    /// `nn.ModuleList`, whose activations are functions; one that has some shows them all.
    fn check_no_activation(&self, placed: &Placed, at: usize, path: &str) -> Result<()> {
        let mut siblings = self.weighted.iter().filter(|other| parent(other) == parent(path));
        let has_slots = siblings.any(|it| index(it) > Some(self.before(it)) && self.before(it) > 0);
        ensure!(
            !has_slots || placed.activation_after(at).is_none(),
            "the numbers of the layers leave no room for an activation after {}, and {} is not linear",
            shown(path),
            placed.setting_after(at)
        );
        Ok(())
    }

    /// Whether the decoder's own container starts with slots, before the layer `at` in the plan.
    /// An activation there would give the same output as ours, and other codes.
    fn opens_decoder(&self, placed: &Placed, at: usize, path: &str) -> bool {
        let slots = self.before(path);
        at == placed.plan.encoder.len() && slots > 0 && index(path) == Some(slots)
    }

    fn has_weights(&self, path: &str) -> bool {
        self.weighted.iter().any(|it| relative(it, path).is_some())
    }

    /// The slots directly before `path` in its container.
    fn before(&self, path: &str) -> usize {
        let Some(own) = index(path) else { return 0 };
        let child_index = |other: &String| index(relative(other, parent(path))?.split('.').next()?);
        let previous =
            self.weighted.iter().filter_map(child_index).filter(|&other| other < own).max();
        previous.map_or(own, |previous| own - previous - 1)
    }

    /// The slots directly after `path`, which only the list of all modules shows.
    fn after(&self, path: &str) -> usize {
        let Some(own) = index(path) else { return 0 };
        let siblings = (own + 1..).map(|later| join(parent(path), &later.to_string()));
        siblings.take_while(|it| self.listed.contains(it) && !self.has_weights(it)).count()
    }
}

/// The number of slots between two layers of one container.
fn between(first: &str, second: &str) -> Option<usize> {
    let distance = index(second)?.checked_sub(index(first)? + 1)?;
    (parent(first) == parent(second)).then_some(distance)
}
