//! The Python source that `model.py` and TorchScript share. No text of a user's goes into it.

use super::PortableModel;
use crate::data::{Precision, Schema};
use crate::nn::{Fill, Layout, Operation};
use std::ops::Range;

/// The features in runs. Each is one category's (`true`), or the numbers between two categories.
pub fn segments(schema: &Schema) -> Vec<(Range<usize>, bool)> {
    let mut segments: Vec<(Range<usize>, bool)> = Vec::new();
    for (column, span) in schema.spans().into_iter().enumerate() {
        match (segments.last_mut(), !schema.vocabulary(column).is_empty()) {
            (Some((numbers, false)), false) => numbers.end = span.end,
            (_, is_category) => segments.push((span, is_category)),
        }
    }
    segments
}

/// The lines of Python that apply `operation` to `x`.
fn statements(operation: Operation, schema: &Schema) -> Vec<String> {
    let lines = |lines: &[&str]| lines.iter().map(|&line| line.to_owned()).collect();
    match operation {
        Operation::Flatten => {
            let cast = if schema.precision == Precision::Float64 { "double" } else { "float" };
            vec![format!("x = x.reshape([x.size(0), {}]).{cast}()", schema.width())]
        }
        Operation::OneHot => lines(&[
            "x = x.index_select(1, self.source)",
            "x = torch.where((self.level < 0) | x.isnan(), x, (x == self.level).type_as(x))",
        ]),
        Operation::Blank => lines(&[
            "# Each row of na has the values that mean missing in one feature.",
            "is_na = (x.unsqueeze(2).float() == self.na.float()).any(2)",
            "x = x.masked_fill(is_na, float(\"nan\"))",
        ]),
        Operation::Scale => lines(&["x = (x - self.shift) / self.scale"]),
        Operation::Narrow => lines(&["x = x.float()"]),
        Operation::Impute => lines(&[
            "gaps = x.isnan()",
            "if bool(gaps.any()):",
            "    # Gaps start at the mean, and move to their projection on the principal axes.",
            "    centred = (x - self.fill).masked_fill(gaps, 0.0)",
            &format!("    for _ in range({}):", Fill::ROUNDS),
            "        projected = centred.matmul(self.fill_axes).matmul(self.fill_axes.t())",
            "        centred = torch.where(gaps, projected, centred)",
            "    x = torch.where(gaps, centred + self.fill, x)",
        ]),
        Operation::Arrange(Layout::Symbol) => lines(&["x = x.reshape([-1]).long()"]),
        Operation::Arrange(Layout::Image {
            shape: [channels, height, width],
            channels_last: true,
        }) => {
            vec![format!(
                "x = x.reshape([-1, {height}, {width}, {channels}]).permute([0, 3, 1, 2])"
            )]
        }
        Operation::Arrange(layout) => {
            vec![format!(
                "x = x.reshape([-1, {}])",
                comma_separated(&layout.shape(schema.features()))
            )]
        }
        Operation::Unravel(Layout::Image { channels_last: true, .. }) => {
            lines(&["x = x.permute([0, 2, 3, 1]).flatten(1)"])
        }
        Operation::Unravel(_) => lines(&["x = x.flatten(1)"]),
        Operation::Clamp => lines(&[
            "# The gradient passes straight through the clamp.",
            "x = x.detach().clamp(self.low, self.high) + (x - x.detach())",
        ]),
        Operation::Widen => lines(&["x = x.double()"]),
        Operation::Unscale => lines(&["x = x * self.scale + self.shift"]),
        Operation::Choose => {
            let part = |(Range { start, end }, is_category)| {
                format!(
                    "    x[:, {start}:{end}]{},",
                    if is_category { ".argmax(1, True).type_as(x)" } else { "" }
                )
            };
            let parts = segments(schema).into_iter().map(part).collect();
            [lines(&["columns = ["]), parts, lines(&["]", "x = torch.cat(columns, 1)"])].concat()
        }
        Operation::Reshape => {
            vec![format!("x = x.reshape([x.size(0), {}])", comma_separated(&schema.shape))]
        }
    }
}

fn comma_separated(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
}
/// The bodies of `encode`, `decode` and `forward`, indented by `indent`. `call` follows a
/// submodule's name.
pub fn bodies(model: &PortableModel, indent: &str, call: &str) -> [String; 3] {
    let source = |steps: &Vec<Operation>| {
        steps.iter().flat_map(|&step| statements(step, &model.schema)).collect::<Vec<_>>()
    };
    let [before, after] = model.operations.each_ref().map(source);
    let as_given = if model.plan.layout == Layout::Symbol { "" } else { ".reshape(x.size())" };
    let forward = vec![format!("return self.decode(self.encode(x)){as_given}")];
    // Codes that are feature maps are flat outside the layers.
    let (flattened, unflattened) = match &model.plan.code_shape()[..] {
        [_] => ("", String::new()),
        shape => (".flatten(1)", format!(".reshape([-1, {}])", comma_separated(shape))),
    };
    let encode = [before, vec![format!("return self.encoder{call}(x){flattened}")]].concat();
    let decoded = format!("x = self.decoder{call}(codes.float(){unflattened})");
    let decode = [vec![decoded], after, vec!["return x".into()]].concat();
    [encode, decode, forward]
        .map(|lines| lines.iter().map(|line| format!("{indent}{line}\n")).collect())
}
