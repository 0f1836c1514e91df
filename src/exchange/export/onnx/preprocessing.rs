//! The steps before the encoder and after the decoder, as ONNX nodes.

use super::builder::GraphBuilder;
use crate::exchange::export::method_bodies;
use crate::exchange::onnx_proto::FLOAT32;
use crate::nn::{Buffer, Fill, Layout, Operation};

impl GraphBuilder<'_> {
    pub fn operation(&mut self, operation: Operation) {
        let input = self.latest.clone();
        let to_data_dtype = [("to", self.data_dtype.into())];
        match operation {
            // A graph's input has one rank, so it is declared flat.
            Operation::Flatten | Operation::Arrange(Layout::Symbol) => {}
            Operation::Arrange(Layout::Image {
                shape: [channels, height, width],
                channels_last: true,
            }) => {
                self.reshape(&[height, width, channels]);
                self.transpose(&[0, 3, 1, 2]);
            }
            Operation::Arrange(layout) => self.reshape(&layout.shape(self.schema.features())),
            Operation::Unravel(layout) => {
                if let Layout::Image { channels_last: true, .. } = layout {
                    self.transpose(&[0, 2, 3, 1]);
                }
                self.reshape(&[self.schema.features()]);
            }
            Operation::Blank => {
                let to_float32 = [("to", FLOAT32.into())];
                let last_axis = self.integers(&[2]);
                let sentinels = self.node("Cast", &["na"], &to_float32);
                self.apply("Cast", &[], &to_float32);
                self.apply("Unsqueeze", &[&last_axis], &[]);
                self.apply("Equal", &[&sentinels], &[]);
                self.apply("Cast", &[], &to_float32);
                self.apply("ReduceSum", &[&last_axis], &[("keepdims", 0)]);
                self.with_scalar("Greater", 0.0);
                let nan = self.constant(1, Buffer::F32(vec![f32::NAN]));
                let nan = self.node("Cast", &[&nan], &to_data_dtype);
                self.apply("Where", &[&nan, &input], &[]);
            }
            Operation::OneHot => {
                let x = self.node("Gather", &[&input, "source"], &[("axis", 1)]);
                let level = self.node("Cast", &["level"], &to_data_dtype);
                let zero = self.integers(&[0]);
                let matches = self.node("Equal", &[&x, &level], &[]);
                let hot = self.node("Cast", &[&matches], &to_data_dtype);
                let numeric = self.node("Less", &["level", &zero], &[]);
                let missing = self.node("IsNaN", &[&x], &[]);
                self.latest = self.node("Or", &[&numeric, &missing], &[]);
                self.apply("Where", &[&x, &hot], &[]);
            }
            Operation::Scale => {
                self.apply("Sub", &["shift"], &[]);
                self.apply("Div", &["scale"], &[]);
            }
            Operation::Narrow => self.apply("Cast", &[], &[("to", FLOAT32.into())]),
            Operation::Impute => {
                let gaps = self.node("IsNaN", &[&input], &[]);
                let known = self.node("Sub", &[&input, "fill"], &[]);
                let mut guess = self.constant(1, Buffer::F32(vec![0.0]));
                for _ in 0..Fill::ROUNDS {
                    self.latest = self.node("Where", &[&gaps, &guess, &known], &[]);
                    self.apply("MatMul", &["fill_axes"], &[]);
                    self.apply("Gemm", &["fill_axes"], &[("transB", 1)]);
                    guess.clone_from(&self.latest);
                }
                let filled = self.node("Add", &[&guess, "fill"], &[]);
                self.latest = self.node("Where", &[&gaps, &filled, &input], &[]);
            }
            Operation::Clamp => {
                self.apply("Max", &["low"], &[]);
                self.apply("Min", &["high"], &[]);
            }
            Operation::Widen => self.apply("Cast", &[], &to_data_dtype),
            Operation::Unscale => {
                self.apply("Mul", &["scale"], &[]);
                self.apply("Add", &["shift"], &[]);
            }
            Operation::Choose => {
                let mut columns = Vec::new();
                for (span, is_category) in method_bodies::segments(self.schema) {
                    self.latest = self.slice(&input, 1, span);
                    if is_category {
                        self.apply("ArgMax", &[], &[("axis", 1)]);
                        self.apply("Cast", &[], &to_data_dtype);
                    }
                    columns.push(self.latest.clone());
                }
                let columns: Vec<_> = columns.iter().map(String::as_str).collect();
                self.latest = self.node("Concat", &columns, &[("axis", 1)]);
            }
            Operation::Reshape => self.reshape(&self.schema.shape),
        }
    }
}
