//! The layers that a graph's operators have become, each with the one that feeds it.

use super::tensor::{Budget, Tensor};
use crate::exchange::import::names::Side;
use crate::nn::LayerLists;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

const MAX_STEPS: usize = 20_000;

/// A step's index in its trace. A step comes after those that feed it, and 0 is the graph's input.
pub type StepId = usize;

/// One entry of a layer list, with its tensors.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    /// An object, which may be empty.
    pub arguments: Value,
    /// In the order of the layer's parameters.
    pub tensors: Vec<Tensor>,
}

impl Entry {
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        Self { name: name.into(), arguments, tensors: Vec::new() }
    }

    pub fn plain(name: &str) -> Self {
        Self::new(name, json!({}))
    }

    pub fn affine(scale: f64, shift: f64) -> Self {
        Self::new("Affine", json!({"scale": scale, "shift": shift}))
    }

    pub fn with(self, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        Self { tensors: tensors.into_iter().collect(), ..self }
    }

    /// As `model.encoder` lists it.
    pub fn listed(&self) -> Value {
        if self.arguments == json!({}) {
            json!(self.name)
        } else {
            json!({&self.name: self.arguments})
        }
    }

    pub fn is_reshape(&self) -> bool {
        matches!(self.name.as_str(), "Flatten" | "Reshape")
    }

    /// Whether it has a matrix or a kernel.
    pub fn is_weighted(&self) -> bool {
        matches!(self.name.as_str(), "Linear" | "LSTM" | "GRU") || self.name.starts_with("Conv")
    }
}

/// What a step does with its inputs.
#[derive(Clone)]
pub enum Action {
    Input,
    Layer(Entry),
    /// Adds its two inputs.
    Sum,
    /// Is no layer, but may turn out to be part of an activation. It holds the refusal otherwise.
    Fragment(String),
}

/// What a step makes of the values that its inputs have at one place.
pub type Pointwise = Rc<dyn Fn(&[f64]) -> f64>;

/// One thing that happens to each row.
#[derive(Clone)]
pub struct Step {
    pub action: Action,
    pub inputs: Vec<StepId>,
    /// That of one row of its output.
    pub shape: Vec<usize>,
    pub pointwise: Option<Pointwise>,
    /// The half that the exporter's names put it in.
    pub side: Side,
}

/// All steps so far, also those that lead to no output.
pub struct Trace {
    pub steps: Vec<Step>,
    /// The number of rows that the graph is followed with.
    pub batch: usize,
    pub budget: Budget,
    /// That of the operator that is being read.
    pub side: Side,
    /// For a step that only cuts a run of values out of another's rows: that step, and the run.
    pub spans: HashMap<StepId, (StepId, Range<usize>)>,
    /// The steps whose output the graph adds noise to, as a variational encoder does.
    pub means: Vec<StepId>,
    /// Whether the graph asks which of its values are missing.
    pub looks_for_gaps: bool,
    /// The same layer without weights on the same input is one step, so that paths can meet in it.
    known: HashMap<(StepId, String), StepId>,
}

impl Trace {
    pub fn new(shape: Vec<usize>) -> Self {
        let side = Side::Unnamed;
        Self {
            steps: vec![Step {
                action: Action::Input,
                inputs: Vec::new(),
                shape,
                pointwise: None,
                side,
            }],
            batch: 1,
            budget: Budget::new(),
            side,
            spans: HashMap::new(),
            means: Vec::new(),
            looks_for_gaps: false,
            known: HashMap::new(),
        }
    }

    pub fn shape(&self, step: StepId) -> &[usize] {
        &self.steps[step].shape
    }

    /// The values in one row of a step's output.
    pub fn width(&self, step: StepId) -> usize {
        self.shape(step).iter().product()
    }

    /// The layer that `step` is, and its input.
    pub fn entry(&self, step: StepId) -> Option<(&Entry, StepId)> {
        let Step { action: Action::Layer(entry), inputs, .. } = &self.steps[step] else {
            return None;
        };
        Some((entry, inputs[0]))
    }

