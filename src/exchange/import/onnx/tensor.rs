//! The arrays that a graph's constants are folded on. All sizes come from a file, and are checked.

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayViewD, Axis};
use std::rc::Rc;

const MAX_AXES: usize = 8;
/// What a graph may make beside its weights, in values.
const SPARE_VALUES: usize = 1 << 26;
/// Exporters cut, reorder and join a weight a few times.
const COPIES_OF_WEIGHTS: usize = 16;

/// An array of any dtype. Doubles hold all the sizes and indices that a network has.
#[derive(Clone)]
pub struct Tensor {
    pub shape: Vec<usize>,
    /// In row-major order.
    pub values: Rc<Vec<f64>>,
    /// Whether its division rounds towards zero.
    pub is_integer: bool,
}

/// How many more values the arrays of one import may take.
pub struct Budget(usize);

impl Budget {
    pub fn new() -> Self {
        Self(SPARE_VALUES)
    }

    /// Makes room for work on so many values that the file holds.
    pub fn allow_for(&mut self, values: usize) {
        self.0 = self.0.saturating_add(values.saturating_mul(COPIES_OF_WEIGHTS));
    }

    /// Takes the room for an array of `shape`, and gives the number of its values.
    pub fn spend(&mut self, shape: &[usize]) -> Result<usize> {
        let values = count(shape)?;
        // An empty array may still have long axes to loop over.
        let work: usize = shape.iter().map(|&size| size.max(1)).product();
        ensure!(
            work <= self.0 / 2,
            "an array of {shape:?} is too large to follow; export the graph with a batch of one row"
        );
        self.0 -= work;
        Ok(values)
    }
}

/// The number of values in an array of `shape`.
pub fn count(shape: &[usize]) -> Result<usize> {
    let work = shape.iter().fold(1, |total: usize, &size| total.saturating_mul(size.max(1)));
    ensure!(shape.len() <= MAX_AXES && work < 1 << 40, "an array has too many axes or values");
    Ok(shape.iter().product())
}

/// One of `rank` places, which a negative `index` counts from the end.
pub fn place(index: i64, rank: usize) -> Result<usize> {
    let place = if index < 0 { index.saturating_add(rank as i64) } else { index };
    let place = usize::try_from(place).ok().filter(|&place| place < rank);
    place.with_context(|| format!("{index} is out of the range of {rank}"))
}

pub fn sizes(values: &[i64]) -> Result<Vec<usize>> {
    let size = |&value: &i64| usize::try_from(value).ok().filter(|&size| size < 1 << 31);
    values.iter().map(size).collect::<Option<_>>().context("a size is negative or too large")
}

/// The shape that two broadcast to.
pub fn common_shape(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let rank = a.len().max(b.len());
    let size =
        |(x, y): (usize, usize)| (x == y || x == 1 || y == 1).then_some(if x == 1 { y } else { x });
    let pairs = with_rank(a, rank).into_iter().zip(with_rank(b, rank));
    pairs
        .map(size)
        .collect::<Option<_>>()
        .with_context(|| format!("{a:?} and {b:?} do not broadcast"))
}

/// `shape` behind as many ones as make `rank` axes.
pub fn with_rank(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank.saturating_sub(shape.len())], shape].concat()
}

impl Tensor {
    pub fn new(shape: Vec<usize>, values: Vec<f64>) -> Result<Self> {
        ensure!(
            count(&shape)? == values.len(),
            "{} values do not have the shape {shape:?}",
            values.len()
        );
        Ok(Self { shape, values: values.into(), is_integer: false })
    }

    pub fn vector(values: Vec<f64>) -> Self {
        Self { shape: vec![values.len()], values: values.into(), is_integer: false }
    }

    pub fn of_integers(values: impl IntoIterator<Item = i64>) -> Self {
        Self { is_integer: true, ..Self::vector(values.into_iter().map(|it| it as f64).collect()) }
    }

    pub fn integers(&self) -> Vec<i64> {
        self.values.iter().map(|&value| value as i64).collect()
    }

