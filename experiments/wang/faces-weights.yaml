# Figure 14.
data: {train: olivetti, resize: [28, 28]}
base: network.yaml
# Without decay, the weights keep much of the noise that they start with.
train: {epochs: 500, batch_size: 40, lr: 0.001, weight_decay: 0.01}
grid:
  model.dim: [10, 40, 300]
