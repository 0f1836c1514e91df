//! Checks a plan against the modules without weights that a state dict hints at.
//!
//! Between `encoder.0` and `encoder.3` lie two such modules, of unknown classes. We call them
//! slots.

use super::agreement::MatchedPlan;
use super::names::{contains_word, describe_path, index, join, last_part, parent, relative};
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

/// The module paths of a state dict, from which the slots are counted.
pub struct ModulePaths<'a> {
    /// The paths of the modules that have weights.
    pub weighted: &'a [String],
    /// The paths of all modules, if the file lists them.
    pub listed: &'a [String],
}

impl ModulePaths<'_> {
    pub fn check_names(&self) -> Result<()> {
        let is_unsupported = |path: &&String| {
            contains_word(last_part(path), &UNSUPPORTED_WORDS) && !self.has_weights(path)
        };
        match self.listed.iter().find(is_unsupported) {
            Some(path) => {
                bail!(
                    "it has the module {}, which the short settings have no layer for",
                    describe_path(path)
                )
            }
            None => Ok(()),
        }
    }

    /// `stride_is_given` tells that the user has vouched for the convolutions.
    pub fn check(&self, matched: &MatchedPlan, stride_is_given: bool) -> Result<()> {
        let weighted = matched.weighted();
        let mut unexplained = Vec::new();
        if let Some(&(_, first)) = weighted.first().filter(|(_, first)| self.before(first) > 0) {
            unexplained.push(first);
        }
        for (rank, &(position, path)) in weighted.iter().enumerate() {
            let next = weighted.get(rank + 1).copied();
            let end = next.map_or(matched.layers.len(), |(position, _)| position);
            let slots = match next {
                Some((_, next)) if next == path => continue,
                Some((_, next)) => match between(path, next) {
                    Some(0) => self.check_no_activation(matched, position, path).map(|()| 0)?,
                    Some(slots) => slots,
                    None => self.after(path) + self.before(next),
                },
                None => self.after(path),
            };
            if let Some((_, next)) =
                next.filter(|&(end, next)| self.opens_decoder(matched, end, next))
            {
                unexplained.push(next);
            }
            if slots < end - position {
                continue;
            }
            // Pooling after a convolution of stride 1 gives the same shapes as a stride of 2.
            let may_resample = matches!(matched.layers[position], Layer::Conv { .. })
                || matches!(matched.layers.get(end), Some(Layer::Deconv { .. }));
            require!(
                stride_is_given || !may_resample,
                "more modules follow {} than an activation, and a state dict does not tell dropout from pooling; torch.save the whole module, give model.stride if there is no pooling, or list the layers in --config",
                describe_path(path)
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
    fn check_no_activation(
        &self,
        matched: &MatchedPlan,
        position: usize,
        path: &str,
    ) -> Result<()> {
        let mut siblings = self.weighted.iter().filter(|other| parent(other) == parent(path));
        let has_slots =
            siblings.any(|other| index(other) > Some(self.before(other)) && self.before(other) > 0);
        ensure!(
            !has_slots || matched.activation_after(position).is_none(),
            "the numbers of the layers leave no room for an activation after {}, and {} is not linear",
            describe_path(path),
            matched.setting_after(position)
        );
        Ok(())
    }

    /// Whether the decoder's own container starts with slots, before the layer `position` in the
    /// plan. An activation there would give the same output as ours, and other codes.
    fn opens_decoder(&self, matched: &MatchedPlan, position: usize, path: &str) -> bool {
        let slots = self.before(path);
        position == matched.plan.encoder.len() && slots > 0 && index(path) == Some(slots)
    }

    fn has_weights(&self, path: &str) -> bool {
        self.weighted.iter().any(|other| relative(other, path).is_some())
    }

    /// The slots directly before `path` in its container.
    fn before(&self, path: &str) -> usize {
        let Some(number) = index(path) else { return 0 };
        let child_index = |other: &String| index(relative(other, parent(path))?.split('.').next()?);
        let previous =
            self.weighted.iter().filter_map(child_index).filter(|&other| other < number).max();
        previous.map_or(number, |previous| number - previous - 1)
    }

    /// The slots directly after `path`, which only the list of all modules shows.
    fn after(&self, path: &str) -> usize {
        let Some(number) = index(path) else { return 0 };
        let siblings = (number + 1..).map(|later| join(parent(path), &later.to_string()));
        siblings.take_while(|other| self.listed.contains(other) && !self.has_weights(other)).count()
    }
}

/// The number of slots between two layers of one container.
fn between(first: &str, second: &str) -> Option<usize> {
    let distance = index(second)?.checked_sub(index(first)? + 1)?;
    (parent(first) == parent(second)).then_some(distance)
}
