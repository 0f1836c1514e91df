//! Follows a graph operator by operator, with no input, and leaves its layers in a trace.

use super::call::{Call, Operand, only};
use super::file::{OnnxFile, is_standard};
use super::tensor::sizes;
use super::trace::Trace;
use super::view::View;
use super::{
    activations, arithmetic, constants, images, interpolation, layers, movement, sampling,
};
use crate::exchange::import::names::{Side, side_of};
use crate::exchange::onnx_proto::{self as proto, GraphProto, NodeProto};
use crate::util::text::quoted;
use crate::util::workers;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::HashMap;
use std::rc::Rc;

/// An operator that we have no layer for matters only if an output depends on it. So its refusal
/// stands in for its result.
type Outcome = Result<Operand, Rc<str>>;

/// The arrays of one graph so far.
pub struct Reader<'a> {
    file: &'a mut OnnxFile,
    trace: &'a mut Trace,
    arrays: HashMap<String, Outcome>,
}

impl<'a> Reader<'a> {
    /// The graph's input is called `name`.
    pub fn new(file: &'a mut OnnxFile, trace: &'a mut Trace, name: &str, input: Operand) -> Self {
        Self { file, trace, arrays: HashMap::from([(name.to_owned(), Ok(input))]) }
    }

    /// The outputs of `graph`.
    pub fn read(&mut self, graph: &GraphProto) -> Result<Vec<Operand>> {
        for stored in &graph.initializers {
            let tensor = self.file.tensor(stored, &mut self.trace.budget)?;
            self.arrays.insert(stored.name.clone(), Ok(Operand::Constant(tensor)));
        }
        let mut makers = HashMap::new();
        for node in &graph.nodes {
            workers::check_cancelled()?;
            makers.extend(node.outputs.iter().map(|name| (name.as_str(), node)));
            if let Some((name, view)) = node.outputs.first().zip(self.interpolated(node, &makers)) {
                self.arrays.insert(name.clone(), Ok(Operand::Rows(view)));
                continue;
            }
            let label = format!("{} at {}", quoted(&node.operator), quoted(&node.name));
            let label = if node.name.is_empty() { quoted(&node.operator) } else { label };
            let label = format!("the operator {label}");
            let results = self.inputs_of(node).and_then(|inputs| {
                self.node(node, inputs, &label).map_err(|why| format!("{label}: {why:#}").into())
            });
            for (index, name) in node.outputs.iter().enumerate() {
                let lacking = || format!("{label}: we have no layer for its output {index}").into();
                let result = results.as_ref().map_err(Rc::clone);
                self.arrays.insert(
                    name.clone(),
                    result.and_then(|all| all.get(index).cloned().ok_or_else(lacking)),
                );
            }
        }
        graph
            .outputs
            .iter()
            .map(|output| self.array(&output.name).map_err(|why| anyhow!("{why}")))
            .collect()
    }

    /// The result of `node`, if it is the sum that ends a linear interpolation.
    fn interpolated(
        &mut self,
        node: &NodeProto,
        makers: &HashMap<&str, &NodeProto>,
    ) -> Option<View> {
        let [left, product] = operands(node, "Add")?;
        let [difference, shares] = operands(makers.get(product)?, "Mul")?;
        let [right, _] = operands(makers.get(difference)?, "Sub").filter(|pair| pair[1] == left)?;
        let [Ok(Operand::Rows(left)), Ok(Operand::Rows(right)), Ok(Operand::Constant(shares))] =
            [left, right, shares].map(|name| self.array(name))
        else {
            return None;
        };
        self.trace.side = side(node);
        interpolation::upsampled(&left, &right, &shares, self.trace).ok()?
    }

    fn array(&self, name: &str) -> Outcome {
        let lacking =
            || Err(format!("no operator gives {} before it is used", quoted(name)).into());
        self.arrays.get(name).cloned().unwrap_or_else(lacking)
    }

    fn inputs_of(&self, node: &NodeProto) -> Result<Vec<Option<Operand>>, Rc<str>> {
        let mut names = Vec::from_iter(&node.inputs);
        // What is never chosen may be anything, such as the guess for a missing value.
        if let ("Where", &[condition, _, otherwise]) = (node.operator.as_str(), &names[..])
            && let Ok(Operand::Constant(flags)) = self.array(condition)
            && flags.is_all(0.0)
            && self.array(otherwise).is_ok_and(|it| it.shape() == flags.shape)
        {
            names[1] = otherwise;
        }
        names
            .into_iter()
            .map(|name| (!name.is_empty()).then(|| self.array(name)).transpose())
            .collect()
    }

    fn node(
        &mut self,
        node: &NodeProto,
        inputs: Vec<Option<Operand>>,
        label: &str,
    ) -> Result<Vec<Operand>> {
        ensure!(
            is_standard(&node.domain),
            "it is of the domain {}, and not ONNX's own",
            quoted(&node.domain)
        );
        self.trace.side = side(node);
        let call = Call::new(node, inputs, self.file.opset);
        let results = match call.operator {
            "LSTM" | "GRU" => layers::recurrent(&call, self.trace)?,
            "Split" => movement::split(&call, self.trace)?,
            "If" => self.branch(&call)?,
            _ => vec![self.single(&call, label)?],
        };
        call.finish()?;
        Ok(results)
    }

