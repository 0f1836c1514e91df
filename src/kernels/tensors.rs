//! Between our matrices and libtorch's tensors.

use super::{Matrix, cuda};
use std::borrow::Borrow;
use tch::{Device, Kind, Tensor};

/// The memory of a float32 tensor on the CPU, in the order of its strides.
///
/// While the slice lives, the caller uses no other tensor that shares this memory.
pub fn cells(tensor: &mut Tensor) -> &mut [f32] {
    let mut axes: Vec<_> =
        tensor.stride().into_iter().zip(tensor.size()).filter(|&(_, size)| size > 1).collect();
    axes.sort_unstable();
    let filled =
        axes.iter().try_fold(1, |span, &(stride, size)| (stride == span).then_some(span * size));
    let count = tensor.numel();
    assert!(
        filled == Some(count as i64)
            && tensor.kind() == Kind::Float
            && tensor.device() == Device::Cpu
    );
    // SAFETY: the assertion shows that the tensor is `count` floats with no gaps or overlaps, and
    // the borrow keeps it alive. A tensor is not `Sync`, and ours are not handed to other threads.
    unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), count) }
}

/// The rows of `parts`, one after another.
pub fn stacked<'a>(parts: impl Iterator<Item = &'a Matrix> + Clone) -> Tensor {
    let width = parts.clone().next().map_or(0, Matrix::width);
    let rows: usize = parts.clone().map(Matrix::rows).sum();
    let mut tensor = Tensor::empty([rows as i64, width as i64], (Kind::Float, Device::Cpu));
    let rows = parts.flat_map(|part| (0..part.rows()).map(|row| part.row(row)));
    cells(&mut tensor).chunks_mut(width).zip(rows).for_each(|(to, from)| to.copy_from_slice(from));
    tensor
}

/// The inverse of [`stacked`]. Each of `parts` already has its number of rows.
pub fn unstack<'a>(tensor: &Tensor, parts: impl Iterator<Item = &'a mut Matrix>) {
    let mut tensor = tensor.contiguous();
    let mut rest = &*cells(&mut tensor);
    for part in parts {
        for row in 0..part.rows() {
            let own = rest.split_off(..part.width()).expect("the tensor has a row for each");
            part.row_mut(row).copy_from_slice(own);
        }
    }
}

/// `torch.autograd.grad`. With `create_graph`, the gradients can be differentiated again.
pub fn gradients<T: Borrow<Tensor>>(
    output: &Tensor,
    inputs: &[T],
    create_graph: bool,
) -> Vec<Tensor> {
    cuda::load_cuda_beside_a_driver();
    Tensor::run_backward(&[output], inputs, create_graph, create_graph)
}

impl Matrix {
    pub fn to_tensor(&self) -> Tensor {
        stacked(std::iter::once(self))
    }

    pub fn copy_from_tensor(&mut self, tensor: &Tensor) {
        self.set_rows(tensor.size()[0] as usize);
        unstack(tensor, std::iter::once(self));
    }
}
