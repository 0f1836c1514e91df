# What bf16 costs in error. A processor without its instructions rounds the same operands.
data: {train: mnist, test: "mnist:test"}
base: deep
cases:
  512-256-50, f32: {model.dim: 50}
  512-256-50, bf16: {model.dim: 50, train.precision: bf16}
  1000-500-250-30, f32: {model: {dim: 30, hidden: [1000, 500, 250], init: pytorch}}
  1000-500-250-30, bf16: {model: {dim: 30, hidden: [1000, 500, 250], init: pytorch}, train.precision: bf16}
seeds: [0, 1, 2]
