//! Makes a model of an ONNX graph. The graph is read as data, and is never run.
//!
//! 1. `operators` follows it with no input. Constants and shapes are folded. An array that depends
//!    on the rows is a `View` of the steps in a `Trace`, to which each operator adds its layer.
//! 2. `chain` lists the steps that lead to the output, and `code` finds where the encoder ends.

mod activations;
mod arithmetic;
mod call;
mod chain;
mod code;
mod constants;
mod curves;
mod file;
mod images;
mod interpolation;
mod layers;
mod movement;
mod operators;
mod rearrange;
mod sampling;
mod scaling;
mod tensor;
mod trace;
mod view;

use crate::exchange::ForeignNetwork;
use crate::exchange::onnx_proto::{self as proto, GraphProto};
use crate::exchange::state::NamedTensor;
use crate::model::Model;
use crate::nn::Buffer;
use crate::util::files;
use crate::util::text::{self, WrongCall, counted, listed, quoted, require};
use anyhow::{Context, Result, anyhow, bail, ensure};
use call::Operand;
use chain::Link;
use file::OnnxFile;
use operators::Reader;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use trace::{StepId, Trace};
use view::View;

/// The rows that a graph is followed with if it takes any number. One would hide a mixing of rows.
const OPEN_BATCH: usize = 2;
const MAX_ROW: usize = 1 << 20;

/// Whether `path` is an ONNX file, or a folder with a pair of them.
pub fn is_graph(path: &Path) -> bool {
    files::extension(path) == "onnx" || path.join("encoder.onnx").is_file()
}

/// The graph at `path`, and the decoder's if that is one of its own, as `export` names them.
fn graph_paths(path: &Path) -> (PathBuf, Option<PathBuf>) {
    let first = if path.is_dir() { path.join("encoder.onnx") } else { path.to_owned() };
    let decoder = match first.ends_with("encoder.onnx") {
        true => first.with_file_name("decoder.onnx"),
        false => first.with_extension("decoder.onnx"),
    };
    (first, decoder.is_file().then_some(decoder))
}

/// `shape` is that of a row, and `dim` the number of codes, if the user gave them.
pub fn model(path: &Path, shape: Option<Vec<usize>>, dim: Option<usize>) -> Result<Model> {
    let (first, decoder) = graph_paths(path);
    let mut graph = Graph::open(&first, shape)?;
    let mut trace = Trace::new(graph.row.clone());
    let mut outputs = graph.follow(0, &mut trace)?;
    let mut shape = graph.row.clone();
    let end = match decoder {
        Some(path) => {
            outputs.truncate(1);
            let codes = outputs.first().context("it has no output")?.step;
            let rebuilt =
                rebuilt_by(&path, codes, &mut trace).context(path.display().to_string())?;
            // Our own encoder takes its rows flat, and the decoder has their shape.
            if shape.len() == 1 {
                shape = trace.shape(rebuilt).to_vec();
            }
            rebuilt
        }
        None => {
            let rebuilds = |output: &Output| trace.width(output.step) == trace.width(0);
            let index = last_of_path(&outputs, &trace, rebuilds).with_context(|| {
                format!(
                    "no output has the {} of an input row; a graph of the encoder alone needs that of the decoder beside it, as encoder.onnx and decoder.onnx",
                    counted(trace.width(0), "value")
                )
            })?;
            outputs.remove(index).step
        }
    };
    let links = chain::chain_to(end, &trace)?;
    let cut = code::encoder_length(&links, &marked_cuts(&outputs, &links, &trace)?, dim, &trace)?;
    if trace.looks_for_gaps {
        tracing::warn!("the graph fills missing values, and the model takes only rows without any");
    }
    // Shapes that do not fit are the file's fault, and not the call's.
    network(shape, &links, cut, &trace).map_err(|why| anyhow!("{why:#}"))
}

/// The rows that the decoder's graph at `path` makes of `codes`.
fn rebuilt_by(path: &Path, codes: StepId, trace: &mut Trace) -> Result<StepId> {
    let mut graph = Graph::open(path, None)?;
    let width = trace.width(codes);
    ensure!(
        tensor::count(&graph.row)? == width,
        "it takes {} values, and the encoder gives {width}",
        text::shape(&graph.row)
    );
    let rebuilt = graph.follow(codes, trace)?.first().context("it has no output")?.step;
    ensure!(trace.width(rebuilt) == trace.width(0), "it does not give rows of the encoder's size");
    Ok(rebuilt)
}

/// The index of the first `wanted` output that no other such output is made from.
fn last_of_path(
    outputs: &[Output],
    trace: &Trace,
    wanted: impl Fn(&Output) -> bool,
) -> Option<usize> {
    let mut is_used = vec![false; trace.steps.len()];
    let mut open = Vec::new();
    for output in outputs.iter().filter(|output| wanted(output)) {
        open.extend(&trace.steps[trace.before_reshapes(output.step)].inputs);
    }
    while let Some(&step) = open.pop() {
        if !std::mem::replace(&mut is_used[step], true) {
            open.extend(&trace.steps[step].inputs);
        }
    }
    outputs.iter().position(|output| wanted(output) && !is_used[trace.before_reshapes(output.step)])
}

