# The default. Each `auto` is chosen from the data, and PCA is kept when the network is no better.
data:
  scale: auto
  validation: auto
  group: auto
  ordered: auto
  na: auto
  wild: true
model:
  hidden: auto
  activation: silu
  output: auto
  init: auto
  shrinkage: auto
objective:
  shift: auto
train:
  optimizer: adamw
  lr: auto
  weight_decay: 0.01
  schedule: linear
  warmup: 0.05
  batch_size: auto
  steps: auto
verdict:
  holdout: auto
  folds: auto
  fallback: true
  refit: auto
