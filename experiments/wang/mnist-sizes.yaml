# Figure 18. The paper goes from 1 to 775 in small steps; list more sizes here for that.
data: {train: mnist, test: "mnist:test"}
base: classified.yaml
grid:
  model.dim: [1, 2, 5, 10, 15, 25, 50, 100, 300, 775]
seeds: [0, 1, 2, 3, 4]
