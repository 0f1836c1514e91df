//! The encoder and the decoder as ONNX graphs, for any batch size.

mod builder;
mod functions;
mod images;
mod layers;
mod preprocessing;

use super::PortableModel;
use crate::exchange::onnx_proto::{self as proto, FLOAT32, INT64};
use crate::nn::Layout;
use builder::GraphBuilder;

/// The serialised encoder (`rows` to `codes`) and decoder (`codes` to `rows`).
pub fn onnx(model: &PortableModel) -> [Vec<u8>; 2] {
    let PortableModel { plan, state, schema, operations: [before, after] } = model;
    let [encoder, decoder] = model.halves();
    let codes = || proto::port("codes", FLOAT32, &[plan.dim()]);

    let mut encoder_graph = GraphBuilder::new("rows", state, schema);
    let mut decoder_graph = GraphBuilder::new("codes", state, schema);
    before.iter().for_each(|&operation| encoder_graph.operation(operation));
    encoder_graph.layers(&encoder.1);
    // Codes that are feature maps are flat outside the layers.
    if plan.code_shape().len() > 1 {
        encoder_graph.reshape(&[plan.dim()]);
        decoder_graph.reshape(&plan.code_shape());
    }
    decoder_graph.layers(&decoder.1);
    after.iter().for_each(|&operation| decoder_graph.operation(operation));

    let data_dtype = encoder_graph.data_dtype;
    let rows = if plan.layout == Layout::Symbol {
        proto::port("rows", INT64, &[])
    } else {
        proto::port("rows", data_dtype, &[schema.width()])
    };
    [
        encoder_graph.finish(encoder.0, rows, codes()),
        decoder_graph.finish(decoder.0, codes(), proto::port("rows", data_dtype, &schema.shape)),
    ]
}
