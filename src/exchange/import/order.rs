//! The order in which data passes a chain of linear layers, and which of them gives the code.
//!
//! Shapes, names and the file's own order are the evidence. An order that they leave open is
//! refused.

use super::names::{Side, contains_word, number_precedes, parent, side_of, side_precedes};
use crate::util::text::{WrongCall, listed, quoted, require};
use anyhow::{Result, bail, ensure};

/// The search for orders gives up after this many steps. Only layers of equal widths need so many.
const MAX_STEPS: usize = 20_000;

/// The name and the sizes of a linear layer in the file.
pub struct Linear {
    pub name: String,
    pub inputs: usize,
    pub outputs: usize,
    /// Whether it gives the means of a variational encoder.
    pub is_head: bool,
}

/// How much the order of the layers in the file means.
#[derive(Clone, Copy, PartialEq)]
pub enum FileOrder {
    /// They were sorted by name.
    Lost,
    /// They were defined in this order, which `forward` usually follows.
    Defined,
    /// They are one `nn.Sequential`.
    Certain,
}

/// Indices into the layers, in the order in which data passes them.
type Order = Vec<usize>;

/// Linear layers whose order is sought. They are in the order of the file.
pub struct LinearChain<'a> {
    pub layers: &'a [Linear],
    pub file_order: FileOrder,
    /// The number of codes, if the user has given it.
    pub dim: Option<usize>,
}

impl LinearChain<'_> {
    /// The one order that the evidence allows.
    pub fn order(&self) -> Result<Order> {
        let saved: Order = (0..self.layers.len()).collect();
        if self.file_order == FileOrder::Certain {
            ensure!(
                self.widths_fit(&saved),
                "its layers do not lead back to the width of their input"
            );
            return Ok(saved);
        }
        let by_names = |a: &str, b: &str| side_precedes(a, b) || number_precedes(a, b);
        let named = self.search(by_names);
        let defined = self.defined_order(saved);
        if let Some(order) = defined.as_ref().filter(|order| self.starts_at_input(order)) {
            // A decoder may be numbered downwards, and then no order follows the numbers.
            let numbers_fit = named.as_ref().is_none_or(|orders| !orders.is_empty());
            ensure!(
                !numbers_fit || self.obeys(order, by_names),
                "its layers were defined in another order than their names give, and both orders fit the shapes"
            );
            return Ok(order.clone());
        }
        let orders = match named {
            Some(orders) if orders.is_empty() => self.search(side_precedes),
            other => other,
        };
        let Some(mut orders) = orders else { bail!(UNKNOWN_ORDER) };
        ensure!(
            !orders.is_empty(),
            "its layers do not chain from an input to an output of the same width; --key picks one entry of a checkpoint, and --config gives a variational or tied model's layers"
        );
        if orders.len() == 1 {
            return Ok(orders.remove(0));
        }
        orders.retain(|order| self.has_code(order));
        if orders.len() > 1 {
            orders.retain(|order| self.is_hourglass(order));
        }
        let [order] = &orders[..] else { bail!(UNKNOWN_ORDER) };
        self.check_start(order, defined.as_deref())?;
        Ok(order.clone())
    }

    /// The file's order if it fits, or that with the encoder's layers moved before the decoder's.
    fn defined_order(&self, saved: Order) -> Option<Order> {
        let mut by_side = saved.clone();
        by_side.sort_by_key(|&index| side_of(&self.layers[index].name));
        let fits = |order: &Order| self.widths_fit(order) && self.obeys(order, side_precedes);
        let order =
            [saved, by_side].into_iter().find(|order| fits(order) && self.has_right_ends(order));
        order.filter(|_| self.file_order == FileOrder::Defined)
    }

    /// A chain returns to its input's width, so it also fits inside out, starting at the code.
    fn starts_at_input(&self, order: &[usize]) -> bool {
        let first = &self.layers[order[0]].name;
        let last = &self.layers[order[order.len() - 1]].name;
        side_of(first) == Side::Encoder
            || side_of(last) == Side::Decoder
            || number_precedes(first, last)
            || self.has_code(order)
    }

    /// Where only the widths chose the start, the code was taken to be narrower than the input.
    fn check_start(&self, order: &[usize], defined: Option<&[usize]>) -> Result<()> {
        if self.dim.is_some() || self.layers.iter().any(|layer| layer.is_head) {
            return Ok(());
        }
        let first = &self.layers[order[0]];
        // `down` and `up` are usual names for the two halves, whichever is defined first.
        if let Some(defined) = defined.filter(|_| !contains_word(&first.name, &["down"])) {
            bail!(WrongCall(format!(
                "the order is not certain: the file starts with {}, and the widths suggest {}; give model.dim",
                quoted(&self.layers[defined[0]].name),
                quoted(&first.name)
            )));
        }
        tracing::warn!(
            "only the widths tell that the model starts at {}, with {} inputs; if the code is wider than the input, give model.dim",
            quoted(&first.name),
            first.inputs
        );
        Ok(())
    }

    /// The width of the input, and then that of each layer's output.
    fn widths(&self, order: &[usize]) -> Vec<usize> {
        let outputs = order.iter().map(|&index| self.layers[index].outputs);
        std::iter::once(self.layers[order[0]].inputs).chain(outputs).collect()
    }

    /// Whether some inner layer can be the code.
    fn has_code(&self, order: &[usize]) -> bool {
        if let Some(head) = order.iter().position(|&index| self.layers[index].is_head) {
            return 2 * (head + 1) == order.len();
        }
        let widths = self.widths(order);
        let inner = &widths[1..order.len()];
        match self.dim {
            Some(dim) => inner.contains(&dim),
            None => inner.iter().any(|&width| width < widths[0]),
        }
    }

    /// Whether the widths only fall, and then only rise.
    fn is_hourglass(&self, order: &[usize]) -> bool {
        let changes =
            order.iter().map(|&index| self.layers[index].outputs.cmp(&self.layers[index].inputs));
        changes.filter(|change| change.is_ne()).is_sorted()
    }

    /// Whether each layer takes what the one before it gives, and the last gives what the first
    /// takes.
    fn widths_fit(&self, order: &[usize]) -> bool {
        let next = order.iter().cycle().skip(1);
        order.iter().zip(next).all(|(&a, &b)| self.layers[a].outputs == self.layers[b].inputs)
    }

    /// Whether it neither starts with a layer named for the decoder, nor ends with one named for
    /// the encoder.
    fn has_right_ends(&self, order: &[usize]) -> bool {
        let side = |index: usize| side_of(&self.layers[order[index]].name);
        side(0) != Side::Decoder && side(order.len() - 1) != Side::Encoder
    }

    /// Whether no layer comes after one that it `precedes`.
    fn obeys(&self, order: &[usize], precedes: impl Fn(&str, &str) -> bool) -> bool {
        let name = |index: usize| self.layers[order[index]].name.as_str();
        (0..order.len())
            .all(|later| (0..later).all(|earlier| !precedes(name(later), name(earlier))))
    }

    /// Every order that fits the shapes and obeys `precedes`. `None` if there are too many to try.
    fn search(&self, precedes: impl Fn(&str, &str) -> bool) -> Option<Vec<Order>> {
        let all = 0..self.layers.len();
        let predecessors_of = |layer: &Linear| -> Vec<usize> {
            all.clone().filter(|&index| precedes(&self.layers[index].name, &layer.name)).collect()
        };
        let predecessors: Vec<_> = self.layers.iter().map(predecessors_of).collect();
        let mut orders = Vec::new();
        let mut unfinished = vec![Order::new()];
        for _ in 0..MAX_STEPS {
            let Some(prefix) = unfinished.pop() else { return Some(orders) };
            if prefix.len() == all.len() {
                if self.widths_fit(&prefix) && self.has_right_ends(&prefix) {
                    orders.push(prefix);
                }
                continue;
            }
            let mut is_placed = vec![false; all.len()];
            prefix.iter().for_each(|&index| is_placed[index] = true);
            let width = prefix.last().map(|&index| self.layers[index].outputs);
            for next in all.clone().filter(|&index| !is_placed[index]) {
                let fits = width.is_none_or(|width| width == self.layers[next].inputs);
                if fits && predecessors[next].iter().all(|&index| is_placed[index]) {
                    unfinished.push([&prefix[..], &[next]].concat());
                }
            }
        }
        None
    }
}

