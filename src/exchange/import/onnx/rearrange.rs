//! Finds the layers that pick and reorder a row's values as a table of their places says.
//!
//! Slices, gathers and transposes can say one thing in many ways. So they are all carried out on
//! the places of the values, and only their result is recognised.

use super::trace::{Entry, StepId, Trace};
use anyhow::{Context, Result, ensure};
use serde_json::json;

const UNKNOWN: &str = "its input is sliced, gathered or joined in a way that we have no layer for";

/// One axis of a walk through a row.
#[derive(Clone, Copy)]
struct Run {
    size: usize,
    stride: usize,
}

/// The step whose rows have `shape`, and hold the values at these `places` of the rows of `source`.
pub fn rearranged(
    trace: &mut Trace,
    source: StepId,
    places: &[usize],
    shape: &[usize],
) -> Result<StepId> {
    if let Some(entry) = circular_padding(trace.shape(source), places, shape)
        .or_else(|| nearest_upsampling(trace.shape(source), places, shape))
    {
        return trace.layer(source, entry);
    }
    let mut used = places.to_vec();
    used.sort_unstable();
    used.dedup();
    let picked = pick(trace, source, &used)?;
    // The layer that picks may give its values in another order than they had.
    let turn = if picked.1 { used.len() / 2 } else { 0 };
    let rank_of = |place: &usize| (used.partition_point(|it| it < place) + turn) % used.len();
    let ordered = reorder(trace, picked.0, &Vec::from_iter(places.iter().map(rank_of)))?;
    trace.reshape(ordered, shape)
}

/// The step that keeps only the `used` places, and whether it swaps their two halves.
fn pick(trace: &mut Trace, source: StepId, used: &[usize]) -> Result<(StepId, bool)> {
    let width = trace.width(source);
    if used.len() == width {
        return Ok((source, false));
    }
    let shape = trace.shape(source).to_vec();
    let is_at = |places: &mut dyn Iterator<Item = usize>| places.eq(used.iter().copied());
    if let [_, features] = shape[..] {
        if is_at(&mut (width - features..width)) {
            return Ok((trace.layer(source, Entry::plain("LastStep"))?, false));
        }
        if is_at(&mut (features / 2..features).chain(width - features..width - features / 2)) {
            return Ok((trace.layer(source, Entry::plain("FinalStates"))?, true));
        }
    }
    let (&first, &last) = used.first().zip(used.last()).context("its input is empty")?;
    let step = crop(trace, source, used, [first, last].map(|place| coordinates(place, &shape)))?;
    if last + 1 - first == used.len() {
        trace.spans.insert(step, (source, first..last + 1));
    }
    Ok((step, false))
}

fn coordinates(mut place: usize, shape: &[usize]) -> Vec<usize> {
    let mut all = vec![0; shape.len()];
    for (coordinate, size) in all.iter_mut().zip(shape).rev() {
        *coordinate = place % size;
        place /= size;
    }
    all
}

/// Cuts the box between two corners out, which must hold just the `used` places.
fn crop(
    trace: &mut Trace,
    source: StepId,
    used: &[usize],
    [low, high]: [Vec<usize>; 2],
) -> Result<StepId> {
    let mut shape = trace.shape(source).to_vec();
    let rank = shape.len();
    let sides = Vec::from_iter((0..rank).map(|axis| (high[axis] + 1).saturating_sub(low[axis])));
    let is_inside = |&place: &usize| {
        let at = coordinates(place, &shape);
        (0..rank).all(|axis| (low[axis]..=high[axis]).contains(&at[axis]))
    };
    ensure!(sides.iter().product::<usize>() == used.len() && used.iter().all(is_inside), UNKNOWN);
    let cuts = Vec::from_iter(
        (0..rank).map(|axis| [-(low[axis] as i64), (high[axis] + 1) as i64 - shape[axis] as i64]),
    );
    let mut step = source;
    // A padding reaches only the last two axes, so the others are brought there in turn.
    for axis in (0..rank.saturating_sub(2)).filter(|&axis| cuts[axis] != [0, 0]) {
        let around =
            [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()];
        step = trace.reshape(step, &around)?;
        step = trace.layer(
            step,
            Entry::new("ZeroPad2d", json!({"padding": ([[0, 0], cuts[axis]].concat())})),
        )?;
        shape[axis] = sides[axis];
    }
    let mut padding = Vec::from_iter(cuts.iter().rev().take(2).flatten().copied());
    if padding.iter().all(|&cut| cut == 0) {
        return Ok(step);
    }
    if padding.ends_with(&[0, 0]) {
        padding.truncate(2);
    }
    step = trace.reshape(step, &shape)?;
    trace.layer(
        step,
        Entry::new(format!("ZeroPad{}d", padding.len() / 2), json!({"padding": padding})),
    )
}

