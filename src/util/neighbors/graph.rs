//! The graph of nearest neighbours, and its shortest paths.

use super::{Index, Neighbor};
use crate::kernels::{Line, Matrix, vectors, vectors_mut};
use crate::util::workers::Progress;
use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use pulp::Simd;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Paths are found from this many sources at once, one in each lane.
pub const SOURCES: usize = 80;
/// The most bridges from one part of a graph to the parts before it.
const MAX_BRIDGES: usize = 32;
/// Bridging searches each pair of parts.
const MAX_PARTS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Edge {
    pub ends: [u32; 2],
    pub length: f32,
}

/// Undirected.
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

    /// `neighbors` has `count` for each node in turn.
    pub fn of_neighbors(neighbors: &[Neighbor], count: usize) -> Self {
        let edge = |(at, it): (usize, &Neighbor)| Edge {
            ends: [(at / count) as u32, it.point],
            length: it.square.sqrt(),
        };
        Self::new(neighbors.len() / count, neighbors.iter().enumerate().map(edge))
    }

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

    pub fn size(&self) -> usize {
        self.links.len()
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        let all = (0..).zip(&self.links).flat_map(|(node, links)| {
            links.iter().map(move |&(other, length)| Edge { ends: [node, other], length })
        });
        all.filter(|edge| edge.ends[0] < edge.ends[1])
    }

    /// The nodes of each connected part.
    pub fn parts(&self) -> Vec<Vec<u32>> {
        let mut seen = vec![false; self.links.len()];
        let part = |node| Some(self.outward(node, &mut seen)).filter(|part| !part.is_empty());
        (0..self.links.len() as u32).filter_map(part).collect()
    }

    /// Joins each two parts by their closest points. Gives the number of parts that there were.
    pub fn bridge(&mut self, points: &Matrix, progress: &Progress) -> Result<usize> {
        let parts = self.parts();
        ensure!(
            parts.len() <= MAX_PARTS,
            "the neighbour graph has {} parts, and at most {MAX_PARTS} are bridged; raise model.neighbors, or leave out repeated rows",
            parts.len()
        );
        let indices: Vec<_> =
            parts[..parts.len() - 1].iter().map(|part| Index::new(points.select(part))).collect();
        for (at, part) in parts.iter().enumerate().skip(1) {
            let (own, mut bridges) = (points.select(part), Vec::new());
            for (earlier, index) in parts[..at].iter().zip(&indices) {
                let nearest = index.nearest(Some(&own), 1, progress)?.into_iter().zip(part);
                let closest = nearest.min_by(|a, b| a.0.square.total_cmp(&b.0.square));
                bridges.extend(closest.map(|(it, &node)| Edge {
                    ends: [node, earlier[it.point as usize]],
                    length: it.square.sqrt(),
                }));
            }
            bridges.sort_by(|a, b| a.length.total_cmp(&b.length));
            bridges.into_iter().take(MAX_BRIDGES).for_each(|edge| self.add(edge));
        }
        Ok(parts.len())
    }

    /// The nodes not yet `seen` that `start` reaches, nearest first (Dijkstra).
    fn outward(&self, start: u32, seen: &mut [bool]) -> Vec<u32> {
        // The bits of distances are in their order, since none is negative.
        let (mut order, mut frontier) = (Vec::new(), BinaryHeap::from([Reverse((0_u32, start))]));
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
        let mut order = self.outward(sources[0], &mut vec![false; table.rows()]);
        while crate::kernels::arch().dispatch(Sweep {
            graph: self,
            order: &order,
            table: &mut table,
            stale: &mut stale,
        }) {
            order.reverse();
        }
        table
    }
}

/// Gives whether any distance fell.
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
        const LINES: usize = SOURCES * size_of::<f32>() / size_of::<Line>();
        let (lines, mut fell) = (self.table.padded(0).len(), false);
        for node in self.order.iter().map(|&node| node as usize) {
            if !std::mem::take(&mut self.stale[node]) {
                continue;
            }
            let mut buffer = [Line::zeroed(); LINES];
            let best = &mut buffer[..lines];
            best.copy_from_slice(self.table.padded(node));
            for &(other, length) in &self.graph.links[node] {
                for (best, &theirs) in vectors_mut::<S>(best)
                    .iter_mut()
                    .zip(vectors::<S>(self.table.padded(other as usize)))
                {
                    *best = simd.min_f32s(*best, simd.add_f32s(theirs, simd.splat_f32s(length)));
                }
            }
            if bytemuck::cast_slice::<_, u8>(best)
                != bytemuck::cast_slice::<_, u8>(self.table.padded(node))
            {
                self.table.padded_mut(node).copy_from_slice(best);
                self.graph.links[node]
                    .iter()
                    .for_each(|&(other, _)| self.stale[other as usize] = true);
                fell = true;
            }
        }
        fell
    }
}
