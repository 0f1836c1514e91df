# Figure 19.
data: {train: mnist, test: "mnist:test"}
base: classified.yaml
grid:
  model.dim: [5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