    /// Its value, if it has only one.
    pub fn scalar(&self) -> Option<f64> {
        (self.values.len() == 1).then(|| self.values[0])
    }

    pub fn is_all(&self, value: f64) -> bool {
        self.values.iter().all(|&own| own == value)
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        self.with(self.shape.clone(), self.values.iter().map(|&value| function(value)).collect())
    }

    fn with(&self, shape: Vec<usize>, values: Vec<f64>) -> Self {
        Self { shape, values: values.into(), is_integer: self.is_integer }
    }

    fn view(&self) -> Result<ArrayViewD<'_, f64>> {
        Ok(ArrayViewD::from_shape(&self.shape[..], &self.values[..])?)
    }

    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Self> {
        ensure!(count(&shape)? == self.values.len(), "{:?} cannot become {shape:?}", self.shape);
        Ok(Self { shape, ..self.clone() })
    }

    pub fn permuted(&self, order: &[usize], budget: &mut Budget) -> Result<Self> {
        let rank = self.shape.len();
        ensure!(
            order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
            "{order:?} is no order of {rank} axes"
        );
        budget.spend(&self.shape)?;
        let view = self.view()?.permuted_axes(order);
        Ok(self.with(view.shape().to_vec(), view.iter().copied().collect()))
    }

    pub fn broadcast(&self, shape: &[usize], budget: &mut Budget) -> Result<Self> {
        if self.shape == shape {
            return Ok(self.clone());
        }
        budget.spend(shape)?;
        let view = self.view()?;
        let wide = view.broadcast(shape);
        let wide =
            wide.with_context(|| format!("{:?} does not broadcast to {shape:?}", self.shape))?;
        Ok(self.with(shape.to_vec(), wide.iter().copied().collect()))
    }

    /// These `places` along one of its axes.
    pub fn take(&self, axis: usize, places: &[usize], budget: &mut Budget) -> Result<Self> {
        let size = *self.shape.get(axis).context("an array has too few axes")?;
        ensure!(places.iter().all(|&place| place < size), "an index is out of range");
        let mut shape = self.shape.clone();
        shape[axis] = places.len();
        let mut values = Vec::with_capacity(budget.spend(&shape)?);
        let inner: usize = self.shape[axis + 1..].iter().product();
        for block in self.values.chunks((size * inner).max(1)) {
            for place in places {
                values.extend(&block[place * inner..][..inner]);
            }
        }
        Ok(self.with(shape, values))
    }

    pub fn joined(parts: &[Self], axis: usize, budget: &mut Budget) -> Result<Self> {
        let first = parts.first().context("it joins nothing")?;
        for part in parts {
            ensure!(part.shape.len() == first.shape.len(), "it joins arrays of different ranks");
            budget.spend(&part.shape)?;
        }
        let views = parts.iter().map(Self::view).collect::<Result<Vec<_>>>()?;
        let whole = ndarray::concatenate(Axis(axis), &views)?;
        Ok(first.with(whole.shape().to_vec(), whole.iter().copied().collect()))
    }

    /// `function` of the values that `operands` have at each place, once they are broadcast.
    pub fn combined(
        operands: &[Self],
        function: impl Fn(&[f64]) -> f64,
        budget: &mut Budget,
    ) -> Result<Self> {
        let shape =
            operands.iter().try_fold(Vec::new(), |all, it| common_shape(&all, &it.shape))?;
        let wide = operands.iter().map(|operand| operand.broadcast(&shape, budget));
        let wide = wide.collect::<Result<Vec<_>>>()?;
        let mut arguments = Vec::new();
        let value_at = |place: usize| {
            arguments.clear();
            arguments.extend(wide.iter().map(|operand| operand.values[place]));
            function(&arguments)
        };
        let values = (0..budget.spend(&shape)?).map(value_at).collect();
        let is_integer = operands.iter().all(|operand| operand.is_integer);
        Ok(Self { is_integer, ..Self::new(shape, values)? })
    }
}
