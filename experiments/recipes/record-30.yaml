# The least error that we have found for images at 30 codes. docs/records.md has the figures.
base: convolutional
data:
  validation: 0.02
model:
  dim: 30
  channels: [16, 32, 64]
  hidden: [256, 256]
  init: pytorch
objective:
  shift: 0.3
train:
  optimizer: muon
  precision: auto
  lr: 0.007
  weight_decay: 0.05
  batch_size: auto
  epochs: 24
verdict:
  holdout: 0
