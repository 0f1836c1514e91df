# The protocol of Table 2 of Bourlard and Kabil (2022) on the spoken digits, which are not the paper's
# corpus: each frame's class is its recording's digit. ami.yaml is the same on AMI.
data: {train: fsdd, test: "fsdd:test"}
base: bourlard-2022-speech
cases:
  pca: {method: pca}
  pytorch-linear: {model.code_activation: linear}
  pca-start-sigmoid: {model.init: pca-unscaled}
  pytorch-sigmoid:
  no-reduction: {reduce: false}
seeds: [0, 1, 2]
probe: {hidden: [1200], epochs: 50, lr: 0.01, standardize: true}