    /// Exporters write one for a `squeeze` of an axis whose size they do not know.
    fn branch(&mut self, call: &Call) -> Result<Vec<Operand>> {
        let condition = call.constant(0)?.scalar().context("it needs a single condition")?;
        let then = call.attribute("then_branch", proto::GRAPH)?;
        let otherwise = call.attribute("else_branch", proto::GRAPH)?;
        let taken = if condition != 0.0 { then } else { otherwise };
        self.read(taken.and_then(|it| it.graph.as_deref()).context("it lacks a branch")?)
    }

    /// An operator of which we give the first output.
    fn single(&mut self, call: &Call, label: &str) -> Result<Operand> {
        use Operand::{Constant, Rows};
        let trace = &mut *self.trace;
        Ok(match call.operator {
            "Constant" => Constant(constants::constant(call, self.file, &mut trace.budget)?),
            "ConstantOfShape" => Constant(constants::of_shape(call, self.file, &mut trace.budget)?),
            "Shape" => Constant(constants::shape(call)?),
            "Size" => Constant(constants::size(call)?),
            "Range" => Constant(constants::range(call, &mut trace.budget)?),
            "ReduceProd" => Constant(constants::product(call)?),
            "Cast" | "CastLike" => constants::cast(call, &mut trace.budget)?,
            "Identity" => call.input(0)?.clone(),
            "Dropout" => {
                call.ignore("seed");
                call.number("ratio", 1, 0.5)?;
                let is_training = call.optional_constant(2)?.is_some_and(|it| !it.is_all(0.0));
                ensure!(!is_training, "it is in training mode; export the network after eval()");
                call.input(0)?.clone()
            }
            "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => movement::reshape(call)?,
            "Transpose" => movement::transpose(call, trace)?,
            "Concat" => movement::concat(call, trace)?,
            "Gather" => movement::gather(call, trace)?,
            "GatherND" => movement::gather_nd(call, trace)?,
            "Slice" => movement::slice(call, trace)?,
            "Expand" => movement::expand(call, trace)?,
            "Tile" => movement::tile(call, trace)?,
            "DepthToSpace" | "SpaceToDepth" => {
                let side = sizes(&[call.integer("blocksize", 0)?])?[0];
                match call.text("mode", "DCR")? {
                    "CRD" if call.operator == "DepthToSpace" => {
                        Rows(images::pixel_shuffle(call, side, trace)?)
                    }
                    other => only("mode", other, "DCR")
                        .and_then(|()| movement::move_blocks(call, side, trace))?,
                }
            }
            "Gemm" | "MatMul" => Rows(layers::linear(call, trace)?),
            "BatchNormalization" => Rows(layers::batch_norm(call, trace)?),
            "InstanceNormalization" | "GroupNormalization" => {
                Rows(layers::group_norm(call, trace)?)
            }
            "LayerNormalization" => Rows(layers::layer_norm(call, trace)?),
            "Conv" | "ConvTranspose" => Rows(images::convolution(call, trace)?),
            "MaxPool" | "AveragePool" => Rows(images::pool(call, trace)?),
            "GlobalMaxPool" | "GlobalAveragePool" | "ReduceMean" | "ReduceMax" => {
                Rows(images::reduce(call, trace)?)
            }
            "Pad" => Rows(images::pad(call, trace)?),
            "Resize" => Rows(images::resize(call, trace)?),
            "Clip" => activations::clip(call, trace)?,
            "PRelu" => Rows(activations::prelu(call, trace)?),
            "Softmax" => Rows(activations::softmax(call, trace)?),
            "ReduceL2" => activations::lengths(call)?,
            "LpNormalization" => Rows(activations::lp_normalization(call, trace)?),
            "RandomNormal" | "RandomNormalLike" => sampling::noise(call)?,
            operator if activations::OPERATORS.contains(&operator) => {
                activations::activation(call, trace)?
            }
            operator => match arithmetic::formula(operator) {
                Some(formula) => arithmetic::apply(call, formula, label, trace)?,
                None => bail!("we have no layer for it"),
            },
        })
    }
}

/// The two inputs of `node`, if it is this plain `operator`.
fn operands<'a>(node: &'a NodeProto, operator: &str) -> Option<[&'a str; 2]> {
    let [first, second] = &node.inputs[..] else { return None };
    let is_plain =
        node.operator == operator && is_standard(&node.domain) && node.attributes.is_empty();
    is_plain.then_some([first.as_str(), second.as_str()])
}

/// PyTorch's older exporter names a node for its module, and the newer one notes the module beside it.
fn side(node: &NodeProto) -> Side {
    let scopes = node.metadata.iter().find(|entry| entry.key == "pkg.torch.onnx.name_scopes");
    side_of(scopes.map_or(&node.name, |entry| &entry.value))
}
