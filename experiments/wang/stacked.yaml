# The paper's opening question: does a stack of autoencoders gain from what a single one does?
data: {train: mnist, test: "mnist:test"}
base: classified.yaml
model: {activation: sigmoid}
cases:
  single:
  stacked, random start: {model.hidden: [256, 64]}
  stacked, greedy start: {model.hidden: [256, 64], model.init: greedy}
grid:
  model.dim: [2, 10, 30]
seeds: [0, 1, 2]
