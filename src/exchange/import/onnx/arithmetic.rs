//! The operators that work value by value, on constants, on rows or on both.

use super::activations::{clamped, normalized};
use super::call::{Call, Operand, as_written};
use super::curves::{self, recognised};
use super::sampling;
use super::scaling::scaled;
use super::tensor::{Tensor, common_shape};
use super::trace::{Action, Trace};
use super::view::{RowsOf, View};
use anyhow::{Context, Result, bail, ensure};
use std::rc::Rc;

/// A bound for each value is applied by a shift to it and back, which loses digits if it is large.
const MAX_BOUND: f64 = 100.0;

/// An operator's number of inputs, and its result for one value of each.
pub type Formula = (usize, fn(&[f64]) -> f64);

pub fn formula(operator: &str) -> Option<Formula> {
    Some(match operator {
        "Neg" => (1, |x| -x[0]),
        "Abs" => (1, |x| x[0].abs()),
        "Sqrt" => (1, |x| x[0].sqrt()),
        "Exp" => (1, |x| x[0].exp()),
        "Log" => (1, |x| x[0].ln()),
        "Erf" => (1, |x| curves::erf(x[0])),
        "Reciprocal" => (1, |x| x[0].recip()),
        "Floor" => (1, |x| x[0].floor()),
        "Ceil" => (1, |x| x[0].ceil()),
        "Not" => (1, |x| (x[0] == 0.0).into()),
        "IsNaN" => (1, |x| x[0].is_nan().into()),
        "Add" | "Sum" => (2, |x| x[0] + x[1]),
        "Sub" => (2, |x| x[0] - x[1]),
        "Mul" => (2, |x| x[0] * x[1]),
        "Div" => (2, |x| x[0] / x[1]),
        "Mod" => (2, |x| x[0] - x[1] * (x[0] / x[1]).floor()),
        "Pow" => (2, |x| x[0].powf(x[1])),
        "Max" => (2, |x| x[0].max(x[1])),
        "Min" => (2, |x| x[0].min(x[1])),
        "Equal" => (2, |x| (x[0] == x[1]).into()),
        "Greater" => (2, |x| (x[0] > x[1]).into()),
        "GreaterOrEqual" => (2, |x| (x[0] >= x[1]).into()),
        "Less" => (2, |x| (x[0] < x[1]).into()),
        "LessOrEqual" => (2, |x| (x[0] <= x[1]).into()),
        "And" => (2, |x| (x[0] != 0.0 && x[1] != 0.0).into()),
        "Or" => (2, |x| (x[0] != 0.0 || x[1] != 0.0).into()),
        "Where" => (3, |x| if x[0] != 0.0 { x[1] } else { x[2] }),
        _ => return None,
    })
}

/// `label` names the operator in a later refusal.
pub fn apply(
    call: &Call,
    (arity, function): Formula,
    label: &str,
    trace: &mut Trace,
) -> Result<Operand> {
    use Operand::{Constant, Lengths, Noise, Rows};
    let operator = call.operator;
    let operands = (0..arity).map(|index| call.input(index)).collect::<Result<Vec<_>>>()?;
    let shape = operands.iter().try_fold(Vec::new(), |all, it| common_shape(&all, it.shape()))?;
    let constant =
        |operand: &&Operand| if let Constant(it) = operand { Some(it.clone()) } else { None };
    if let Some(constants) = operands.iter().map(constant).collect::<Option<Vec<_>>>() {
        let mut result = Tensor::combined(&constants, function, &mut trace.budget)?;
        if operator == "Where" {
            result.is_integer = constants[1].is_integer;
        }
        return Ok(Constant(if result.is_integer { result.map(f64::trunc) } else { result }));
    }
    if operands.iter().any(|operand| matches!(operand, Noise { .. })) {
        return sampling::with_noise(operator, &operands, trace);
    }
    let view = match (operator, &operands[..]) {
        // The model is for rows without gaps.
        ("IsNaN", [Rows(_)]) => {
            trace.looks_for_gaps = true;
            return Ok(Constant(
                Tensor::new(Vec::new(), vec![0.0])?.broadcast(&shape, &mut trace.budget)?,
            ));
        }
        ("Where", [Constant(condition), _, Rows(view)]) if condition.is_all(0.0) => {
            view.broadcast(&shape, trace)?
        }
        ("Max", [Lengths { of, axis, floor, shape: own }, Constant(least)]) if *own == shape => {
            let floor = floor.max(as_written(least.scalar().context("it needs a single number")?));
            return Ok(Lengths { of: of.clone(), axis: *axis, floor, shape });
        }
        ("Div", [Rows(view), Lengths { of, axis, floor, .. }]) => {
            let rows = view.rows(trace)?;
            let is_own =
                view.shape() == of.shape() && of.step_along(rows.axis, trace)? == rows.step;
            ensure!(is_own, "it divides by the lengths of other values");
            normalized(view, *axis, *floor, trace)?
        }
        ("Neg", [Rows(view)]) => {
            let rows = view.rows(trace)?;
            rows.view_of(trace.affine(rows.step, -1.0, 0.0)?, trace)?
        }
        (
            "Add" | "Sum" | "Sub" | "Mul" | "Div" | "Max" | "Min",
            [Rows(view), Constant(constant)],
        )
        | ("Add" | "Sum" | "Mul" | "Max" | "Min", [Constant(constant), Rows(view)]) => {
            let rows = view.broadcast(&shape, trace)?.rows(trace)?;
            with_constant(operator, rows, constant, trace)?
        }
        ("Sub", [Constant(constant), Rows(view)]) => {
            let rows = view.broadcast(&shape, trace)?.rows(trace)?;
            let step = trace.affine(rows.step, -1.0, 0.0)?;
            with_constant("Add", RowsOf { step, ..rows }, constant, trace)?
        }
        _ => of_steps(operator, function, &operands, &shape, label, trace)?,
    };
    Ok(Rows(view))
}

