//! Rows beside their reconstructions: some typical ones, and the worst.

use super::chart::{self, Series};
use super::page::{Files, table};
use super::pictures::{self, ImageLayout};
use crate::data::{Dataset, WindowKind, spread};
use crate::model::Model;
use crate::model::anomaly::Culprit;
use crate::util::text::{figure, without_empty_columns};
use anyhow::Result;
use maud::{Html, html};

const SHOWN: usize = 12;
/// A wider table is drawn as curves.
const MAX_LISTED: usize = 40;

/// The part of a fit's page that shows rows.
pub struct Reconstructions<'a> {
    pub model: &'a Model,
    pub data: &'a Dataset<'a>,
    /// How to draw a row, if the rows are images.
    pub image: Option<ImageLayout>,
}

impl Reconstructions<'_> {
    /// Adds the figure of images, if there is one, to `files`.
    pub fn html(&self, files: &mut Files) -> Result<Html> {
        let errors =
            self.model.encoder_decoder()?.network.errors(self.data, &self.data.rows.all())?;
        let mut ranked = self.data.rows.all();
        ranked.sort_by(|&a, &b| errors[b].total_cmp(&errors[a]));
        let count = ranked.len();
        let worst = &ranked[..count.min(SHOWN)];
        // The rows at the middles of so many equal parts of the ranking, the best first.
        let middle = |parts: usize| -> Vec<usize> {
            let parts = parts.min(count);
            (0..parts)
                .map(|part| ranked[count - 1 - (2 * part + 1) * count / (2 * parts)])
                .collect()
        };
        let (typical, worst) = match self.image {
            Some(image) => {
                let (typical, tiles) = self.strip(image, &middle(SHOWN), &errors)?;
                let mosaic = pictures::mosaic(&tiles, tiles.len() / 2);
                files.push(("reconstructions.png".into(), pictures::png(&mosaic.into())?.into()));
                (typical, self.strip(image, worst, &errors)?.0)
            }
            None if (1..=MAX_LISTED).contains(&self.data.schema.columns.len()) => {
                (self.listing(&middle(3))?, self.culprits(worst, &errors)?)
            }
            None => (self.curves(&middle(4))?, self.culprits(worst, &errors)?),
        };
        let order =
            if self.image.is_some() { ", each above what the model makes of it" } else { "" };
        Ok(html! {
            h2 { "Reconstructions" }
            p.faint { "Rows from across the range of errors, the best first" (order) "." }
            (typical)
            h2 { "The worst rows" }
            p.faint { "The largest errors among the rows that were given to the fit." }
            (worst)
        })
    }

    fn name(&self, row: usize) -> String {
        let ids: Vec<_> = self.data.ids.iter().map(|ids| ids.cells.get(row)).collect();
        if ids.is_empty() { format!("row {}", row + 1) } else { ids.join(" ") }
    }

    /// `rows`, and then what the model makes of them.
    fn pairs(&self, rows: &[usize]) -> Result<[Dataset<'static>; 2]> {
        let given = self.data.select(rows)?;
        let rebuilt = self.model.decode(&self.model.encode(&given)?)?;
        Ok([given, rebuilt])
    }

    /// Images, each above its reconstruction. Also gives the images of the rows, followed by those of their reconstructions.
    fn strip(
        &self,
        image: ImageLayout,
        rows: &[usize],
        errors: &[f64],
    ) -> Result<(Html, Vec<image::RgbImage>)> {
        let tiles: Vec<_> = self
            .pairs(rows)?
            .iter()
            .flat_map(|data| (0..rows.len()).map(|at| image.row(data, at)))
            .collect();
        let markup = html! {
            div.strip { @for (at, &row) in rows.iter().enumerate() {
                @let pair = [tiles[at].clone(), tiles[rows.len() + at].clone()];
                figure {
                    img alt="" src=(pictures::data_url(pictures::mosaic(&pair, 1))?);
                    figcaption { (self.name(row)) br; (figure(errors[row])) }
                }
            } }
        };
        Ok((markup, tiles))
    }

    fn cell_text(&self, column: usize, value: f64) -> String {
        let shown = || self.data.schema.spell(column, value, str::to_owned);
        if value.is_nan() { String::new() } else { shown() }
    }

    /// A table with a line for each column, in which each row stands beside its reconstruction.
    fn listing(&self, rows: &[usize]) -> Result<Html> {
        let pairs = self.pairs(rows)?;
        let header = std::iter::once("column".into())
            .chain(rows.iter().flat_map(|&row| [self.name(row), "rebuilt".into()]));
        let line = |column: usize| {
            let cells = (0..rows.len()).flat_map(|at| {
                pairs.each_ref().map(|data| self.cell_text(column, data.rows.cell(at, column)))
            });
            std::iter::once(self.data.schema.name(column)).chain(cells).collect()
        };
        let mut lines = vec![header.collect()];
        lines.extend((0..self.data.rows.columns()).map(line));
        Ok(table(&lines))
    }

    /// Draws the first feature of a series or a sequence, and otherwise all the columns in their order.
    fn curves(&self, rows: &[usize]) -> Result<Html> {
        let pairs = self.pairs(rows)?;
        let schema = &self.data.schema;
        let stride = if schema.shape.len() == 2 { schema.shape[1] } else { 1 };
        let value = match &schema.framing {
            Some(WindowKind::Series { step, .. }) => chart::caption(&step.name(0)),
            _ => if stride > 1 { "first feature" } else { "value" }.into(),
        };
        let places = spread(schema.width() / stride, 500);
        let chart = |(at, &row): (usize, &usize)| {
            let curve = |(colour, name): (usize, String)| {
                let points = places
                    .iter()
                    .map(|&place| [place as f64, pairs[colour].rows.cell(at, place * stride)])
                    .collect();
                Series { name, points, colour, dashed: false }
            };
            chart::lines(
                [if schema.shape.len() == 2 { "step" } else { "column" }, &value],
                &[(0, self.name(row)), (1, "rebuilt".into())].map(curve),
            )
        };
        Ok(html! { div.pair { @for chart in rows.iter().enumerate().map(chart) { (chart) } } })
    }

    /// A table of `rows`, each with the cells that are most to blame for its error.
    fn culprits(&self, rows: &[usize], errors: &[f64]) -> Result<Html> {
        let reason = |&Culprit { column, observed, expected }: &Culprit| {
            format!(
                "{} is {}, expected {}",
                self.data.schema.name(column),
                self.cell_text(column, observed),
                self.cell_text(column, expected)
            )
        };
        let line = |(&row, culprits): (&usize, Vec<Culprit>)| {
            let label = self.data.labels.as_ref().map_or("", |labels| labels.cells.get(row));
            vec![
                self.name(row),
                label.into(),
                figure(errors[row]),
                culprits.iter().map(reason).collect::<Vec<_>>().join("; "),
            ]
        };
        let header = ["row", "label", "error", "most to blame"].map(str::to_owned).to_vec();
        let lines = std::iter::once(header)
            .chain(rows.iter().zip(self.model.blame(self.data, rows)?).map(line));
        Ok(table(&without_empty_columns(lines.collect())))
    }
}
