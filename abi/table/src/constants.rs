//! Reads `constants.txt`.

use crate::Column;

pub(crate) struct Constant {
    pub(crate) name: String,
    pub(crate) c_type: String,
    /// A C integer literal, or the name of a symbol.
    pub(crate) value: String,
}

/// Each section's title and constants.
pub(crate) fn sections(column: Column) -> Vec<(&'static str, Vec<Constant>)> {
    let parse = |row: &String| {
        let cells: Vec<&str> = row.split_whitespace().collect();
        assert!(cells.len() > 2 + column as usize, "constants.txt: too few cells in `{row}`");
        Constant { name: cells[0].into(), c_type: cells[1].into(), value: cells[2 + column as usize].into() }
    };
    let sections = crate::sections(include_str!("../data/constants.txt"));
    sections.iter().map(|(title, rows)| (*title, rows.iter().map(parse).collect())).collect()
}
