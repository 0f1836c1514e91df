//! Activations and other functions without weights, as ONNX nodes.

use super::builder::GraphBuilder;
use crate::nn::{Activation, Function};

impl GraphBuilder<'_> {
    pub fn activation(&mut self, function: Activation) {
        let input = self.latest.clone();
        match function {
            Activation::Linear => {}
            Activation::Sinusoid => self.apply("Sin", &[], &[]),
            Activation::Quadratic => self.apply("Mul", &[&input], &[]),
            Activation::Sigmoid => self.apply("Sigmoid", &[], &[]),
            Activation::Tanh => self.apply("Tanh", &[], &[]),
            Activation::Relu => self.apply("Relu", &[], &[]),
            Activation::LeakyRelu => self.apply("LeakyRelu", &[], &[]),
            Activation::Elu => self.apply("Elu", &[], &[]),
            Activation::Silu => {
                self.apply("Sigmoid", &[], &[]);
                self.apply("Mul", &[&input], &[]);
            }
            Activation::Gelu => {
                // This opset has no Gelu, which is `x (1 + erf(x / √2)) / 2`.
                self.with_scalar("Mul", std::f32::consts::FRAC_1_SQRT_2);
                self.apply("Erf", &[], &[]);
                self.with_scalar("Add", 1.0);
                self.apply("Mul", &[&input], &[]);
                self.with_scalar("Mul", 0.5);
            }
        }
    }

    pub fn function(&mut self, function: Function) {
        let input = self.latest.clone();
        match function {
            Function::LeakyRelu { negative_slope } => self.with_alpha("LeakyRelu", negative_slope),
            Function::Elu { alpha } => self.with_alpha("Elu", alpha),
            Function::Celu { alpha } => self.with_alpha("Celu", alpha),
            Function::Hardsigmoid => self.with_alpha("HardSigmoid", 1.0 / 6.0),
            Function::Selu => self.apply("Selu", &[], &[]),
            Function::Softsign => self.apply("Softsign", &[], &[]),
            Function::Hardswish => self.apply("HardSwish", &[], &[]),
            Function::Softmax { axis } => self.apply("Softmax", &[], &[("axis", axis as i64 + 1)]),
            Function::GeluTanh => {
                // That is `x σ(2 √(2/π) (x + 0.044715 x³))`, since `1 + tanh z = 2 σ(2z)`.
                self.apply("Mul", &[&input], &[]);
                self.with_scalar("Mul", 0.044715);
                self.with_scalar("Add", 1.0);
                self.apply("Mul", &[&input], &[]);
                self.with_scalar("Mul", (8.0 / std::f32::consts::PI).sqrt());
                self.apply("Sigmoid", &[], &[]);
                self.apply("Mul", &[&input], &[]);
            }
            Function::Mish => {
                self.apply("Softplus", &[], &[]);
                self.apply("Tanh", &[], &[]);
                self.apply("Mul", &[&input], &[]);
            }
            Function::Softplus { beta: 1.0, threshold: 20.0.. } => self.apply("Softplus", &[], &[]),
            Function::Softplus { beta, threshold } => {
                self.with_scalar("Mul", beta as f32);
                self.apply("Softplus", &[], &[]);
                self.with_scalar("Div", beta as f32);
                let curved = std::mem::replace(&mut self.latest, input.clone());
                self.with_scalar("Greater", (threshold / beta) as f32);
                self.apply("Where", &[&input, &curved], &[]);
            }
            Function::LogSigmoid => {
                for operator in ["Neg", "Softplus", "Neg"] {
                    self.apply(operator, &[], &[]);
                }
            }
            Function::Hardtanh { min, max } => {
                self.with_scalar("Max", min as f32);
                self.with_scalar("Min", max as f32);
            }
            Function::Affine { scale, shift } => {
                self.with_scalar("Mul", scale as f32);
                self.with_scalar("Add", shift as f32);
            }
            Function::Normalize { axis, eps } => {
                self.apply("ReduceL2", &[], &[]);
                self.set_list("axes", &[axis + 1]);
                self.with_scalar("Max", eps as f32);
                self.latest = self.node("Div", &[&input, &self.latest.clone()], &[]);
            }
        }
    }

    fn with_alpha(&mut self, operator: &str, alpha: f64) {
        self.apply(operator, &[], &[]);
        self.set_float("alpha", alpha);
    }
}
