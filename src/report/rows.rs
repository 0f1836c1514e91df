//! Rows beside their reconstructions: some typical ones, and the worst.

use super::chart::{self, Series};
use super::pictures::{self, Picture};
use super::table;
use crate::data::{Dataset, Framing, spread};
use crate::fit::Records;
use crate::model::Model;
use crate::model::anomaly::Culprit;
use crate::util::text::figure;
use anyhow::Result;
use maud::{Html, html};

const SHOWN: usize = 12;
/// A wider table is drawn as curves.
const MAX_LISTED: usize = 40;

pub struct Exhibit<'a> {
    pub model: &'a Model,
    pub data: &'a Dataset<'a>,
    pub picture: Option<Picture>,
}

impl Exhibit<'_> {
    /// Adds the figure of images, if there is one, to `files`.
    pub fn html(&self, files: &mut Records) -> Result<Html> {
        let errors = self.model.codec()?.network.errors(self.data, &self.data.rows.all())?;
        let mut ranked = self.data.rows.all();
        ranked.sort_by(|&a, &b| errors[b].total_cmp(&errors[a]));
        let (worst, count) = (&ranked[..ranked.len().min(SHOWN)], ranked.len());
        let middle = |shown: usize| {
            Vec::from_iter(
                (0..shown.min(count))
                    .map(|at| ranked[count - 1 - (2 * at + 1) * count / (2 * shown.min(count))]),
            )
        };
        let (typical, worst) = match self.picture {
            Some(picture) => {
                let (typical, tiles) = self.strip(picture, &middle(SHOWN), &errors)?;
                files.push((
                    "reconstructions.png".into(),
                    pictures::png(&pictures::mosaic(&tiles, tiles.len() / 2).into())?.into(),
                ));
                (typical, self.strip(picture, worst, &errors)?.0)
            }
            None if (1..=MAX_LISTED).contains(&self.data.schema.columns.len()) => {
                (self.listing(&middle(3))?, self.culprits(worst, &errors)?)
            }
            None => (self.curves(&middle(4))?, self.culprits(worst, &errors)?),
        };
        let order =
            if self.picture.is_some() { ", each above what the model makes of it" } else { "" };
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

    /// Also gives the images of the rows, followed by those of their reconstructions.
    fn strip(
        &self,
        picture: Picture,
        rows: &[usize],
        errors: &[f64],
    ) -> Result<(Html, Vec<image::RgbImage>)> {
        let tiles: Vec<_> = self
            .pairs(rows)?
            .iter()
            .flat_map(|data| (0..rows.len()).map(|at| picture.row(data, at)))
            .collect();
        let markup = html! {
            div.strip { @for (at, &row) in rows.iter().enumerate() {
                figure {
                    img alt="" src=(pictures::data_url(pictures::mosaic(&[tiles[at].clone(), tiles[rows.len() + at].clone()], 1))?);
                    figcaption { (self.name(row)) br; (figure(errors[row])) }
                }
            } }
        };
        Ok((markup, tiles))
    }

    fn shown(&self, column: usize, value: f64) -> String {
        let shown = || self.data.schema.spell(column, value, str::to_owned);
        if value.is_nan() { String::new() } else { shown() }
    }

    fn listing(&self, rows: &[usize]) -> Result<Html> {
        let pairs = self.pairs(rows)?;
        let header = std::iter::once("column".into())
            .chain(rows.iter().flat_map(|&row| [self.name(row), "rebuilt".into()]));
        let line = |column: usize| {
            let cells = (0..rows.len()).flat_map(|at| {
                pairs.each_ref().map(|data| self.shown(column, data.rows.cell(at, column)))
            });
            std::iter::once(self.data.schema.name(column)).chain(cells).collect()
        };
        Ok(table(&Vec::from_iter(
            std::iter::once(header.collect()).chain((0..self.data.rows.columns()).map(line)),
        )))
    }

    /// Of a series or a sequence its first feature, and otherwise all the columns in their order.
    fn curves(&self, rows: &[usize]) -> Result<Html> {
        let (pairs, schema) = (self.pairs(rows)?, &self.data.schema);
        let stride = if schema.shape.len() == 2 { schema.shape[1] } else { 1 };
        let value = match &schema.framing {
            Some(Framing::Series { step, .. }) => chart::caption(&step.name(0)),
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

    fn culprits(&self, rows: &[usize], errors: &[f64]) -> Result<Html> {
        let reason = |&Culprit { column, observed, expected }: &Culprit| {
            format!(
                "{} is {}, expected {}",
                self.data.schema.name(column),
                self.shown(column, observed),
                self.shown(column, expected)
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
        Ok(table(&crate::util::text::without_empty_columns(lines.collect())))
    }
}
