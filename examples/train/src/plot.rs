//! Draws the loss curve.

use std::path::Path;

use plotters::prelude::*;
use tensor_core::{Error, Result};

/// Writes an SVG picture of the loss at each step.
pub fn save(path: &Path, losses: &[f32]) -> Result<()> {
    let mut svg = String::new();
    draw(&mut svg, losses).map_err(std::io::Error::other)?;
    std::fs::write(path, svg).map_err(|error| Error::from(error).context(path.display()))
}

fn draw(svg: &mut String, losses: &[f32]) -> std::result::Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let points = (1..).zip(losses.iter().copied()).filter(|(_, loss)| loss.is_finite());
    let highest = points.clone().map(|(_, loss)| loss).fold(1.0, f32::max);
    let area = SVGBackend::with_string(svg, (800, 480)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("Training loss", ("sans-serif", 24))
        .margin(20)
        .x_label_area_size(40)
        .y_label_area_size(50)
        .build_cartesian_2d(0..losses.len().max(1), 0.0..highest)?;
    chart.configure_mesh().max_light_lines(1).x_desc("step").y_desc("cross entropy").draw()?;
    chart.draw_series(LineSeries::new(points, BLUE))?;
    area.present()
}
