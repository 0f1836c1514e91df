//! One operator with its inputs. It notes what is read, so that nothing is passed over unseen.

use super::tensor::{Tensor, place};
use super::view::View;
use crate::exchange::onnx_proto::{self as proto, Attribute, NodeProto};
use crate::util::text::quoted;
use anyhow::{Context, Result, bail, ensure};
use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Debug;

/// What is known of one of a graph's arrays, without any input.
#[derive(Clone)]
pub enum Operand {
    Constant(Tensor),
    Rows(View),
    /// Standard normal noise, times its `scale` if it has one.
    Noise {
        shape: Vec<usize>,
        scale: Option<View>,
    },
    /// The Euclidean lengths along an `axis`, or `floor` where that is more.
    Lengths {
        of: View,
        axis: usize,
        floor: f64,
        shape: Vec<usize>,
    },
}

impl Operand {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Constant(tensor) => &tensor.shape,
            Self::Rows(view) => view.shape(),
            Self::Noise { shape, .. } | Self::Lengths { shape, .. } => shape,
        }
    }
}

/// An operator that is being read.
pub struct Call<'a> {
    pub operator: &'a str,
    pub opset: i64,
    node: &'a NodeProto,
    /// `None` for one that is left out.
    inputs: Vec<Option<Operand>>,
    read_inputs: RefCell<HashSet<usize>>,
    read_attributes: RefCell<HashSet<&'static str>>,
}

impl<'a> Call<'a> {
    pub fn new(node: &'a NodeProto, inputs: Vec<Option<Operand>>, opset: i64) -> Self {
        Self {
            operator: &node.operator,
            opset,
            node,
            inputs,
            read_inputs: RefCell::default(),
            read_attributes: RefCell::default(),
        }
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn optional_input(&self, index: usize) -> Option<&Operand> {
        self.read_inputs.borrow_mut().insert(index);
        self.inputs.get(index)?.as_ref()
    }

    pub fn input(&self, index: usize) -> Result<&Operand> {
        self.optional_input(index).with_context(|| format!("it lacks its input {index}"))
    }

    pub fn all_inputs(&self) -> Result<Vec<&Operand>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// Its first input, which must depend on the rows.
    pub fn view(&self) -> Result<&View> {
        match self.input(0)? {
            Operand::Rows(view) => Ok(view),
            _ => bail!("we have a layer for it only where its first input is the rows"),
        }
    }

    pub fn optional_constant(&self, index: usize) -> Result<Option<&Tensor>> {
        match self.optional_input(index) {
            None => Ok(None),
            Some(Operand::Constant(tensor)) => Ok(Some(tensor)),
            Some(_) => bail!("its input {index} depends on the rows, and must be a constant"),
        }
    }

    pub fn constant(&self, index: usize) -> Result<&Tensor> {
        self.optional_constant(index)?.with_context(|| format!("it lacks its input {index}"))
    }

    pub fn attribute(&self, name: &'static str, kind: i32) -> Result<Option<&'a Attribute>> {
        self.ignore(name);
        let attribute = self.node.attributes.iter().find(|it| it.name == name);
        ensure!(attribute.is_none_or(|it| it.kind == kind), "its {name} is of the wrong type");
        Ok(attribute)
    }

    /// For an attribute that does not change the result.
    pub fn ignore(&self, name: &'static str) {
        self.read_attributes.borrow_mut().insert(name);
    }

    pub fn integer(&self, name: &'static str, default: i64) -> Result<i64> {
        Ok(self.attribute(name, proto::INT)?.map_or(default, |it| it.integer.unwrap_or(0)))
    }

    pub fn flag(&self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.integer(name, default.into())? != 0)
    }

    /// The attribute `axis`, of an array with `rank` axes.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        place(self.integer("axis", default)?, rank)
    }

    pub fn float(&self, name: &'static str, default: f64) -> Result<f64> {
        let found = self.attribute(name, proto::FLOAT)?;
        Ok(found.map_or(default, |it| as_written(it.float.unwrap_or(0.0).into())))
    }

    pub fn text(&self, name: &'static str, default: &'a str) -> Result<&'a str> {
        let Some(found) = self.attribute(name, proto::STRING)? else { return Ok(default) };
        Ok(str::from_utf8(found.text.as_deref().unwrap_or_default())?)
    }

    pub fn integers(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, proto::INTS)?.map(|it| it.integers.clone()))
    }

    /// A list that is an attribute in older opsets, and the input `index` in newer ones.
    pub fn list(&self, name: &'static str, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.optional_constant(index)?.map(Tensor::integers).or(self.integers(name)?))
    }

    /// The same for a single number.
    pub fn number(&self, name: &'static str, index: usize, default: f64) -> Result<f64> {
        match self.optional_constant(index)? {
            Some(tensor) => tensor.scalar().map(as_written).context("it needs a single number"),
            None => self.float(name, default),
        }
    }

    /// Refuses an attribute or an input that has not been read.
    pub fn finish(self) -> Result<()> {
        let read = self.read_attributes.into_inner();
        if let Some(other) = self.node.attributes.iter().find(|it| !read.contains(it.name.as_str()))
        {
            bail!("we have no layer for it with the attribute {}", quoted(&other.name));
        }
        let read = self.read_inputs.into_inner();
        match (0..self.inputs.len()).find(|it| self.inputs[*it].is_some() && !read.contains(it)) {
            Some(index) => bail!("we have no layer for it with its input {index}"),
            None => Ok(()),
        }
    }
}

/// Refuses an attribute unless it has the one value that our layer has.
pub fn only<T: PartialEq + Debug>(name: &str, found: T, wanted: T) -> Result<()> {
    ensure!(found == wanted, "its {name} is {found:?}, and we have only {wanted:?}");
    Ok(())
}

/// The shortest decimal with the same float32, such as the 0.2 that the user wrote.
pub fn as_written(value: f64) -> f64 {
    let single = value as f32;
    single.to_string().parse().ok().filter(|_| f64::from(single) == value).unwrap_or(value)
}
