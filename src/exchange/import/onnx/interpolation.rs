//! Recognises the linear upsampling of a signal, which PyTorch's newer exporter writes as
//! `left + (right - left) * share`, for two gathers of the signal.

use super::tensor::Tensor;
use super::trace::{Entry, Trace};
use super::view::View;
use anyhow::Result;
use serde_json::json;

/// The upsampled signal. `None` if the places and the shares are not those of `nn.Upsample`.
pub fn upsampled(
    left: &View,
    right: &View,
    shares: &Tensor,
    trace: &mut Trace,
) -> Result<Option<View>> {
    let (View::Picked(lefts), View::Picked(rights)) = (left, right) else { return Ok(None) };
    let Some(source) = left.source() else { return Ok(None) };
    let (&[channels, old], &[batch, found, new]) = (trace.shape(source), left.shape()) else {
        return Ok(None);
    };
    let has_shapes = (batch, found) == (trace.batch, channels)
        && rights.shape == lefts.shape
        && shares.shape.len() <= 3
        && shares.shape.last() == Some(&new)
        && shares.values.len() == new;
    if !has_shapes {
        return Ok(None);
    }
    let origin = View::of(source, trace).addresses(trace)?.values[0];
    let last = (old - 1) as f64;
    let fits = |&align_corners: &bool| {
        (0..lefts.values.len()).all(|index| {
            let place = (index % new) as f64;
            let wanted = match align_corners {
                true => place * last / (new - 1).max(1) as f64,
                false => ((place + 0.5) * old as f64 / new as f64 - 0.5).clamp(0.0, last),
            };
            let from = lefts.values[index] - origin - (index / new * old) as f64;
            let gap = rights.values[index] - lefts.values[index];
            let share = shares.values[index % new];
            (0.0..=1.0).contains(&gap)
                && (0.0..=1.0).contains(&share)
                && (0.0..=last - gap).contains(&from)
                && (from + gap * share - wanted).abs() <= 1e-6 * old as f64
        })
    };
    let Some(align_corners) = [false, true].into_iter().find(fits) else { return Ok(None) };
    let arguments = json!({"size": new, "mode": "linear", "align_corners": align_corners});
    Ok(Some(View::of(trace.layer(source, Entry::new("Upsample", arguments))?, trace)))
}