const UNKNOWN_ORDER: &str = "the order of its layers cannot be known, as several fit the shapes; number the layers, or torch.save the state_dict(), which keeps their order";

/// The number of layers in the encoder. `layers` are in order, and `given_position` is the user's
/// answer.
pub fn code_position(
    layers: &[Linear],
    given_position: Option<usize>,
    dim: Option<usize>,
) -> Result<usize> {
    let is = |side| move |layer: &Linear| side_of(&layer.name) == side;
    let earliest = layers.iter().rposition(is(Side::Encoder)).map_or(1, |last| last + 1);
    let latest = layers.iter().position(is(Side::Decoder)).unwrap_or(layers.len() - 1);
    let allowed = earliest..=latest;
    if let Some(position) = given_position.filter(|position| allowed.contains(position)) {
        return Ok(position);
    }
    let width_at = |position: usize| layers[position - 1].outputs;
    let given = dim.filter(|&dim| allowed.clone().any(|position| width_at(position) == dim));
    let code = given.or(allowed.clone().map(width_at).min());
    let positions: Vec<_> =
        allowed.clone().filter(|&index| Some(width_at(index)) == code).collect();
    let widths: Vec<_> = layers.iter().map(|layer| layer.outputs).collect();
    let [position] = positions[..] else {
        bail!(WrongCall(format!(
            "the widths {widths:?} do not tell which layer is the code; give model.hidden"
        )));
    };
    // Two containers are usually the two halves, whatever their names.
    let containers: Vec<_> = layers.chunk_by(|a, b| parent(&a.name) == parent(&b.name)).collect();
    if let ([first, second], None) = (&containers[..], given) {
        let halves = [parent(&first[0].name), parent(&second[0].name)];
        require!(
            first.len() == position || !allowed.contains(&first.len()) || halves.contains(&""),
            "the narrowest of the widths {widths:?} is not where {} meet; give model.dim or model.hidden",
            listed(halves)
        );
    }
    Ok(position)
}
