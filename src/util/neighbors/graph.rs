//! The graph of nearest neighbours, and its shortest paths.

use super::{Index, Neighbor};
use crate::kernels::{CacheLine, Matrix, vectors, vectors_mut};
use crate::util::workers::Progress;
use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use pulp::Simd;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Paths are found from this many sources at once, one in each lane.
pub const SOURCES: usize = 80;
/// The most bridges from one connected component to those before it.
const MAX_BRIDGES: usize = 32;
/// Bridging searches each pair of components, so their number is limited.
const MAX_PARTS: usize = 1000;

/// Two points that are neighbours, and their distance.
#[derive(Clone, Copy)]
pub struct Edge {
    pub ends: [u32; 2],
    pub length: f32,
}

/// An undirected graph whose edges have lengths.
pub struct Graph {
    /// Each node's neighbours, with their distances.
    links: Vec<Vec<(u32, f32)>>,
}

impl Graph {
    pub fn new(nodes: usize, edges: impl IntoIterator<Item = Edge>) -> Self {
        let mut graph = Self { links: vec![Vec::new(); nodes] };
        edges.into_iter().for_each(|edge| graph.add(edge));
        graph
    }

    /// The k-nearest-neighbour graph. `neighbors` is `[nodes, count]`.
    pub fn of_neighbors(neighbors: &[Neighbor], count: usize) -> Self {
        let edge = |(index, neighbor): (usize, &Neighbor)| Edge {
            ends: [(index / count) as u32, neighbor.point],
            length: neighbor.squared_distance.sqrt(),
        };
        Self::new(neighbors.len() / count, neighbors.iter().enumerate().map(edge))
    }

    /// Adds the edge unless it is there. The node with fewer links is the quicker one to search.
    fn add(&mut self, Edge { ends: [a, b], length }: Edge) {
        let (few, many) = if self.links[a as usize].len() <= self.links[b as usize].len() {
            (a, b)
        } else {
            (b, a)
        };
        if self.links[few as usize].iter().all(|&(other, _)| other != many) {
            self.links[a as usize].push((b, length));
            self.links[b as usize].push((a, length));
        }
    }

    /// The number of nodes.
    pub fn size(&self) -> usize {
        self.links.len()
    }

    /// Each edge once.
    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        let all = (0..).zip(&self.links).flat_map(|(node, links)| {
            links.iter().map(move |&(other, length)| Edge { ends: [node, other], length })
        });
        all.filter(|edge| edge.ends[0] < edge.ends[1])
    }

    /// The nodes of each connected component.
    pub fn parts(&self) -> Vec<Vec<u32>> {
        let mut seen = vec![false; self.links.len()];
        let part = |node| Some(self.nearest_first(node, &mut seen)).filter(|part| !part.is_empty());
        (0..self.links.len() as u32).filter_map(part).collect()
    }

    /// Connects the graph, by an edge between the closest points of each two components. Gives the
    /// number of components that there were.
    pub fn bridge(&mut self, points: &Matrix, progress: &Progress) -> Result<usize> {
        let parts = self.parts();
        ensure!(
            parts.len() <= MAX_PARTS,
            "the neighbour graph has {} parts, and at most {MAX_PARTS} are bridged; raise model.neighbors, or leave out repeated rows",
            parts.len()
        );
        let indices: Vec<_> =
            parts[..parts.len() - 1].iter().map(|part| Index::new(points.select(part))).collect();
        for (position, part) in parts.iter().enumerate().skip(1) {
            let members = points.select(part);
            let mut bridges = Vec::new();
            for (earlier, index) in parts[..position].iter().zip(&indices) {
                let nearest = index.nearest(Some(&members), 1, progress)?.into_iter().zip(part);
                let closest =
                    nearest.min_by(|a, b| a.0.squared_distance.total_cmp(&b.0.squared_distance));
                bridges.extend(closest.map(|(neighbor, &node)| Edge {
                    ends: [node, earlier[neighbor.point as usize]],
                    length: neighbor.squared_distance.sqrt(),
                }));
            }
            bridges.sort_by(|a, b| a.length.total_cmp(&b.length));
            bridges.into_iter().take(MAX_BRIDGES).for_each(|edge| self.add(edge));
        }
        Ok(parts.len())
    }

    /// The nodes not yet `seen` that `start` reaches, nearest first (Dijkstra).
    fn nearest_first(&self, start: u32, seen: &mut [bool]) -> Vec<u32> {
        // No distance is negative, so their bits sort as they do, and unlike floats they are `Ord`.
        let mut order = Vec::new();
        let mut frontier = BinaryHeap::from([Reverse((0_u32, start))]);
        while let Some(Reverse((bits, node))) = frontier.pop() {
            if !std::mem::replace(&mut seen[node as usize], true) {
                order.push(node);
                let onward =
                    self.links[node as usize].iter().filter(|(other, _)| !seen[*other as usize]);
                frontier.extend(onward.map(|&(other, length)| {
                    Reverse(((f32::from_bits(bits) + length).to_bits(), other))
                }));
            }
        }
        order
    }

    /// `[nodes, sources]`: the lengths of the shortest paths from up to [`SOURCES`] nodes.
    ///
    /// All sources are relaxed at once (Bellman and Ford). The sweeps go out from the first source
    /// and back, so that a few of them suffice.
    pub fn distances(&self, sources: &[u32]) -> Matrix {
        let mut table = Matrix::zeros(self.links.len(), sources.len());
        (0..table.rows()).for_each(|node| table.row_mut(node).fill(f32::INFINITY));
        let mut stale = vec![false; table.rows()];
        for (lane, &source) in sources.iter().enumerate() {
            table.row_mut(source as usize)[lane] = 0.0;
            self.links[source as usize].iter().for_each(|&(other, _)| stale[other as usize] = true);
        }
        let mut order = self.nearest_first(sources[0], &mut vec![false; table.rows()]);
        loop {
            let sweep = Sweep { graph: self, order: &order, table: &mut table, stale: &mut stale };
            if !crate::kernels::arch().dispatch(sweep) {
                return table;
            }
            order.reverse();
        }
    }
}

/// Relaxes the edges of each stale node, in `order`. Gives whether any distance fell.
struct Sweep<'a> {
    graph: &'a Graph,
    order: &'a [u32],
    table: &'a mut Matrix,
    /// Whether a neighbour's distances have fallen since the node's last turn.
    stale: &'a mut [bool],
}

impl pulp::WithSimd for Sweep<'_> {
    type Output = bool;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> bool {
        const LINES: usize = SOURCES * size_of::<f32>() / size_of::<CacheLine>();
        let lines = self.table.padded(0).len();
        let mut fell = false;
        for node in self.order.iter().map(|&node| node as usize) {
            if !std::mem::take(&mut self.stale[node]) {
                continue;
            }
            let mut buffer = [CacheLine::zeroed(); LINES];
            let best = &mut buffer[..lines];
            best.copy_from_slice(self.table.padded(node));
            for &(other, length) in &self.graph.links[node] {
                let via_other = vectors::<S>(self.table.padded(other as usize));
                for (best, &theirs) in vectors_mut::<S>(best).iter_mut().zip(via_other) {
                    *best = simd.min_f32s(*best, simd.add_f32s(theirs, simd.splat_f32s(length)));
                }
            }
            if bytemuck::cast_slice::<_, u8>(best)
                != bytemuck::cast_slice::<_, u8>(self.table.padded(node))
            {
                self.table.padded_mut(node).copy_from_slice(best);
                for &(other, _) in &self.graph.links[node] {
                    self.stale[other as usize] = true;
                }
                fell = true;
            }
        }
        fell
    }
}
