// Points on a curve need one code. PCA cannot follow the curve, and an autoencoder can.

use autoenc::{Dataset, Fitting, Method, Model, Settings};
use ndarray::Array2;

fn main() -> anyhow::Result<()> {
    let points = Array2::from_shape_fn((500, 3), |(row, axis)| {
        let t = row as f32 / 250.0 - 1.0;
        t.powi(axis as i32 + 1)
    });
    let data = Dataset::from_view(points.view())?;

    let fit = Fitting::new(Settings::auto(1), &data).run()?;
    println!("{}", fit.metrics);
    assert_eq!(fit.model.method, Method::Autoencoder);

    let folder = tempfile::tempdir()?;
    fit.save(folder.path())?;
    let model = Model::load(folder.path())?;
    let codes = model.encode(&data)?;
    assert_eq!(codes.to_array::<f32>().shape(), [500, 1]);
    assert!(model.error(&data)? < fit.metrics.pca_error.map_or(0.0, |pca| pca.train) / 10.0);
    Ok(())
}