pub fn with_constant(
    operator: &str,
    rows: RowsOf,
    constant: &Tensor,
    trace: &mut Trace,
) -> Result<View> {
    let constant = rows.row_constant(constant, trace)?;
    let ones = constant.map(|_| 1.0);
    let zeros = constant.map(|_| 0.0);
    let negative = constant.map(|value| -value);
    let input = rows.step;
    let bound = constant.values.first().copied().filter(|&it| constant.is_all(it)).map(as_written);
    let step = match (operator, bound) {
        ("Mul", _) => scaled(input, &constant, &zeros, trace)?,
        ("Div", _) => scaled(input, &constant.map(f64::recip), &zeros, trace)?,
        ("Sub", _) => scaled(input, &ones, &negative, trace)?,
        ("Max", Some(low)) => clamped(input, low, f64::INFINITY, trace)?,
        ("Min", Some(high)) => clamped(input, f64::NEG_INFINITY, high, trace)?,
        ("Max" | "Min", None) => {
            let is_small = constant.values.iter().all(|bound| bound.abs() <= MAX_BOUND);
            ensure!(is_small, "we have a bound for each value only up to {MAX_BOUND}");
            let sign = if operator == "Max" { 1.0 } else { -1.0 };
            let signs = constant.map(|_| sign);
            let beyond = scaled(input, &signs, &constant.map(|bound| -sign * bound), trace)?;
            scaled(clamped(beyond, 0.0, f64::INFINITY, trace)?, &signs, &constant, trace)?
        }
        _ => scaled(input, &ones, &constant, trace)?,
    };
    rows.view_of(step, trace)
}

/// A residual sum, or else a part of some activation's formula.
fn of_steps(
    operator: &str,
    function: fn(&[f64]) -> f64,
    operands: &[&Operand],
    shape: &[usize],
    label: &str,
    trace: &mut Trace,
) -> Result<View> {
    const NO_LAYER: &str = "we have no layer for this operator here";
    // These single out values that no comparison of curves would meet.
    ensure!(
        !matches!(operator, "Equal" | "Mod" | "Floor" | "Ceil" | "And" | "Or" | "Not"),
        NO_LAYER
    );
    let mut first: Option<RowsOf> = None;
    let mut inputs = Vec::new();
    let mut numbers = Vec::new();
    for operand in operands {
        match operand {
            Operand::Constant(tensor) => numbers.push(Some(tensor.scalar().context(NO_LAYER)?)),
            Operand::Rows(view) => {
                let view = view.broadcast(shape, trace)?;
                inputs.push(match first {
                    Some(rows) => view.step_along(rows.axis, trace)?,
                    None => first.insert(view.rows(trace)?).step,
                });
                numbers.push(None);
            }
            _ => bail!(NO_LAYER),
        }
    }
    let rows = first.context(NO_LAYER)?;
    let step = if matches!(operator, "Add" | "Sum" | "Sub") {
        if operator == "Sub" {
            inputs[1] = trace.affine(inputs[1], -1.0, 0.0)?;
        }
        trace.pointwise(Action::Sum, inputs, Rc::new(|x| x[0] + x[1]))?
    } else {
        let of_inputs = move |values: &[f64]| {
            let mut values = values.iter().copied();
            function(&Vec::from_iter(numbers.iter().filter_map(|it| it.or_else(|| values.next()))))
        };
        let fragment = Action::Fragment(format!("{label}: {NO_LAYER}"));
        recognised(trace.pointwise(fragment, inputs, Rc::new(of_inputs))?, trace)?
    };
    rows.view_of(step, trace)
}
