# The network of Wang, Yao and Zhao (2016): one sigmoid hidden layer. The paper states neither the
# output's activation nor the optimiser. We chose centred data, a linear output and Adam on a tenth
# of MNIST's training rows: at 10 codes they gave an error of 27.4, and no sigmoid output got below 35.
data: {scale: center}
model: {code_activation: sigmoid}
train: {lr: 0.003, batch_size: 100, epochs: 5}
report: false
