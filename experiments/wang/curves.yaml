# Figures 3 to 12: five curves, each reduced to one code by five methods. experiments/applications/wang.py reads this.
# The paper gives no equations, so these are ours, for t from 0 to 1.
points: 100
curves:
  logarithmic: [0.1 + 4.9 * t, log(0.1 + 4.9 * t)]
  # Two turns: the first on a circle of radius 1, and the second of radius 1.2.
  concentric circles:
    - (1 + 0.2 * floor(1.999 * t)) * cos(12.44 * t)
    - (1 + 0.2 * floor(1.999 * t)) * sin(12.44 * t)
  circular helix: [cos(18.85 * t), sin(18.85 * t), 2 * t]
  conical helix: [t * cos(18.85 * t), t * sin(18.85 * t), t]
  planar helix: [t * cos(18.85 * t), t * sin(18.85 * t), 0 * t]
# Nor does it give LDA's labels. Ours are this many equal stretches of t.
classes: 4
# Each method is run with this many seeds, to see whether it is stable.
runs: 10
methods:
  PCA: {method: pca}
  LDA: {method: lda, model.shrinkage: 0}
  LLE: {method: lle, model.neighbors: 6}
  Isomap: {method: isomap, model.neighbors: 6}
  Autoencoder:
    model.code_activation: sigmoid
    train: {lr: 0.01, epochs: 3000}
