# Figure 20. The paper states no test split: ours is the last two of each person's ten faces.
data: {train: "olivetti:train", test: "olivetti:test", resize: [28, 28]}
base: classified.yaml
train: {epochs: 500, batch_size: 40, lr: 0.001}
probe: {epochs: 200, batch_size: 40}
grid:
  model.dim: [1, 2, 5, 10, 15, 20, 30, 40, 60, 80, 100]
seeds: [0, 1, 2, 3, 4]
