//! Aligned columns for a terminal.

use super::one_line;

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut all = vec![header.map(String::from)];
    all.extend(rows.map(|row| row.map(|cell| one_line(&cell))));
    let width = |column: usize| all.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths);
        let text = String::from_iter(cells.map(|(cell, width)| format!("{cell:width$}   ")));
        format!("{}\n", text.trim_end())
    };
    all.iter().map(line).collect()
}
