# The shallow autoencoder of Bourlard and Kabil (2022), section 4.2.1, for MNIST.
data:
  scale: none
  validation: 10000
model:
  dim: 50
  hidden: []
  activation: sigmoid
  code_activation: sigmoid
  output: linear
  init: pytorch
train:
  optimizer: adam
  lr: 1.0e-4
  weight_decay: 1.0e-4
  schedule: constant
  batch_size: 100
  epochs: 500
  patience: 10
  engine: auto
