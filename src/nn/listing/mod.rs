//! Layers that are listed with the names and the arguments of `torch.nn`. Input sizes may be left
//! out, since they follow from the layer before.

mod arguments;
mod catalog;

use super::layer::product;
use super::shapes::ShapeTracker;
use super::{Layer, Layout, Plan};
use crate::util::text::{self, WrongCall, require};
use anyhow::{Context, Result, anyhow, bail};
use arguments::{Arguments, split_entry};
use catalog::{InputKind, Surroundings};
use serde_json::Value;

/// The lists `model.encoder` and `model.decoder`. An entry is a name, or a name with its arguments.
#[derive(Clone, Copy)]
pub struct LayerLists<'a> {
    /// From rows to codes.
    pub encoder: &'a [Value],
    /// From codes to rows.
    pub decoder: &'a [Value],
}

impl LayerLists<'_> {
    /// Whether the encoder ends by drawing its codes.
    pub fn is_variational(self) -> bool {
        self.encoder.last().is_some_and(|entry| is_named(entry, "Gaussian"))
    }

    /// How the first layer that cares about a shape takes rows that the data has in `shape`.
    pub fn layout(self, shape: &[usize]) -> Result<Layout> {
        Ok(match (first_input_kind(self.encoder), shape) {
            (None | Some(InputKind::Flat), _) | (Some(InputKind::AsGiven), [_]) => Layout::Flat,
            (Some(InputKind::Signal), &[length]) => Layout::Sequence { shape: [1, length] },
            (Some(InputKind::Sequence), &[steps]) => Layout::Sequence { shape: [steps, 1] },
            (Some(InputKind::AsGiven), &[first, second, third]) => {
                Layout::Image { shape: [first, second, third], channels_last: false }
            }
            (Some(InputKind::Image), _) => Layout::of_image(shape).with_context(|| {
                WrongCall(format!(
                    "the encoder takes images, and a row has the shape {}; give <model.shape=[HEIGHT,WIDTH]>",
                    text::shape(shape)
                ))
            })?,
            (_, _) => Layout::Sequence { shape: [shape[0], product(&shape[1..])] },
        })
    }

    /// The checked plan for rows of so many `features`.
    pub fn plan(self, features: usize, layout: Layout) -> Result<Plan> {
        self.try_plan(features, layout).map_err(|why| anyhow!(WrongCall(format!("{why:#}"))))
    }

    /// The shape that one `entry` gives to rows of `shape`.
    pub fn shape_after(entry: &Value, shape: &[usize]) -> Result<Vec<usize>> {
        let mut builder = Builder {
            tracker: ShapeTracker::new(shape.to_vec()),
            layers: Vec::new(),
            features: product(shape),
            tie_sources: Vec::new(),
        };
        builder.add(entry, "as a layer")?;
        Ok(builder.tracker.shape().to_vec())
    }

    fn try_plan(self, features: usize, layout: Layout) -> Result<Plan> {
        require!(
            !self.encoder.is_empty() && !self.decoder.is_empty(),
            "model.encoder and model.decoder must both list layers"
        );
        let input = layout.shape(features);
        require!(
            product(&input) == features,
            "model.shape {} has {} values, and a row has {features}",
            text::shape(&input),
            product(&input)
        );
        let mut builder = Builder {
            tracker: ShapeTracker::new(input.clone()),
            layers: Vec::new(),
            features,
            tie_sources: Vec::new(),
        };
        let places = builder.add_all(self.encoder, "model.encoder")?;
        let encoder = std::mem::take(&mut builder.layers);
        builder.tie_sources = places.into_iter().map(|place| (place, encoder[place])).collect();
        builder.add_all(self.decoder, "model.decoder")?;

        // Any shape of the right size will do, unless it shows that the values are in another order.
        let output = builder.tracker.shape();
        let is_turned = matches!(layout, Layout::Image { channels_last: true, .. });
        let must_match = output.len() == input.len() && without_ones(&input).len() > 1;
        require!(
            product(output) == features
                && (!must_match || without_ones(output) == without_ones(&input))
                && (!is_turned || output == input),
            "the decoder gives {} values, and a row has {}",
            text::shape(output),
            text::shape(&input)
        );
        let plan = Plan { inputs: features, layout, encoder, decoder: builder.layers }.checked()?;
        require!(plan.parameters().iter().any(|it| it.is_trained), "no layer has any weights");
        Ok(plan)
    }
}

fn without_ones(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&size| size > 1).collect()
}

fn is_named(entry: &Value, name: &str) -> bool {
    split_entry(entry).is_ok_and(|(given, _)| catalog::known_name(given).is_ok_and(|it| it == name))
}

fn first_input_kind(entries: &[Value]) -> Option<InputKind> {
    entries.iter().find_map(|entry| {
        let (name, arguments) = split_entry(entry).ok()?;
        match catalog::known_name(name).ok()? {
            "Residual" => first_input_kind(block_parts(arguments).ok()?[0]),
            name => catalog::input_kind(name),
        }
    })
}

/// The body and the shortcut of a `Residual`.
fn block_parts(arguments: &Value) -> Result<[&[Value]; 2]> {
    let list = |name: &str| arguments[name].as_array().map(Vec::as_slice);
    let keys = arguments.as_object().map_or(0, |keys| keys.len());
    match (arguments.as_array(), list("body"), list("shortcut"), keys) {
        (Some(body), ..) => Ok([body, &[]]),
        (_, Some(body), None, 1) => Ok([body, &[]]),
        (_, Some(body), Some(shortcut), 2) => Ok([body, shortcut]),
        _ => bail!("Residual takes a list of layers, or the two lists body and shortcut"),
    }
}

/// Turns entries into layers, and follows the shape of a row through them.
struct Builder {
    tracker: ShapeTracker,
    layers: Vec<Layer>,
    features: usize,
    /// For each entry of the encoder, its first layer's place there, and that layer.
    tie_sources: Vec<(usize, Layer)>,
}

impl Builder {
    /// Gives the place of each entry's first layer. `path` names the list in errors.
    fn add_all(&mut self, entries: &[Value], path: &str) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            places.push(self.layers.len());
            self.add(entry, &format!("{path}[{index}]"))?;
        }
        Ok(places)
    }

    fn add(&mut self, entry: &Value, path: &str) -> Result<()> {
        let at_path = || path.to_owned();
        let (name, arguments) = split_entry(entry).with_context(at_path)?;
        let name = catalog::known_name(name).with_context(at_path)?;
        if name == "Residual" {
            let [body, shortcut] = block_parts(arguments).with_context(at_path)?;
            self.push(Layer::Residual).with_context(at_path)?;
            self.add_all(body, &format!("{path}.body"))?;
            self.push(Layer::Shortcut)?;
            self.add_all(shortcut, &format!("{path}.shortcut"))?;
            return self.push(Layer::Add).with_context(at_path);
        }
        let mut attempt = || {
            let mut arguments = Arguments::new(arguments)?;
            let surroundings = Surroundings {
                shape: self.tracker.shape(),
                features: self.features,
                tie_sources: &self.tie_sources,
            };
            let layer = catalog::layer(name, &mut arguments, surroundings)?;
            arguments.finish()?;
            self.push(layer)
        };
        attempt().with_context(|| format!("{path}, {name}"))
    }

    fn push(&mut self, layer: Layer) -> Result<()> {
        self.tracker.apply(layer)?;
        self.layers.push(layer);
        Ok(())
    }
}
