//! Reading a tuning file. Like MPICH's reader, it allows comments and trailing commas.

use std::hash::Hasher;
use std::sync::Arc;

use fnv::FnvHasher;
use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use rankwise_cvars::{Kind, nearest};

use super::condition::{Condition, Grammar, selectable};
use super::{Decision, Leaf, Node, Tuning};
use crate::registry::ParamKind;
use crate::select::{Choice, ChoiceKind};
use crate::{Collective, Form, Param, Scope};

/// The largest file.
pub(crate) const MAX_BYTES: u64 = 4 << 20;
/// The most conditions on the way to an algorithm.
const MAX_DEPTH: usize = 32;
/// The most characters of a key that a message quotes.
const QUOTED_CHARS: usize = 120;
/// MPICH's parameters for algorithms that always fall back here.
const UNUSED_PARAMETERS: [&str; 5] =
    ["ccl", "topo_overhead", "topo_diff_groups", "topo_diff_switches", "topo_same_switches"];

impl Tuning {
    /// Parses a file's contents, or says where they are wrong.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() as u64 > MAX_BYTES {
            return Err(format!("a tuning file may have at most {} MiB", MAX_BYTES >> 20));
        }
        let text = rankwise_cvars::decode_text(bytes);
        let json = jsonc_parser::parse_to_ast(&text, &Default::default(), &Default::default()).map_err(|error| {
            format!("line {}, column {}: {}", error.line_display(), error.column_display(), error.kind())
        })?;
        let Some(Value::Object(top)) = &json.value else {
            return Err("line 1: a tuning file is one JSON object, such as {\"collective=bcast\": {...}}".into());
        };
        let mut parser = Parser {
            grammar: Grammar::new(),
            selectable: selectable().collect(),
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
            path: Vec::new(),
            warnings: Vec::new(),
            digest: FnvHasher::default(),
        };
        let root = parser.node(top)?;
        Ok(Self { root, warnings: parser.warnings, digest: parser.digest.finish() })
    }
}

struct Parser {
    grammar: Grammar,
    selectable: Vec<(String, Collective, Form)>,
    line_ends: Vec<usize>,
    /// The conditions that enclose the present key.
    path: Vec<(Condition, Arc<str>)>,
    warnings: Vec<String>,
    digest: FnvHasher,
}

/// A key with its value.
struct Member<'a> {
    /// As written.
    text: &'a str,
    /// In lower case, without spaces.
    key: String,
    line: usize,
    value: &'a Object<'a>,
}

fn remark(line: usize, key: &str, text: &str) -> String {
    format!("line {line}, key {:?}: {text}", key.chars().take(QUOTED_CHARS).collect::<String>())
}

impl Member<'_> {
    fn remark(&self, text: &str) -> String {
        remark(self.line, self.text, text)
    }
}

impl Parser {
    fn member<'a>(&mut self, property: &'a ObjectProp<'a>) -> Result<Member<'a>, String> {
        let (text, line) = (property.name.as_str(), self.line_ends.partition_point(|&end| end < property.start()) + 1);
        let Value::Object(value) = &property.value else {
            return Err(remark(
                line,
                text,
                "its value must be an object; write settings in the key, as in \"k=4\": {}",
            ));
        };
        let key = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        self.digest.write(format!("{}:{key};", self.path.len()).as_bytes());
        Ok(Member { text, key, line, value })
    }

    fn node(&mut self, object: &Object) -> Result<Node, String> {
        let mut branches: Vec<(Condition, Node)> = Vec::new();
        for property in &object.properties {
            let member = self.member(property)?;
            if let Some(name) = member.key.strip_prefix("algorithm=") {
                if object.properties.len() > 1 {
                    return Err(member.remark("an algorithm must be the only key in its object; put it under \"any\""));
                }
                return Ok(Node(Decision::Leaf(Arc::new(self.leaf(&member, name)?))));
            }
            if member.key.starts_with("composition=") {
                return Err(member.remark("compositions belong to MPICH's device files; name an \"algorithm=\" here"));
            }
            let condition = self.grammar.parse(&member.key).map_err(|problem| member.remark(&problem))?;
            if branches.last().is_some_and(|(before, _)| *before == Condition::Any) {
                return Err(member.remark("it follows a catch-all and can never match; move the catch-all to the end"));
            }
            if self.path.len() == MAX_DEPTH {
                return Err(member.remark(&format!("conditions may be nested at most {MAX_DEPTH} deep")));
            }
            if let Some((collective, _)) =
                self.collective().filter(|&(collective, _)| condition.could_split(collective))
            {
                self.warnings
                    .push(member.remark(&format!("skipped, since the ranks of one {collective} may differ in it")));
            }
            self.path.push((condition, member.key.as_str().into()));
            branches.push((condition, self.node(member.value)?));
            self.path.pop();
        }
        Ok(Node(Decision::Branches(branches)))
    }

