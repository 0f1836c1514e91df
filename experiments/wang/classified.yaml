# Its classifier is softmax regression. "Fine-tuning" trains the encoder together with that.
base: network.yaml
probe: {hidden: [], epochs: 3, standardize: false, fine_tune: true}
