# Figures 13 and 15 to 17: weight images, and maps beside PCA's.
data: {train: mnist, test: "mnist:test"}
base: network.yaml
cases:
  # Without decay, the weights of pixels that hardly vary stay as noise, and hide the rest.
  autoencoder: {train: {epochs: 10, weight_decay: 0.01}}
  pca: {method: pca}
grid:
  model.dim: [2, 3, 10, 300]
