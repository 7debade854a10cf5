//! Reads `functions.txt`.

use crate::Column;

/// The types that differ in a large-count form: what the table calls each, and what it is without and with `_c`.
const SIZED: [[&str; 3]; 3] =
    [["COUNT", "int", "MPI_Count"], ["DISP", "int", "MPI_Aint"], ["BYTES", "MPI_Aint", "MPI_Count"]];

/// What the names of MPICH's private functions begin with.
const PRIVATE_PREFIX: &str = "MPII_";

pub(crate) struct Section {
    pub(crate) module: &'static str,
    pub(crate) title: &'static str,
    pub(crate) functions: Vec<Function>,
}

impl Section {
    pub(crate) fn is_supported(&self) -> bool {
        self.module != "unsupported"
    }
}

/// A function, together with its large-count form if it has one.
#[derive(Clone)]
pub(crate) struct Function {
    /// The name with its prefix.
    pub(crate) name: String,
    pub(crate) implementation: String,
    /// What it returns, if not an error code.
    pub(crate) returns: Option<String>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) is_variadic: bool,
    /// Which form this is, if its implementation serves several.
    pub(crate) form: Option<Form>,
    /// Whether the implementation takes a [`Width`].
    pub(crate) takes_width: bool,
    /// Whether the header has it, as well as the library.
    pub(crate) is_declared: bool,
    pub(crate) is_mpichs: bool,
    /// Whether it has MPI-1's types in Fortran.
    pub(crate) is_mpi_1: bool,
    /// The function through which Fortran calls it.
    pub(crate) by_hand: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// The plain function, or its large-count form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Width {
    Plain = 1,
    Large = 2,
}

#[derive(Clone)]
pub(crate) struct Parameter {
    declaration: String,
    pub(crate) name: String,
    /// The table's type without `const`, stars and brackets.
    pub(crate) base: String,
    pub(crate) passing: Passing,
    /// How many stars its declarator has.
    pub(crate) stars: usize,
    pub(crate) is_const: bool,
    pub(crate) is_used: bool,
    pub(crate) is_optional: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passing {
    Value,
    Pointer,
    Array,
}

impl Function {
    /// Whether it is exported a second time, with `P` before its name, for profilers.
    pub(crate) fn has_pmpi_name(&self) -> bool {
        !self.name.starts_with(PRIVATE_PREFIX)
    }

    /// Each width that it has, with its name in that width.
    pub(crate) fn widths(&self) -> impl Iterator<Item = (Width, String)> + use<> {
        let has_large_form = self.parameters.iter().any(|parameter| parameter.base(Width::Large) != parameter.base);
        let large = has_large_form.then(|| (Width::Large, format!("{}_c", self.name)));
        [(Width::Plain, self.name.clone())].into_iter().chain(large)
    }
}

impl Parameter {
    /// The C type without `const`, stars and brackets.
    pub(crate) fn base(&self, width: Width) -> &str {
        SIZED.iter().find(|row| row[0] == self.base).map_or(&self.base, |row| row[width as usize])
    }

    /// The whole C declaration.
    pub(crate) fn declaration(&self, width: Width) -> String {
        let declaration = self.declaration.replacen(&self.base, self.base(width), 1);
        // GCC warns that a sentinel such as `MPI_STATUSES_IGNORE` is too small for an array, but not for a pointer.
        let takes_sentinel = self.name == "array_of_statuses" || self.name.ends_with("weights");
        if takes_sentinel {
            declaration.replace(&format!("{}[]", self.name), &format!("*{}", self.name))
        } else {
            declaration
        }
    }
}

pub(crate) fn sections(column: Column) -> Vec<Section> {
    let parse = |(heading, rows): (&'static str, Vec<String>)| {
        let (module, title) = heading.split_once(": ").expect("functions.txt: a heading is `[module: Title]`");
        let forms = |row: &String| forms(row).unwrap_or_else(|| panic!("functions.txt: cannot read `{row}`"));
        let functions = rows.iter().flat_map(forms).filter(|function| column == Column::Mpich || !function.is_mpichs);
        Section { module, title, functions: functions.collect() }
    };
    let sections = crate::sections(include_str!("../data/functions.txt")).into_iter().map(parse);
    sections.filter(|section| !section.functions.is_empty()).collect()
}

/// The sections as programs see them, without the functions that only the library has.
pub(crate) fn declared_sections(column: Column) -> Vec<Section> {
    let mut sections = sections(column);
    sections.iter_mut().for_each(|section| section.functions.retain(|function| function.is_declared));
    sections.retain(|section| !section.functions.is_empty());
    sections
}

fn forms(row: &str) -> Option<Vec<Function>> {
    let (head, rest) = row.split_once('(')?;
    let (parameters, words) = rest.split_once(')')?;
    let (returns, name) = head.split_once(' ').map_or((None, head), |(returns, name)| (Some(returns.into()), name));
    let declarations = parameters.split(',').map(str::trim).filter(|text| !matches!(*text, "" | "..."));
    let extension = name.strip_prefix("MPIX_").or(name.strip_prefix(PRIVATE_PREFIX));
    let mut first = Function {
        name: if extension.is_some() { name.into() } else { format!("MPI_{name}") },
        implementation: extension.unwrap_or(name).to_lowercase(),
        returns,
        parameters: declarations.map(parameter).collect::<Option<_>>()?,
        is_variadic: parameters.ends_with("..."),
        form: None,
        takes_width: false,
        is_declared: !name.starts_with(PRIVATE_PREFIX),
        is_mpichs: extension.is_some(),
        is_mpi_1: false,
        by_hand: None,
    };

    let mut others = Vec::new();
    for word in words.split_whitespace() {
        match word {
            "I" => others.push((format!("MPI_I{}", name.to_lowercase()), Form::Nonblocking, false)),
            "init" | "init+info" => others.push((format!("MPI_{name}_init"), Form::Persistent, word != "init")),
            "width" => first.takes_width = true,
            "mpich" => first.is_mpichs = true,
            "undeclared" => first.is_declared = false,
            "mpi-1" => first.is_mpi_1 = true,
            _ if let Some(name) = word.strip_prefix("fortran=") => first.by_hand = Some(name.into()),
            _ => first.implementation = word.strip_prefix('=')?.into(),
        }
    }
    first.form = (!others.is_empty()).then_some(Form::Blocking);

    let mut functions = vec![first.clone()];
    for (name, form, takes_info) in others {
        let mut parameters = first.parameters.clone();
        parameters.retain(|parameter| parameter.name != "status");
        if takes_info {
            parameters.push(parameter("~MPI_Info info")?);
        }
        parameters.push(parameter("MPI_Request *request")?);
        functions.push(Function { name, form: Some(form), parameters, ..first.clone() });
    }
    Some(functions)
}

fn parameter(text: &str) -> Option<Parameter> {
    let declaration = text.trim_start_matches(['~', '?']);
    let (base, declarator) = declaration.trim_start_matches("const ").split_once(' ')?;
    let (name, passing, inner) = match declarator.split_once("[]") {
        Some((name, inner)) => (name, Passing::Array, inner),
        None if declarator.starts_with('*') => (declarator, Passing::Pointer, ""),
        None => (declarator, Passing::Value, ""),
    };
    Some(Parameter {
        declaration: declaration.into(),
        name: name.trim_start_matches('*').into(),
        base: format!("{base}{inner}"),
        passing,
        stars: name.matches('*').count(),
        is_const: declaration.starts_with("const "),
        is_used: !text.starts_with('~'),
        is_optional: text.starts_with('?'),
    })
}
