//! Groups foreign tensors by their module, reads a network's sizes from them, and gives each
//! module its place in a plan.

use super::foreign_module::ForeignModule;
use super::heads;
use super::names::{Side, number_precedes, side_of, side_precedes};
use super::order::{FileOrder, Linear, LinearChain};
use crate::exchange::state::{NamedTensor, StateDict};
use crate::nn::objective::Latent;
use crate::nn::{Architecture, Buffer, ModelSettings, NetworkSpec, Output, Plan};
use crate::util::auto::Auto;
use crate::util::text::{listed, natural};
use anyhow::{Context, Result, bail, ensure};

/// Ordering compares every module with every other.
const MAX_MODULES: usize = 1000;

/// The tensors under their names in a plan, and where they came from.
pub struct AssignedTensors {
    pub entries: Vec<NamedTensor>,
    /// For each of [`Plan::layers`] that has parameters, the path of its module.
    pub paths: Vec<Option<String>>,
}

/// The modules with weights that have not yet been given a place in a plan.
pub struct UnplacedModules {
    modules: Vec<ForeignModule>,
    order: FileOrder,
}

impl UnplacedModules {
    /// Leaves the buffers in `state`. Each layer of a stacked LSTM becomes a module.
    pub fn take(state: &mut StateDict, order: FileOrder) -> Result<Self> {
        let mut modules: Vec<ForeignModule> = Vec::new();
        for entry in state.0.extract_if(.., |entry| entry.name.contains('.')) {
            ensure!(!entry.shape.contains(&0), "{} is empty", entry.describe());
            let (path, tensor) = entry.name.rsplit_once('.').unwrap_or_default();
            // `weight_ih_l1` of `lstm` becomes `weight_ih_l0` of the module named `lstm.1`.
            let lstm_level =
                tensor.rsplit_once("_l").filter(|(_, level)| level.parse::<u32>().is_ok());
            let (name, tensor) = match lstm_level {
                Some((tensor, level)) => (format!("{path}.{level}"), format!("{tensor}_l0")),
                None => (path.to_owned(), tensor.to_owned()),
            };
            match modules.iter_mut().find(|module| module.name == name) {
                Some(module) => module.tensors.push((tensor, entry)),
                None => {
                    let path = path.to_owned();
                    modules.push(ForeignModule {
                        path,
                        name,
                        tensors: vec![(tensor, entry)],
                        is_head: false,
                    });
                }
            }
            ensure!(modules.len() <= MAX_MODULES, "it has more than {MAX_MODULES} layers");
        }
        Ok(Self { modules, order })
    }

    pub fn paths(&self) -> Vec<String> {
        self.modules.iter().map(|module| module.path.clone()).collect()
    }

    /// Joins the two heads of a variational encoder into one layer. False if there are none.
    pub fn join_heads(&mut self, latent: Option<Latent>) -> Result<bool> {
        // In one `nn.Sequential` every layer feeds the next, whatever its name.
        Ok(self.order != FileOrder::Certain && heads::join(&mut self.modules, latent)?)
    }

    pub fn architecture(&self) -> Architecture {
        if self.modules.iter().any(ForeignModule::is_convolution) {
            Architecture::Convolutional
        } else if self.modules.iter().any(|module| module.shape("weight_hh_l0").is_some()) {
            Architecture::Lstm
        } else {
            Architecture::Dense
        }
    }

    pub fn has_biases(&self) -> bool {
        let mut tensors = self.modules.iter().flat_map(|module| &module.tensors);
        tensors.any(|(name, _)| name.starts_with("bias"))
    }

    /// The tensors that no linear layer has.
    pub fn beyond_linear(&self) -> impl Iterator<Item = &NamedTensor> {
        self.modules.iter().flat_map(|module| {
            let is_other = |name: &str| !module.is_linear() || !matches!(name, "weight" | "bias");
            module.tensors.iter().filter(move |(name, _)| is_other(name)).map(|(_, entry)| entry)
        })
    }

    /// The linear layers, in their present order.
    pub fn linear_layers(&self) -> Vec<Linear> {
        let layer = |module: &ForeignModule| {
            let &[units, inputs] = module.shape("weight")? else { return None };
            let outputs = if module.is_head { units / 2 } else { units };
            Some(Linear { name: module.name.clone(), inputs, outputs, is_head: module.is_head })
        };
        self.modules.iter().filter_map(layer).collect()
    }

    /// Puts modules that are all linear in the order in which data passes them.
    pub fn arrange_chain(&mut self, dim: Option<usize>) -> Result<()> {
        let layers = self.linear_layers();
        let order = LinearChain { layers: &layers, file_order: self.order, dim }.order()?;
        self.modules = order.into_iter().map(|index| self.modules[index].clone()).collect();
        self.order = FileOrder::Certain;
        Ok(())
    }

    /// Moves the encoder's modules to the front, for [`Self::measure`]. A wrong order gives sizes
    /// that do not fit, except among modules of one shape, which [`Self::assign`] looks at again.
    pub fn arrange_mirrored(&mut self, is_tied: bool) {
        if self.order == FileOrder::Certain {
            return;
        }
        let head = self.modules.iter().position(|module| module.is_head && !is_tied);
        let head = head.map(|index| self.modules.remove(index));
        if self.order == FileOrder::Lost {
            self.modules
                .sort_by_cached_key(|module| (side_of(&module.name), natural(&module.name)));
        } else if self.modules.iter().all(|module| side_of(&module.name) != Side::Unnamed) {
            self.modules.sort_by_key(|module| side_of(&module.name));
        }
        if let Some(head) = head {
            self.modules.insert(self.modules.len() / 2, head);
        }
    }