    /// The collective that the present key is under.
    fn collective(&self) -> Option<(Collective, Form)> {
        self.path.iter().find_map(|(condition, _)| match *condition {
            Condition::Collective(collective, form) => Some((collective, form)),
            _ => None,
        })
    }

    fn leaf(&mut self, member: &Member, name: &str) -> Result<Leaf, String> {
        let (collective, form, choices) = self.algorithm(name).map_err(|problem| member.remark(&problem))?;
        // MPICH's own file gives the scans their algorithms between groups too, where they never run.
        let is_unreachable = |(condition, _): &(Condition, _)| matches!(*condition, Condition::Scope(scope) if choices[scope as usize].is_none());
        if collective.runs_between_groups() && self.path.iter().any(is_unreachable) {
            self.warnings.push(member.remark("ignored, since the algorithm is for the other comm_type"));
        }
        let path = self.path.iter().map(|(_, key)| key.clone()).collect();
        let mut leaf = Leaf { collective, form, choices, params: Vec::new(), line: member.line, path };
        self.parameters(member.value, &mut leaf)?;
        Ok(leaf)
    }

    /// The meaning of `mpir_<collective>_<scope>_<name>`.
    fn algorithm(&self, name: &str) -> Result<(Collective, Form, [Option<Choice>; 2]), String> {
        const SHAPE: &str = "write it as MPIR_<Collective>_<intra, inter or allcomm>_<name>";
        let scopes = [("_intra_", &[Scope::Intra][..]), ("_inter_", &[Scope::Inter]), ("_allcomm_", &Scope::ALL)];
        let name = name.strip_prefix("mpir_").ok_or(SHAPE)?;
        let ((stem, value), scopes) =
            scopes.into_iter().find_map(|(infix, scopes)| Some((name.split_once(infix)?, scopes))).ok_or(SHAPE)?;
        let Some(&(_, collective, form)) = self.selectable.iter().find(|(known, ..)| known == stem) else {
            let known = self.selectable.iter().map(|(known, ..)| known.as_str());
            return Err(format!("no such collective; the nearest is {}", nearest(stem, known).unwrap_or_default()));
        };
        if let Some((outer, outer_form)) = self.collective().filter(|&outer| outer != (collective, form)) {
            return Err(format!("this is an algorithm of {stem}, under \"collective={}\"", outer_form.name_of(outer)));
        }
        let choices = Scope::ALL
            .map(|scope| ChoiceKind { collective, form, scope }.parse(value).filter(|_| scopes.contains(&scope)));
        if choices == [None; 2] {
            return Err(format!(
                "no such algorithm; use {}",
                ChoiceKind { collective, form, scope: scopes[0] }.valid()
            ));
        }
        Ok((collective, form, choices))
    }

    /// Reads a leaf's parameters, which may stand side by side or each inside the last.
    fn parameters(&mut self, object: &Object, leaf: &mut Leaf) -> Result<(), String> {
        for property in &object.properties {
            let member = self.member(property)?;
            let (name, text) = member.key.split_once('=').unwrap_or((&member.key, ""));
            let algorithms = leaf.choices.iter().flatten().filter_map(|choice| choice.algorithm());
            let own: Vec<_> = algorithms.flat_map(|algorithm| algorithm.row.knobs).map(|knob| knob.param).collect();
            if let Some(&param) = own.iter().find(|param| param.tuning_key() == Some(name)) {
                let kind = ParamKind { param, default: 0 };
                let value = kind
                    .parse(text)
                    .ok_or_else(|| member.remark(&format!("not a valid value; use {}", kind.valid())))?;
                leaf.params.push((param, value));
            } else if !UNUSED_PARAMETERS.contains(&name) {
                let known = || Param::ALL.into_iter().filter_map(Param::tuning_key);
                if !known().any(|known| known == name) {
                    let nearest = nearest(name, known()).unwrap_or_default();
                    return Err(member.remark(&format!("no such parameter; the nearest is {nearest}")));
                }
                self.warnings.push(member.remark("ignored, since the algorithm has no such parameter"));
            }
            self.parameters(member.value, leaf)?;
        }
        Ok(())
    }
}
