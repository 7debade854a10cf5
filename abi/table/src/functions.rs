//! Reads `functions.txt`.

pub(crate) struct Section {
    pub(crate) module: &'static str,
    pub(crate) title: &'static str,
    /// The functions that each row stands for.
    pub(crate) rows: Vec<Vec<Function>>,
}

#[derive(Clone)]
pub(crate) struct Function {
    /// The name without `MPI_`.
    pub(crate) name: String,
    pub(crate) implementation: String,
    pub(crate) returns: String,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) is_variadic: bool,
    /// Which form this is, if its implementation serves several.
    pub(crate) form: Option<Form>,
}

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone)]
pub(crate) struct Parameter {
    /// The whole C declaration.
    pub(crate) declaration: String,
    pub(crate) name: String,
    /// The type without `const`, stars and brackets.
    pub(crate) base: String,
    pub(crate) passing: Passing,
    pub(crate) is_const: bool,
    pub(crate) is_used: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passing {
    Value,
    Pointer,
    Array,
}

pub(crate) fn sections() -> Vec<Section> {
    let parse = |(heading, rows): (&'static str, Vec<String>)| {
        let (module, title) = heading.split_once(": ").expect("functions.txt: a heading is `[module: Title]`");
        let forms = |row: &String| forms(row).unwrap_or_else(|| panic!("functions.txt: cannot read `{row}`"));
        Section { module, title, rows: rows.iter().map(forms).collect() }
    };
    crate::sections(include_str!("../data/functions.txt")).into_iter().map(parse).collect()
}

fn forms(row: &str) -> Option<Vec<Function>> {
    let (head, rest) = row.split_once('(')?;
    let (parameters, words) = rest.split_once(')')?;
    let (returns, name) = head.split_once(' ').unwrap_or(("int", head));
    let declarations = parameters.split(',').map(str::trim).filter(|text| !matches!(*text, "" | "..."));
    let first = Function {
        name: name.into(),
        implementation: name.to_lowercase(),
        returns: returns.into(),
        parameters: declarations.map(parameter).collect::<Option<_>>()?,
        is_variadic: parameters.ends_with("..."),
        form: (!words.is_empty()).then_some(Form::Blocking),
    };

    let mut functions = vec![first.clone()];
    for word in words.split_whitespace() {
        let (name, form) = match word {
            "I" => (format!("I{}", first.implementation), Form::Nonblocking),
            "init" | "init+info" => (format!("{name}_init"), Form::Persistent),
            _ => return None,
        };
        let mut parameters = first.parameters.clone();
        parameters.retain(|parameter| parameter.name != "status");
        if word == "init+info" {
            parameters.push(parameter("~MPI_Info info")?);
        }
        parameters.push(parameter("MPI_Request *request")?);
        functions.push(Function { name, form: Some(form), parameters, ..first.clone() });
    }
    Some(functions)
}

fn parameter(text: &str) -> Option<Parameter> {
    let declaration = text.trim_start_matches('~');
    let (base, declarator) = declaration.trim_start_matches("const ").split_once(' ')?;
    let (name, passing, inner) = match declarator.split_once("[]") {
        Some((name, inner)) => (name, Passing::Array, inner),
        None if declarator.starts_with('*') => (declarator.trim_start_matches('*'), Passing::Pointer, ""),
        None => (declarator, Passing::Value, ""),
    };
    Some(Parameter {
        declaration: declaration.into(),
        name: name.into(),
        base: format!("{base}{inner}"),
        passing,
        is_const: declaration.starts_with("const "),
        is_used: !text.starts_with('~'),
    })
}
