# Figure 14.
data: {train: olivetti, resize: [28, 28]}
base: network.yaml
train: {epochs: 1000, batch_size: 40, lr: 0.001}
grid:
  model.dim: [10, 40, 300]
