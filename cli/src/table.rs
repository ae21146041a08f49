//! Columns of text.

/// `rows` under `titles`, each column as wide as its widest cell. Those at the indices in `numeric`
/// are set to the right.
pub fn table<const N: usize>(titles: [&str; N], numeric: &[usize], rows: &[[String; N]]) -> String {
    let titles = titles.map(String::from);
    let rows = || [&titles].into_iter().chain(rows);
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if numeric.contains(&column) {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows().map(line).collect()
}
