//! Pixel differences between screenshots, on a grid of square cells.

use std::io::Cursor;

use anyhow::{Context, Result};
use image::{ImageFormat, RgbImage};

use super::{Element, ElementKind, Rectangle};

/// In pixels.
const CELL_SIZE: usize = 4;
/// The largest difference in a colour channel that rounding in the compositor causes.
const CHANNEL_TOLERANCE: u8 = 3;
/// A masked frame is enlarged by this many pixels, for antialiasing and shadows.
const MASK_MARGIN: i32 = 6;
/// The margin around a noisy cell that belongs to no small element.
const CELL_MARGIN: i32 = 24;
/// A difference that only pixels show needs this many cells in which at least half of the pixels differ.
const MIN_DENSE_CELL_COUNT: usize = 3;
const CHANGE_COLOR: [u8; 3] = [230, 0, 90];
const NOISE_COLOR: [u8; 3] = [150, 190, 255];

pub fn decode_png(png: &[u8]) -> Result<RgbImage> {
    Ok(image::load_from_memory_with_format(png, ImageFormat::Png).context("a screenshot is not a PNG")?.into_rgb8())
}

#[derive(Clone)]
pub struct Grid<T> {
    column_count: usize,
    /// Row by row.
    cells: Vec<T>,
}

/// The cells whose differences are noise.
pub type Mask = Grid<bool>;
/// The number of differing pixels in each cell.
pub type DifferenceGrid = Grid<u8>;

impl<T: Clone> Grid<T> {
    fn fill(image: &RgbImage, value: T) -> Self {
        let [column_count, row_count] = [image.width(), image.height()].map(|side| (side as usize).div_ceil(CELL_SIZE));
        Self { column_count, cells: vec![value; column_count * row_count] }
    }

    /// For each row that `frame` touches, the indexes of its cells there.
    fn list_index_ranges(&self, frame: Rectangle) -> impl Iterator<Item = std::ops::Range<usize>> + use<T> {
        let column_count = self.column_count;
        let get_range = |axis: usize, count: usize| {
            let [start, end] = [frame.0[axis], frame.0[axis] + frame.0[axis + 2]].map(|pixels| pixels.max(0) as usize);
            (start / CELL_SIZE).min(count)..end.max(start).div_ceil(CELL_SIZE).min(count)
        };
        let columns = get_range(0, column_count);
        let rows = get_range(1, self.cells.len() / column_count);
        rows.map(move |row| row * column_count + columns.start..row * column_count + columns.end)
    }

    fn get_cell_frame(&self, index: usize) -> Rectangle {
        Rectangle([index % self.column_count, index / self.column_count, 1, 1].map(|cells| (cells * CELL_SIZE) as i32))
    }
}

impl DifferenceGrid {
    /// Has the size of `new`. All pixels differ if `old` has another size.
    pub fn new(old: &RgbImage, new: &RgbImage) -> Self {
        if old.dimensions() != new.dimensions() {
            return Self::fill(new, (CELL_SIZE * CELL_SIZE) as u8);
        }
        let mut grid = Self::fill(new, 0);
        let row_length = 3 * new.width() as usize;
        let rows = old.chunks(row_length).zip(new.chunks(row_length)).enumerate();
        for (y, (old_row, new_row)) in rows.filter(|(_, rows)| rows.0 != rows.1) {
            let spans = old_row.chunks(3 * CELL_SIZE).zip(new_row.chunks(3 * CELL_SIZE)).enumerate();
            for (column, (old_span, new_span)) in spans.filter(|(_, spans)| spans.0 != spans.1) {
                let pixels = old_span.as_chunks::<3>().0.iter().zip(new_span.as_chunks::<3>().0);
                let differing_count = pixels.filter(|(old, new)| are_pixels_different(old, new)).count();
                grid.cells[y / CELL_SIZE * grid.column_count + column] += differing_count as u8;
            }
        }
        grid
    }

    /// Whether a pixel of `frame` differs outside `mask`, or anywhere if `mask` covers all of `frame`.
    pub fn has_difference_in(&self, frame: Rectangle, mask: &Mask) -> bool {
        let list_indexes = || self.list_index_ranges(frame).flatten();
        let is_fully_masked = list_indexes().all(|index| mask.cells[index]);
        list_indexes().any(|index| self.cells[index] > 0 && (is_fully_masked || !mask.cells[index]))
    }

