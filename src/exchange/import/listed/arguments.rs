//! Holds listed layers against the classes and the arguments of modules that were pickled whole.

use crate::exchange::import::saved::{Attribute, PickledModule};
use crate::exchange::import::steps::describe_module;
use crate::nn::{Filter, Layer, NormKind};
use anyhow::{Result, ensure};
use std::collections::HashMap;

/// `layers` has the path of each module with weights, and the layer that it was matched to.
pub fn check(roots: &[PickledModule], layers: &[(String, Layer)]) -> Result<()> {
    let modules = roots.iter().flat_map(PickledModule::with_descendants);
    let modules: HashMap<_, _> = modules.map(|module| (&module.path, module)).collect();
    for (path, layer) in layers {
        let Some(module) = modules.get(path).filter(|it| it.is_from_torch()) else { continue };
        let shown = describe_module(module);
        let is_transposed = module.class_name().contains("ConvTranspose");
        ensure!(
            is_transposed == matches!(layer, Layer::Deconv { .. }),
            "{shown} stands where the list has a {layer}"
        );
        for (name, wanted) in arguments(*layer) {
            // A padding may be a word, which the shapes have checked.
            let found = module.attribute(name).filter(|it| !matches!(it, Attribute::Text(_)));
            if let Some(found) = found {
                ensure!(*found == wanted, "{shown} has {name}={found}, and the list has {wanted}");
            }
        }
    }
    Ok(())
}

/// Those that change its result, and not the shapes of its tensors.
fn arguments(layer: Layer) -> Vec<(&'static str, Attribute)> {
    let of_filter = |filter: Filter| {
        [("stride", filter.stride), ("padding", filter.padding), ("dilation", filter.dilation)]
            .map(|(name, pair)| (name, Attribute::Sizes(filter.sides(pair))))
    };
    match layer {
        Layer::Conv { filter, .. } | Layer::Deconv { filter, .. } => of_filter(filter).into(),
        Layer::Norm(norm) => {
            let mut arguments = vec![("eps", Attribute::Number(norm.eps))];
            if let NormKind::Group { groups } = norm.kind {
                arguments.push(("num_groups", Attribute::Number(groups as f64)));
            }
            arguments
        }
        _ => Vec::new(),
    }
}
