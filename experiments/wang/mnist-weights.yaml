# Figures 13 and 15 to 17: weight images, and maps beside PCA's.
data: {train: mnist, test: "mnist:test"}
base: network.yaml
cases:
  autoencoder: {train.epochs: 20}
  pca: {method: pca}
grid:
  model.dim: [2, 3, 10, 300]