    /// Whether more differs outside `mask` than the antialiasing of an edge.
    pub fn has_dense_difference(&self, mask: &Mask) -> bool {
        let cells = self.cells.iter().zip(&mask.cells);
        let dense_cells =
            cells.filter(|(count, is_masked)| usize::from(**count) * 2 >= CELL_SIZE * CELL_SIZE && !**is_masked);
        dense_cells.count() >= MIN_DENSE_CELL_COUNT
    }
}

fn are_pixels_different(old: &[u8; 3], new: &[u8; 3]) -> bool {
    old[0].abs_diff(new[0]) > CHANNEL_TOLERANCE
        || old[1].abs_diff(new[1]) > CHANNEL_TOLERANCE
        || old[2].abs_diff(new[2]) > CHANNEL_TOLERANCE
}

impl Mask {
    pub fn new(image: &RgbImage) -> Self {
        Self::fill(image, false)
    }

    pub fn add_frames(&mut self, frames: impl IntoIterator<Item = Rectangle>) {
        for frame in frames {
            self.list_index_ranges(frame.expand(MASK_MARGIN)).for_each(|range| self.cells[range].fill(true));
        }
    }

    pub fn remove_frame(&mut self, frame: Rectangle) {
        self.list_index_ranges(frame).for_each(|range| self.cells[range].fill(false));
    }

    pub fn intersects(&self, frame: Rectangle) -> bool {
        self.list_index_ranges(frame).any(|range| self.cells[range].contains(&true))
    }

    /// Masks each differing cell, with the whole element that paints it, since the next difference may be in another
    /// part of that element. Returns the frames that it added.
    pub fn add_differences(&mut self, differences: &DifferenceGrid, elements: &[Element]) -> Vec<Rectangle> {
        let screen_area = (self.cells.len() * CELL_SIZE * CELL_SIZE) as i64;
        let is_candidate =
            |element: &&Element| element.kind == ElementKind::Graphic || element.frame.get_area() < screen_area / 8;
        let mut frames = Vec::new();
        for (index, count) in differences.cells.iter().enumerate() {
            if *count == 0 || self.cells[index] {
                continue;
            }
            let cell_frame = self.get_cell_frame(index);
            let owner_frames = elements.iter().filter(is_candidate).map(|element| element.frame);
            let owner_frame =
                owner_frames.filter(|frame| frame.intersects(cell_frame)).min_by_key(|frame| frame.get_area());
            let frame = owner_frame.unwrap_or(cell_frame.expand(CELL_MARGIN));
            self.add_frames([frame]);
            frames.push(frame);
        }
        frames
    }
}

/// Returns a PNG of `new`, faded, with its changed pixels in red and the differences in `mask` in blue.
pub fn render_difference(old: &RgbImage, new: &RgbImage, differences: &DifferenceGrid, mask: &Mask) -> Result<Vec<u8>> {
    let mut image = new.clone();
    let width = new.width() as usize;
    let samples: &mut [u8] = &mut image;
    for sample in samples.iter_mut() {
        *sample = 192 + *sample / 4;
    }
    let old_pixels = old.as_chunks::<3>().0;
    let new_pixels = new.as_chunks::<3>().0;
    let output_pixels = samples.as_chunks_mut::<3>().0;
    let has_other_size = old.dimensions() != new.dimensions();
    for (cell_index, _) in differences.cells.iter().enumerate().filter(|(_, count)| **count > 0) {
        let color = if mask.cells[cell_index] { NOISE_COLOR } else { CHANGE_COLOR };
        let [left, top, ..] = mask.get_cell_frame(cell_index).0.map(|pixels| pixels as usize);
        for y in top..(top + CELL_SIZE).min(new.height() as usize) {
            for index in y * width + left..y * width + (left + CELL_SIZE).min(width) {
                if has_other_size || are_pixels_different(&old_pixels[index], &new_pixels[index]) {
                    output_pixels[index] = color;
                }
            }
        }
    }
    let mut png = Vec::new();
    image.write_to(&mut Cursor::new(&mut png), ImageFormat::Png)?;
    Ok(png)
}