    /// Gives a bias of zeros to each linear layer that has none.
    pub fn fill_biases(&mut self) {
        for module in self.modules.iter_mut().filter(|module| module.tensor("bias").is_none()) {
            let units = module.width().unwrap_or(0);
            let values = Buffer::F32(vec![0.0; units]);
            let zeros = NamedTensor { name: String::new(), shape: vec![units], values };
            module.tensors.push(("bias".into(), zeros));
        }
    }

    /// Sets the sizes in `model` that the encoder's shapes tell, and gives the network that
    /// results.
    pub fn measure(&self, model: &mut ModelSettings, variational: bool) -> Result<NetworkSpec> {
        let weighted: Vec<_> =
            self.modules.iter().filter(|module| module.width().is_some()).collect();
        let count = |side| weighted.iter().filter(|module| side_of(&module.name) == side).count();
        let depth = if let Some(head) = weighted.iter().position(|module| module.is_head) {
            head + 1
        } else if model.tied {
            weighted.len().saturating_sub(variational.into())
        } else if count(Side::Unnamed) == 0 {
            count(Side::Encoder)
        } else {
            weighted.len() / 2
        };
        let (code, earlier) = weighted[..depth].split_last().context("it has no encoder")?;
        let (convolutions, others): (Vec<&ForeignModule>, Vec<_>) =
            earlier.iter().partition(|module| module.is_convolution());
        let widths = |modules: &[&ForeignModule]| {
            modules.iter().filter_map(|module| module.width()).collect()
        };
        let dim = code.width().unwrap_or(0) / (1 + usize::from(variational));
        model.dim = Auto::Is(dim);
        model.architecture = self.architecture();
        model.hidden = Auto::Is(widths(&others));
        model.channels = Auto::Is(widths(&convolutions));
        if let Some(&[_, _, height, width]) =
            convolutions.first().and_then(|first| first.shape("weight"))
        {
            model.kernel = height.max(width);
        }
        model.bias = self.has_biases();
        let output = model.output.get().unwrap_or(Output::Linear);
        Ok(model.spec(dim, widths(&others), widths(&convolutions), output))
    }

    /// The inputs of the first linear layer.
    pub fn inputs(&self) -> Option<usize> {
        self.modules.first()?.shape("weight")?.get(1).copied()
    }

    /// Gives each layer of `plan` the module that fits it. Every module must find a place.
    pub fn assign(mut self, plan: &Plan) -> Result<AssignedTensors> {
        let mut entries = Vec::new();
        let mut paths: Vec<Option<String>> = Vec::new();
        for ((half, layers), other_side) in
            plan.halves().into_iter().zip([Side::Decoder, Side::Encoder])
        {
            for (index, layer) in layers.iter().enumerate() {
                let wanted = layer.parameters();
                if wanted.is_empty() {
                    paths.push(None);
                    continue;
                }
                let fits = |module: &ForeignModule| {
                    side_of(&module.name) != other_side
                        && module.tensors.len() == wanted.len()
                        && wanted.iter().all(|it| module.shape(&it.name) == Some(&it.shape))
                };
                let fitting: Vec<_> =
                    (0..self.modules.len()).filter(|&module| fits(&self.modules[module])).collect();
                ensure!(!fitting.is_empty(), "nothing fits the {half}'s layer \"{layer}\"");
                let previous = paths.last().and_then(Option::as_deref);
                let module = self.modules.remove(self.earliest(&fitting, previous)?);
                for (name, entry) in module.tensors {
                    entries.push(NamedTensor { name: format!("{half}.{index}.{name}"), ..entry });
                }
                paths.push(Some(module.path));
            }
        }
        ensure!(
            self.modules.is_empty(),
            "the layers {} have no place for {}",
            plan.outline(),
            listed(self.paths())
        );
        Ok(AssignedTensors { entries, paths })
    }

    /// The one of `candidates` that is known to come before the others.
    fn earliest(&self, candidates: &[usize], previous_path: Option<&str>) -> Result<usize> {
        let continues_lstm =
            |index: &&usize| Some(self.modules[**index].path.as_str()) == previous_path;
        if let Some(&next_level) = candidates.iter().find(continues_lstm) {
            return Ok(next_level);
        }
        let precedes = |a: usize, b: usize| {
            let first = &self.modules[a].name;
            let second = &self.modules[b].name;
            match self.order {
                FileOrder::Certain => a < b,
                _ if side_precedes(first, second) => true,
                FileOrder::Defined => a < b && !number_precedes(second, first),
                FileOrder::Lost => number_precedes(first, second),
            }
        };
        let is_first = |a: &&usize| candidates.iter().all(|&b| **a == b || precedes(**a, b));
        match candidates.iter().find(is_first) {
            Some(&first) => Ok(first),
            None => bail!(
                "the order of {} cannot be known, as their shapes are equal; number the layers upwards",
                listed(candidates.iter().map(|&index| &self.modules[index].path))
            ),
        }
    }
}
