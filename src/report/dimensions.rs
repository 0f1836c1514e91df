//! The text and the figure of the command `dim`.

use super::chart::{self, Series};
use crate::methods::IntrinsicDimension;
use crate::study::{DimensionFindings, VARIANCE_SHARES};
use crate::util::text::{aligned, counted};
use std::fmt;

pub fn l_curve_svg(dimensions: &DimensionFindings) -> String {
    let DimensionFindings { ref l_curve, corner, .. } = *dimensions;
    let point = |(codes, left): (usize, &f64)| [codes as f64, 100.0 * left];
    let points = l_curve.iter().enumerate().map(point).collect();
    let corner_line = vec![[corner as f64, 0.0], [corner as f64, 100.0]];
    let series = [
        Series { name: "PCA".into(), points, ..Series::default() },
        Series::reference(format!("corner, at {corner}"), corner_line),
    ];
    chart::lines(["codes", "variance left, %"], &series).into_string()
}

/// Completes "Locally the rows".
fn local_finding(intrinsic: &IntrinsicDimension) -> String {
    let estimates = [intrinsic.maximum_likelihood, intrinsic.two_nn].into_iter().flatten();
    let rounded = estimates.map(|estimate| estimate.round().max(1.0) as usize);
    match rounded.clone().min().zip(rounded.max()) {
        Some((low, high)) if low < high => format!("have about {low} to {high} dimensions"),
        Some((low, _)) => format!("have about {}", counted(low, "dimension")),
        None => "are too few or too regular to show a dimension".into(),
    }
}

impl fmt::Display for DimensionFindings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let most_codes = self.l_curve.len() - 1;
        let explained = 100.0 * (1.0 - self.l_curve[self.corner.min(most_codes)]);
        writeln!(
            out,
            "Locally the rows {}. PCA's L-curve turns at {} of {}, which explain {explained:.1}% of the variance.\n",
            local_finding(&self.intrinsic),
            counted(self.corner, "code"),
            self.features
        )?;
        let estimate = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}"));
        let mut table = vec![
            vec!["  maximum likelihood".into(), estimate(self.intrinsic.maximum_likelihood)],
            vec!["  TwoNN".into(), estimate(self.intrinsic.two_nn)],
            vec!["  corner of the L-curve".into(), self.corner.to_string()],
        ];
        for (share, codes) in VARIANCE_SHARES.iter().zip(self.explaining) {
            table.push(vec![
                format!("  PCA, for {:.0}% of the variance", 100.0 * share),
                codes.map_or(format!("over {most_codes}"), |codes| codes.to_string()),
            ]);
        }
        writeln!(
            out,
            "{}\nThe first two are from the neighbours of {}. Noise raises them, and above about 10 they fall short.",
            aligned(&table),
            counted(self.intrinsic.rows, "distinct row")
        )
    }
}
