//! The tensors of LLE and Isomap.

use super::StateDict;
use super::state::NamedTensor;
use crate::data::Schema;
use crate::kernels::Matrix;
use crate::methods::{Isomap, NeighborMap, Placement};
use crate::nn::{Buffer, Preprocess};
use crate::util::neighbors::{Edge, Graph, Index};
use anyhow::{Context, Result, ensure};
use ndarray::{Array1, Array2};

impl StateDict {
    /// The buffers of the preprocessing, the fitted rows after it, and what places a row among
    /// them.
    pub fn of_map(map: &NeighborMap) -> Self {
        let entry = |name: &str, shape: &[usize], values| NamedTensor {
            name: name.into(),
            shape: shape.to_vec(),
            values,
        };
        let matrix = |name, values: ndarray::ArrayView2<f32>| {
            entry(name, values.shape(), Buffer::F32(values.iter().copied().collect()))
        };
        let mut state = Self::of_buffers(&map.preprocess);
        state.0.push(matrix("points", map.index.points().view()));
        match &map.placement {
            Placement::Lle(codes) => state.0.push(matrix("codes", codes.view())),
            Placement::Isomap(Isomap { graph, landmarks, projection, offset, .. }) => {
                let edges: Vec<_> = graph.edges().collect();
                let ends = edges.iter().flat_map(|edge| edge.ends.map(i64::from)).collect();
                let lengths = edges.iter().map(|edge| edge.length).collect();
                let landmark_rows = landmarks.iter().copied().map(i64::from).collect();
                let projection_values = projection.iter().copied().collect();
                state.0.extend([
                    entry("edges", &[edges.len(), 2], Buffer::I64(ends)),
                    entry("lengths", &[edges.len()], Buffer::F32(lengths)),
                    entry("landmarks", &[landmarks.len()], Buffer::I64(landmark_rows)),
                    entry("projection", projection.shape(), Buffer::F64(projection_values)),
                    entry("offset", offset.shape(), Buffer::F64(offset.to_vec())),
                ]);
            }
        }
        state
    }

    /// The LLE or the Isomap that these tensors are the state of.
    pub fn into_map(
        mut self,
        schema: Schema,
        neighbors: usize,
        is_isomap: bool,
    ) -> Result<NeighborMap> {
        let preprocess =
            Preprocess::from_buffers(schema, |name| self.take(name).map(NamedTensor::widened))?;
        let is_finite = |entry: &NamedTensor| match &entry.values {
            Buffer::F32(values) => values.iter().all(|value| value.is_finite()),
            Buffer::F64(values) => values.iter().all(|value| value.is_finite()),
            Buffer::I64(_) => true,
        };
        ensure!(self.0.iter().all(is_finite), "it holds NaN or infinity");
        let mut take = |name: &str| self.take(name).with_context(|| format!("{name} is missing"));
        let points: Array2<f32> = take("points")?.into_array()?.into_dimensionality()?;
        let rows = points.nrows();
        let fits = points.ncols() == preprocess.schema.features() && (1..rows).contains(&neighbors);
        ensure!(fits, "the points do not fit the columns and the neighbours");
        let placement = if is_isomap {
            let [ends, lengths, landmarks, projection, offset] =
                ["edges", "lengths", "landmarks", "projection", "offset"]
                    .map(|name| take(name).map(NamedTensor::widened));
            let ends = ends?;
            let lengths = lengths?;
            let landmarks = landmarks?;
            let offset = Array1::from(offset?);
            let sound = ends.iter().chain(&landmarks).all(|row| (0.0..rows as f64).contains(row))
                && ends.len() == 2 * lengths.len()
                && lengths.iter().all(|length| (0.0..f64::INFINITY).contains(length));
            ensure!(
                sound && !landmarks.is_empty() && !offset.is_empty(),
                "the graph does not fit the points"
            );
            let edges = ends.chunks(2).zip(lengths).map(|(ends, length)| Edge {
                ends: [ends[0] as u32, ends[1] as u32],
                length: length as f32,
            });
            let projection = Array2::from_shape_vec((offset.len(), landmarks.len()), projection?)?;
            let graph = Graph::new(rows, edges);
            ensure!(graph.parts().len() == 1, "the graph is not connected");
            let landmarks = landmarks.into_iter().map(|row| row as u32).collect();
            Placement::Isomap(Isomap::new(graph, landmarks, projection, offset))
        } else {
            let codes: Array2<f32> = take("codes")?.into_array()?.into_dimensionality()?;
            ensure!(codes.nrows() == rows && !codes.is_empty(), "the codes do not fit the points");
            Placement::Lle(codes)
        };
        Ok(NeighborMap {
            preprocess,
            neighbors,
            index: Index::new(Matrix::from_view(points.view())),
            placement,
        })
    }
}