/// `places` has each value of `source` at least once.
fn reorder(trace: &mut Trace, source: StepId, places: &[usize]) -> Result<StepId> {
    let mut runs = runs_of(places).context(UNKNOWN)?;
    let mut step = source;
    let width = trace.width(source);
    let mut total = width;
    // An axis that stands still runs through copies of the whole row.
    for run in runs.iter_mut().rev().filter(|run| run.stride == 0) {
        run.stride = total;
        total *= run.size;
    }
    if total > width {
        step = trace.reshape(step, &[width])?;
        step = trace.layer(step, Entry::new("Repeat", json!({"steps": total / width})))?;
    }
    let mut stored = runs.clone();
    stored.sort_by_key(|run| std::cmp::Reverse(run.stride));
    let follow = |inner: usize, run: &Run| (run.stride == inner).then_some(inner * run.size);
    ensure!(stored.iter().rev().try_fold(1, follow) == Some(total), UNKNOWN);
    if runs.is_sorted_by(|a, b| a.stride > b.stride) {
        return Ok(step);
    }
    let axis_of = |run: &Run| 1 + stored.partition_point(|it| it.stride > run.stride);
    let dims = Vec::from_iter([0].into_iter().chain(runs.iter().map(axis_of)));
    step = trace.reshape(step, &Vec::from_iter(stored.iter().map(|run| run.size)))?;
    trace.layer(step, Entry::new("Permute", json!({"dims": dims})))
}

/// The nested loops that visit `places`, the outermost first.
fn runs_of(places: &[usize]) -> Option<Vec<Run>> {
    let mut runs = Vec::new();
    let mut starts = places.to_vec();
    while let [first, second, ..] = starts[..] {
        let stride = second.checked_sub(first)?;
        let follows = |run: &[usize], at: usize| run[at] == run[0] + at * stride;
        let size = (0..starts.len()).take_while(|&at| follows(&starts, at)).count();
        let is_regular = |run: &[usize]| run.len() == size && (0..size).all(|at| follows(run, at));
        if !starts.chunks(size).all(is_regular) {
            return None;
        }
        starts = starts.into_iter().step_by(size).collect();
        runs.insert(0, Run { size, stride });
    }
    (starts == [0]).then_some(runs)
}

/// Exporters write it as a gather, for signals and for factors that are not whole.
fn nearest_upsampling(old: &[usize], places: &[usize], new: &[usize]) -> Option<Entry> {
    let rank = old.len();
    let grows = new.len() == rank && new != old && new.iter().zip(old).all(|(new, old)| new >= old);
    if !matches!(rank, 2 | 3) || !grows || new[0] != old[0] {
        return None;
    }
    let is_nearest = |(index, &place): (usize, &usize)| {
        let at = coordinates(index, new);
        let nearest =
            |axis: usize| (at[axis] as f32 * (old[axis] as f32 / new[axis] as f32)) as usize;
        (0..rank).fold(0, |outer, axis| outer * old[axis] + nearest(axis)) == place
    };
    let entry = Entry::new("Upsample", json!({"size": new[1..]}));
    places.iter().enumerate().all(is_nearest).then_some(entry)
}

/// Exporters write it as slices that are joined to the whole.
fn circular_padding(old: &[usize], places: &[usize], new: &[usize]) -> Option<Entry> {
    let rank = old.len();
    if !matches!(rank, 2 | 3) || new.len() != rank || new[0] != old[0] || new == old {
        return None;
    }
    let start = coordinates(*places.first()?, old);
    let mut padding = Vec::new();
    for axis in (1..rank).rev() {
        let before = (old[axis] - start[axis]) % old[axis];
        let after = new[axis].checked_sub(old[axis] + before)?;
        // Whole copies are a repetition.
        (after < old[axis] || new[axis] == 1).then(|| padding.extend([before, after]))?;
    }
    let is_wrapped = |(index, &place): (usize, &usize)| {
        let at = coordinates(index, new);
        (0..rank).fold(0, |outer, axis| outer * old[axis] + (at[axis] + start[axis]) % old[axis])
            == place
    };
    let entry = Entry::new(format!("CircularPad{}d", rank - 1), json!({"padding": padding}));
    (start[0] == 0 && places.iter().enumerate().all(is_wrapped)).then_some(entry)
}
