//! Fits foreign tensors to layers that are more than a plain chain: convolutions, LSTMs, tied weights
//! and variational heads.

use super::State;
use super::order::side_of;
use super::state::Entry;
use crate::auto::Auto;
use crate::net::{Architecture, Buffer, ModelSettings, Plan};
use crate::text::{natural, quoted};
use anyhow::{Context, Result, ensure};

/// The tensors of one foreign module, by the last part of their names.
struct Module {
    stem: String,
    tensors: Vec<(String, Entry)>,
}

impl Module {
    fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.iter().find(|(own, _)| own == name).map(|(_, entry)| &entry.shape[..])
    }

    /// The units or channels that it gives, if it is in an encoder.
    fn width(&self) -> Option<usize> {
        self.shape("weight")
            .and_then(<[_]>::first)
            .or_else(|| self.shape("weight_hh_l0")?.last())
            .copied()
    }
}

/// As they were saved or are numbered; the encoder's first, if every name tells its side.
pub struct Modules(Vec<Module>);

impl Modules {
    /// Leaves the buffers in `state`. Each layer of a stacked LSTM becomes a module.
    pub fn take(state: &mut State, saved_in_order: bool) -> Self {
        let mut modules: Vec<Module> = Vec::new();
        for entry in state.0.extract_if(.., |entry| entry.name.contains('.')) {
            let (stem, name) = entry.name.rsplit_once('.').unwrap_or_default();
            let (stem, name) =
                match name.rsplit_once("_l").filter(|(_, level)| level.parse::<u32>().is_ok()) {
                    Some((name, level)) => (format!("{stem}.{level}"), format!("{name}_l0")),
                    None => (stem.to_owned(), name.to_owned()),
                };
            match modules.iter_mut().find(|module| module.stem == stem) {
                Some(module) => module.tensors.push((name, entry)),
                None => modules.push(Module { stem, tensors: vec![(name, entry)] }),
            }
        }
        if !saved_in_order {
            modules.sort_by_cached_key(|module| natural(&module.stem));
        }
        if modules.iter().all(|module| side_of(&module.stem) != 0) {
            modules.sort_by_key(|module| side_of(&module.stem));
        }
        Self(modules)
    }

    /// Joins the two heads of a variational encoder into one layer. False if there are none.
    pub fn join_heads(&mut self) -> Result<bool> {
        let says = |module: &Module, words: &[&str]| {
            let stem = module.stem.to_lowercase();
            words.iter().any(|word| {
                stem.ends_with(word) || stem.split(['.', '_']).any(|part| part == *word)
            })
        };
        let is_linear =
            |module: &Module| module.shape("weight").is_some_and(|shape| shape.len() == 2);
        let spread = self
            .0
            .iter()
            .position(|it| is_linear(it) && says(it, &["var", "variance", "std", "sigma"]));
        let Some(spread) = spread.map(|at| self.0.remove(at)) else { return Ok(false) };
        let is_mean = |it: &&mut Module| {
            says(it, &["mu", "mean", "loc"]) && it.shape("weight") == spread.shape("weight")
        };
        let lone = || {
            format!(
                "{} looks like the second head of a variational encoder, and no layer is named as its mean",
                quoted(&spread.stem)
            )
        };
        let mean = self.0.iter_mut().find(is_mean).with_context(lone)?;
        let is_log = spread.stem.to_lowercase().contains("log") || says(&spread, &["var"]);
        ensure!(
            is_log,
            "{} may give a deviation or its logarithm; if it is the logarithm, put log in its name",
            quoted(&spread.stem)
        );
        // The log of a deviation is half the log of the variance.
        let factor = if says(&spread, &["var", "variance"]) { 1.0 } else { 2.0 };
        for ((_, first), (_, second)) in mean.tensors.iter_mut().zip(spread.tensors) {
            let both = first.clone().into_array()?.into_iter().chain(second.into_array()? * factor);
            first.values = Buffer::F32(both.collect());
            first.shape.iter_mut().take(1).for_each(|units| *units *= 2);
        }
        Ok(true)
    }

    /// Whether a chain of linear layers cannot hold them.
    pub fn architecture(&self) -> Architecture {
        let has = |name, rank| {
            self.0.iter().any(|module| module.shape(name).is_some_and(|shape| shape.len() == rank))
        };
        match () {
            () if has("weight", 4) => Architecture::Convolutional,
            () if has("weight_hh_l0", 2) => Architecture::Lstm,
            () => Architecture::Dense,
        }
    }

    /// Sets the sizes in `model` that the encoder's shapes tell.
    pub fn measure(&self, model: &mut ModelSettings, variational: bool) -> Result<()> {
        let weighted: Vec<_> = self.0.iter().filter(|module| module.width().is_some()).collect();
        let named = weighted.iter().filter(|module| side_of(&module.stem) < 0).count();
        let depth = match () {
            () if model.tied => weighted.len().saturating_sub(variational.into()),
            () if weighted.iter().all(|module| side_of(&module.stem) != 0) => named,
            () => weighted.len() / 2,
        };
        let (code, earlier) = weighted[..depth].split_last().context("it has no encoder")?;
        let (convolutions, others): (Vec<&Module>, Vec<_>) =
            earlier.iter().partition(|it| it.shape("weight").is_some_and(|shape| shape.len() == 4));
        let widths =
            |modules: &[&Module]| modules.iter().filter_map(|module| module.width()).collect();
        model.dim = Auto::Is(code.width().unwrap_or(0) / (1 + usize::from(variational)));
        (model.architecture, model.hidden, model.channels) =
            (self.architecture(), Auto::Is(widths(&others)), Auto::Is(widths(&convolutions)));
        if let Some(&[_, _, height, width]) =
            convolutions.first().and_then(|first| first.shape("weight"))
        {
            model.kernel = height.max(width);
        }
        model.bias = self
            .0
            .iter()
            .flat_map(|module| &module.tensors)
            .any(|(name, _)| name.starts_with("bias"));
        Ok(())
    }

    /// The inputs of the first linear layer.
    pub fn inputs(&self) -> Option<usize> {
        self.0.first()?.shape("weight")?.get(1).copied()
    }

    /// The tensors under their names in `plan`. Each layer takes the first module that fits it.
    pub fn assign(mut self, plan: &Plan) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for (half, layers) in plan.halves() {
            for (at, layer) in layers.iter().enumerate() {
                let wanted = layer.parameters().0;
                if wanted.is_empty() {
                    continue;
                }
                let fits = |it: &Module| {
                    it.tensors.len() == wanted.len()
                        && wanted.iter().all(|(name, shape)| it.shape(name) == Some(shape))
                };
                let own = self
                    .0
                    .iter()
                    .position(fits)
                    .with_context(|| format!("nothing fits the {half}'s layer \"{layer}\""))?;
                let renamed =
                    |(name, entry)| Entry { name: format!("{half}.{at}.{name}"), ..entry };
                entries.extend(self.0.remove(own).tensors.into_iter().map(renamed));
            }
        }
        ensure!(
            self.0.is_empty(),
            "the layers {} have no place for {}",
            plan.outline(),
            crate::text::listed(self.0.iter().map(|it| &it.stem))
        );
        Ok(entries)
    }
}
