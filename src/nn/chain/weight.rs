//! A weight matrix, with the transposed and bf16 copies of it that some products take.

use crate::kernels::{self, Bf16, Matrix};
use pulp::Simd;

/// One stage's working memory, which grows as it is used.
#[derive(Default)]
pub struct StageScratch {
    /// Operands in bf16, whose values lie in pairs. After a backward pass they are the stage's
    /// input and the gradient at its output.
    pub pairs: [Matrix; 2],
    /// Only a convolution has these.
    pub gradients: FilterGradients,
}

/// The gradients of a convolution's parameters, summed over the rows of the last backward pass.
#[derive(Default)]
pub struct FilterGradients {
    /// In the layout of [`WeightMatrix::stored`].
    pub filters: Matrix,
    /// `[1, channels]`.
    pub bias: Matrix,
}

/// One layer's weights, with the copies of them that some products take.
pub struct WeightMatrix {
    /// `[narrow, wide]`, in f32. This is what the optimiser updates.
    pub stored: Matrix,
    /// Kept for a convolution's filters. They are small and are used at many places, so it pays to
    /// avoid [`kernels::contract`], which ends each short sum by adding up a vector's lanes.
    transposed: Option<Matrix>,
    /// The copies in bf16: for the product that widens, and for the one that narrows.
    bf16_copies: Option<(Bf16, [Matrix; 2])>,
}

impl WeightMatrix {
    pub fn new(stored: Matrix, is_filter: bool) -> Self {
        let mut weight =
            Self { stored, transposed: is_filter.then(Matrix::default), bf16_copies: None };
        weight.refresh();
        weight
    }

    /// Makes its products round their operands to bf16. They still sum in f32.
    pub fn round(&mut self, bf16: Bf16) {
        self.bf16_copies = Some((bf16, Default::default()));
        self.refresh();
    }

    pub fn bf16(&self) -> Option<Bf16> {
        self.bf16_copies.as_ref().map(|(bf16, _)| *bf16)
    }

    /// Whether [`Self::refresh`] has anything to do.
    pub fn has_copies(&self) -> bool {
        self.transposed.is_some() || self.bf16_copies.is_some()
    }

    /// Brings the copies up to date after `stored` has changed.
    pub fn refresh(&mut self) {
        self.transposed.iter_mut().for_each(|transposed| self.stored.transpose_into(transposed));
        if let Some((bf16, [widening, narrowing])) = &mut self.bf16_copies {
            bf16.pair_rows(&self.stored, widening);
            match &self.transposed {
                Some(transposed) => bf16.pair_rows(transposed, narrowing),
                None => bf16.pair_columns(&self.stored, narrowing),
            }
        }
    }

    /// Sets `to` to `from · stored` if it `widens`, and otherwise to `from · storedᵀ`. `pairs` is
    /// working memory for bf16. `ahead` is memory to prefetch meanwhile.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        widens: bool,
        from: &Matrix,
        to: &mut Matrix,
        pairs: &mut Matrix,
        ahead: &[u8],
    ) {
        if let Some((bf16, directions)) = &self.bf16_copies {
            bf16.pair_columns(from, pairs);
            let weights = &directions[usize::from(!widens)];
            return if widens || self.transposed.is_some() {
                bf16.expand(simd, pairs, weights, to)
            } else {
                bf16.contract(simd, pairs, weights, to)
            };
        }
        let expanding_weights = if widens { Some(&self.stored) } else { self.transposed.as_ref() };
        match expanding_weights {
            Some(weights) => kernels::expand(simd, from, weights, to),
            None => kernels::contract(simd, from, &self.stored, to, ahead),
        }
    }
}