/// Where the graph draws its codes, or else where its `others` outputs lie in the chain.
fn marked_cuts(others: &[Output], links: &[Link], trace: &Trace) -> Result<Vec<usize>> {
    let position = |step: StepId| code::position_of(step, links, trace);
    if let [mean, ref more @ ..] = trace.means[..] {
        ensure!(more.is_empty(), "it draws noise at several points, and we have only one");
        let cut = position(mean).context("a skip connection passes by the codes that it draws")?;
        if links[cut - 1].entry.name != "Gaussian" {
            tracing::warn!(
                "its deviations are not the exponential of a layer like that of its means; the model gives the means, and is not variational"
            );
        }
        return Ok(vec![cut]);
    }
    let aside = others.iter().filter(|it| position(it.step).is_none()).map(|it| &it.name);
    if aside.clone().next().is_some() {
        tracing::warn!(
            "left out the outputs {}, which the rebuilt rows do not come from",
            listed(aside)
        );
    }
    let mut cuts = Vec::from_iter(others.iter().filter_map(|output| position(output.step)));
    cuts.sort_unstable();
    Ok(cuts)
}

/// The model of rows of `shape` whose encoder has the first `cut` of the `links`.
fn network(shape: Vec<usize>, links: &[Link], cut: usize, trace: &Trace) -> Result<Model> {
    let (mut encoder, mut decoder) = links.split_at(cut);
    let mut input_shape = trace.shape(0).to_vec();
    // The first layer takes its rows in any shape, and the last one may give them in any.
    while let [first, rest @ ..] = encoder
        && first.entry.is_reshape()
        && trace.shape(first.step).len() <= 3
    {
        input_shape = trace.shape(first.step).to_vec();
        encoder = rest;
    }
    while let [rest @ .., before, last] = decoder
        && last.entry.is_reshape()
        && (input_shape.len() == 1 || trace.shape(before.step) == input_shape)
    {
        decoder = &decoder[..=rest.len()];
    }
    let (mut encoder, first) = chain::listed(encoder);
    let (decoder, second) = chain::listed(decoder);
    if input_shape.len() > 3 {
        encoder.insert(0, serde_json::json!({"Reshape": {"shape": input_shape}}));
        input_shape = vec![trace.width(0)];
    }
    let named = |tensor: tensor::Tensor| NamedTensor {
        name: String::new(),
        values: Buffer::F32(tensor.values.iter().map(|&value| value as f32).collect()),
        shape: tensor.shape,
    };
    let tensors = first.into_iter().chain(second).map(named).collect();
    ForeignNetwork { shape, input_shape, encoder, decoder, keys: Vec::new() }.into_model(tensors)
}

/// One output of a graph.
struct Output {
    name: String,
    step: StepId,
}

/// A file's graph, with what it says of its one input.
struct Graph {
    file: OnnxFile,
    proto: GraphProto,
    input: String,
    batch: usize,
    row: Vec<usize>,
}

impl Graph {
    /// `given` is the shape of a row, for a graph that leaves it open.
    fn open(path: &Path, given: Option<Vec<usize>>) -> Result<Self> {
        let (file, proto) = OnnxFile::open(path)?;
        let weights = HashSet::<_>::from_iter(proto.initializers.iter().map(|it| &it.name));
        let inputs = Vec::from_iter(proto.inputs.iter().filter(|it| !weights.contains(&it.name)));
        let [input] = inputs[..] else {
            bail!("it must have one input, the rows, and has {}", counted(inputs.len(), "input"))
        };
        let (dtype, axes) = input.declared().context("it does not tell the axes of its input")?;
        ensure!(
            matches!(dtype, proto::FLOAT16 | proto::BFLOAT16 | proto::FLOAT32 | proto::FLOAT64),
            "its input {} is not of floats",
            quoted(&input.name)
        );
        let [batch, ref sides @ ..] = axes[..] else { bail!("its input is a single number") };
        ensure!(
            !sides.is_empty(),
            "its input has no axis for the batch; export it with a batch of rows"
        );
        let row = given.or_else(|| sides.iter().copied().collect()).with_context(|| {
            WrongCall("it leaves the size of a row open; give model.shape, as [1,28,28] or [STEPS,FEATURES]".into())
        })?;
        let agrees =
            |(side, size): (&Option<usize>, &usize)| *size > 0 && side.is_none_or(|it| it == *size);
        require!(
            row.len() == sides.len() && sides.iter().zip(&row).all(agrees),
            "model.shape is {row:?}, which is not that of the graph's input behind its batch"
        );
        let batch = batch.unwrap_or(OPEN_BATCH);
        ensure!(tensor::count(&row)? <= MAX_ROW, "its rows have more than {MAX_ROW} values");
        ensure!(batch <= 1 << 16, "its batch has {batch} rows; export it with fewer");
        Ok(Self { input: input.name.clone(), file, proto, batch, row })
    }

    /// Adds its layers to `trace`, after the step that gives its `input`.
    fn follow(&mut self, input: StepId, trace: &mut Trace) -> Result<Vec<Output>> {
        trace.batch = self.batch;
        let rows = View::of(input, trace).reshaped([&[self.batch], &self.row[..]].concat())?;
        let operands = Reader::new(&mut self.file, trace, &self.input, Operand::Rows(rows))
            .read(&self.proto)?;
        let mut outputs = Vec::new();
        for (operand, declared) in operands.into_iter().zip(&self.proto.outputs) {
            let name = declared.name.clone();
            let Operand::Rows(view) = operand else {
                bail!("its output {} is not made by layers", quoted(&name))
            };
            let rows = view.rows(trace).with_context(|| format!("its output {}", quoted(&name)))?;
            outputs.push(Output { name, step: rows.step });
        }
        Ok(outputs)
    }
}
