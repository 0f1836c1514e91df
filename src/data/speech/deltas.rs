//! The first and second differences of speech features.

use ndarray::{Array2, ArrayView2, Axis, concatenate};

/// Appends Δ and ΔΔ as Kaldi's `add-deltas` does: a regression over ±2 frames, and that filter
/// applied twice. The first and last frames repeat beyond the ends.
pub fn with_deltas(frames: ArrayView2<f32>) -> Array2<f32> {
    const FIRST: [f32; 5] = [-0.2, -0.1, 0.0, 0.1, 0.2];
    const SECOND: [f32; 9] = [0.04, 0.04, 0.01, -0.04, -0.1, -0.04, 0.01, 0.04, 0.04];
    let filtered = |taps: &[f32]| {
        let mut sums = Array2::zeros(frames.dim());
        for (frame, mut sum) in sums.rows_mut().into_iter().enumerate() {
            for (offset, &tap) in taps.iter().enumerate() {
                let source =
                    (frame + offset).saturating_sub(taps.len() / 2).min(frames.nrows() - 1);
                sum.scaled_add(tap, &frames.row(source));
            }
        }
        sums
    };
    concatenate![Axis(1), frames, filtered(&FIRST), filtered(&SECOND)]
}