    /// The last step up to this one that does more than reshape.
    pub fn before_reshapes(&self, mut step: StepId) -> StepId {
        while let Some((_, input)) = self.entry(step).filter(|(entry, _)| entry.is_reshape()) {
            step = input;
        }
        step
    }

    fn push(&mut self, action: Action, inputs: Vec<StepId>, shape: Vec<usize>) -> Result<StepId> {
        ensure!(self.steps.len() < MAX_STEPS, "it has more than {MAX_STEPS} layers");
        self.steps.push(Step { action, inputs, shape, pointwise: None, side: self.side });
        Ok(self.steps.len() - 1)
    }

    pub fn layer(&mut self, input: StepId, entry: Entry) -> Result<StepId> {
        // JSON would turn such a number into null, which stands for the default.
        let has_null =
            entry.arguments.as_object().is_some_and(|it| it.values().any(Value::is_null));
        ensure!(!has_null, "an argument is not finite");
        let listed = entry.listed();
        let key = entry.tensors.is_empty().then(|| (input, listed.to_string()));
        if let Some(&step) = key.as_ref().and_then(|key| self.known.get(key)) {
            return Ok(step);
        }
        let shape = LayerLists::shape_after(&listed, self.shape(input))?;
        let step = self.push(Action::Layer(entry), vec![input], shape)?;
        self.known.extend(key.map(|key| (key, step)));
        Ok(step)
    }

    /// A layer that applies `function` to each value.
    pub fn activation(
        &mut self,
        input: StepId,
        entry: Entry,
        function: impl Fn(f64) -> f64 + 'static,
    ) -> Result<StepId> {
        let step = self.layer(input, entry)?;
        self.steps[step].pointwise = Some(Rc::new(move |values| function(values[0])));
        Ok(step)
    }

    pub fn affine(&mut self, input: StepId, scale: f64, shift: f64) -> Result<StepId> {
        if (scale, shift) == (1.0, 0.0) {
            return Ok(input);
        }
        self.activation(input, Entry::affine(scale, shift), move |x| x * scale + shift)
    }

    /// A sum or a fragment, of one or more `inputs` of the same shape.
    pub fn pointwise(
        &mut self,
        action: Action,
        inputs: Vec<StepId>,
        function: Pointwise,
    ) -> Result<StepId> {
        let shape = self.shape(inputs[0]).to_vec();
        let step = self.push(action, inputs, shape)?;
        self.steps[step].pointwise = Some(function);
        Ok(step)
    }

    pub fn reshape(&mut self, input: StepId, shape: &[usize]) -> Result<StepId> {
        if self.shape(input) == shape {
            return Ok(input);
        }
        let input = self.before_reshapes(input);
        if self.shape(input) == shape {
            return Ok(input);
        }
        // Exporters write a group norm as an instance norm that takes each group for a channel.
        if let Some((norm, grouped)) = self.entry(input)
            && let (&[groups, _], [channels, ..]) = (self.shape(input), shape)
            && norm.name == "GroupNorm"
            && norm.tensors.is_empty()
            && norm.arguments["num_groups"] == groups
            && channels.is_multiple_of(groups)
            && self.entry(grouped).is_some_and(|(entry, _)| entry.is_reshape())
        {
            let norm = norm.clone();
            let side = std::mem::replace(&mut self.side, self.steps[input].side);
            let ungrouped = self.plain_reshape(self.before_reshapes(grouped), shape);
            let step = ungrouped.and_then(|ungrouped| self.layer(ungrouped, norm));
            self.side = side;
            return step;
        }
        self.plain_reshape(input, shape)
    }

    fn plain_reshape(&mut self, input: StepId, shape: &[usize]) -> Result<StepId> {
        if self.shape(input) == shape {
            return Ok(input);
        }
        let entry = match shape {
            [_] => Entry::plain("Flatten"),
            _ => Entry::new("Reshape", json!({"shape": shape})),
        };
        let step = self.layer(input, entry)?;
        self.steps[step].side = Side::Unnamed;
        ensure!(self.shape(step) == shape, "{:?} cannot become {shape:?}", self.shape(input));
        Ok(step)
    }
}
