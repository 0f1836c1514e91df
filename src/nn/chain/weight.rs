//! A weight matrix, with the copies of it that the products take.

use crate::kernels::{self, Bf16, Matrix};
use pulp::Simd;

/// One stage's working memory, which grows as it is used.
#[derive(Default)]
pub struct Scratch {
    /// Operands in bf16. After a backward pass, the input and the output's gradient, with rows paired.
    pub pairs: [Matrix; 2],
    /// Of a convolution's matrix and bias, over the rows of the last backward pass.
    pub gradients: [Matrix; 2],
}

pub struct Weight {
    pub stored: Matrix,
    /// The transpose. A filter is small and is used at many places, so it pays to spare it
    /// [`kernels::contract`], which ends each short sum by adding up a vector's lanes.
    turned: Option<Matrix>,
    /// In bf16, for each of the two directions.
    paired: Option<(Bf16, [Matrix; 2])>,
}

impl Weight {
    pub fn new(stored: Matrix, is_filter: bool) -> Self {
        let mut weight = Self { stored, turned: is_filter.then(Matrix::default), paired: None };
        weight.refresh();
        weight
    }

    /// Makes its products round their operands.
    pub fn round(&mut self, bf16: Bf16) {
        self.paired = Some((bf16, Default::default()));
        self.refresh();
    }

    pub fn bf16(&self) -> Option<Bf16> {
        self.paired.as_ref().map(|it| it.0)
    }

    pub fn has_copies(&self) -> bool {
        self.turned.is_some() || self.paired.is_some()
    }

    /// After `stored` has changed.
    pub fn refresh(&mut self) {
        self.turned.iter_mut().for_each(|turned| self.stored.transpose_into(turned));
        if let Some((bf16, [widening, narrowing])) = &mut self.paired {
            bf16.pair_rows(&self.stored, widening);
            match &self.turned {
                Some(turned) => bf16.pair_rows(turned, narrowing),
                None => bf16.pair_columns(&self.stored, narrowing),
            }
        }
    }

    /// From the side of its rows to that of its columns if it `widens`, or else back.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        widens: bool,
        (from, to): (&Matrix, &mut Matrix),
        pairs: &mut Matrix,
        ahead: &[u8],
    ) {
        if let Some((bf16, directions)) = &self.paired {
            bf16.pair_columns(from, pairs);
            let weights = &directions[usize::from(!widens)];
            return if widens || self.turned.is_some() {
                bf16.expand(simd, pairs, weights, to)
            } else {
                bf16.contract(simd, pairs, weights, to)
            };
        }
        match if widens { Some(&self.stored) } else { self.turned.as_ref() } {
            Some(weights) => kernels::expand(simd, from, weights, to),
            None => kernels::contract(simd, from, &self.stored, to, ahead),
        }
    }
}
