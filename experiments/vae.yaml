# A 784-400-40 VAE on MNIST, with the pixels drawn anew as 0 or 1 at every step.
base: variational
data: {validation: 10000}
model: {dim: 40, hidden: [400], activation: relu}
objective: {binarize: true}
train: {epochs: 60, batch_size: 100}
verdict: {holdout: 0}
likelihood: {rows: 10000, samples: 200}
