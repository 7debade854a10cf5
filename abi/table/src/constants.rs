//! Reads `constants.txt`.

use crate::Column;

pub(crate) struct Constant {
    pub(crate) name: String,
    pub(crate) c_type: String,
    /// For each ABI that has it, a C integer literal or the name of a symbol.
    values: [Option<String>; 2],
}

impl Constant {
    pub(crate) fn value(&self, column: Column) -> Option<&str> {
        self.values[column as usize].as_deref()
    }

    pub(crate) fn is_universal(&self) -> bool {
        self.values.iter().all(Option::is_some)
    }
}

/// Each section's title and constants.
pub(crate) fn sections() -> Vec<(&'static str, Vec<Constant>)> {
    let parse = |row: &String| {
        let [name, c_type, mpich, standard] = row.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("constants.txt: `{row}` does not have four cells")
        };
        let values = [mpich, standard].map(|value| (value != "-").then(|| value.into()));
        Constant { name: name.into(), c_type: c_type.into(), values }
    };
    let sections = crate::sections(include_str!("../data/constants.txt"));
    sections.iter().map(|(title, rows)| (*title, rows.iter().map(parse).collect())).collect()
}
