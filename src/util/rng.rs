//! PyTorch's CPU generator, owned by the run instead of the process.

use rand_mt::Mt;

/// Draws the same numbers as `torch.manual_seed(seed)`.
#[derive(Clone)]
pub struct Rng(Mt);

impl Rng {
    /// PyTorch keeps only the seed's low 32 bits.
    pub fn new(seed: u64) -> Self {
        Self(Mt::new(seed as u32))
    }

    /// The stream that splits rows, which leaves the weights' and batches' stream untouched.
    pub fn for_splits(seed: u64) -> Self {
        Self::new(seed ^ 0x9E37_79B9)
    }

    /// The stream that orders the batches of greedy pretraining.
    pub fn for_pretraining(seed: u64) -> Self {
        Self::new(seed ^ 0x7F4A_7C15)
    }

    /// One value of `uniform_(-bound, bound)`. Only a fused multiply-add gives PyTorch's bits.
    pub fn symmetric(&mut self, bound: f32) -> f32 {
        let unit = (self.0.next_u32() & 0xFF_FFFF) as f32 / (1 << 24) as f32;
        unit.mul_add(2.0 * bound, -bound)
    }

    /// Orders `items` as `torch.randperm` would.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        let count = items.len();
        for first in 0..count.saturating_sub(1) {
            items.swap(first, first + self.0.next_u32() as usize % (count - first));
        }
    }

    /// The next epoch's order under `DataLoader(shuffle=True)`, which draws a seed for its workers
    /// and then one for its sampler.
    pub fn epoch_order(&mut self, rows: &[usize]) -> Vec<usize> {
        let [_, _, _, sampler_seed] = std::array::from_fn(|_| self.0.next_u32());
        let mut order = rows.to_vec();
        Self::new(sampler_seed.into()).shuffle(&mut order);
        order
    }
}
