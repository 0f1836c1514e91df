# The network of Wang, Yao and Zhao (2016): one sigmoid hidden layer. The paper states neither the
# output's activation nor the optimiser. A sigmoid output suits pixels, and Adam needs no tuning.
model: {code_activation: sigmoid, output: sigmoid}
train: {lr: 0.003, batch_size: 100, epochs: 5}
report: false
