//! Categories. Each variable and each type of event is in one, and none holds another.

use std::cell::Cell;
use std::ffi::c_int;

use rankwise_core::Subject;

use super::events::EVENTS;
use super::{Out, at, describe, find, store, with};
use crate::Abi;
use crate::class::Class;
use crate::error::Result;
use crate::pointer::{ArrayOut, unsigned};

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Settings,
    Variables(Subject),
    Events,
}

const CATEGORIES: [(&str, &str, Content); 5] = [
    ("settings", "The settings, as the environment has them.", Content::Settings),
    ("queues", "The queues in which messages and receives are matched.", Content::Variables(Subject::Queue)),
    ("transports", "What the transports have carried and registered.", Content::Variables(Subject::Transport)),
    ("collectives", "The algorithms that have served collective calls.", Content::Variables(Subject::Collective)),
    ("events", "New communicators, and errors.", Content::Events),
];

/// The indices of a category's control variables, performance variables, events and categories.
fn members(index: c_int) -> Result<[Vec<c_int>; 4]> {
    with(|tools| {
        let &(.., content) = at(&CATEGORIES, index)?;
        let all_if = |is_wanted: bool, count: usize| (0..count as c_int).filter(|_| is_wanted).collect();
        let variables = (0..).zip(&tools.variables).filter(|(_, it)| content == Content::Variables(it.subject));
        Ok([
            all_if(content == Content::Settings, tools.settings.len()),
            variables.map(|(index, _)| index).collect(),
            all_if(content == Content::Events, EVENTS.len()),
            Vec::new(),
        ])
    })
}

fn list(index: c_int, kind: usize, room: c_int, out: ArrayOut<c_int>) -> Result {
    let members = members(index)?;
    out.fill(unsigned(room, "len", Class::Arg)?, members[kind].iter().copied())
}

pub fn t_category_get_num<A: Abi>(count: &Cell<c_int>) -> Result {
    count.set(with(|_| Ok(CATEGORIES.len()))? as c_int);
    Ok(())
}

pub fn t_category_get_index<A: Abi>(name: &[u8], index: &Cell<c_int>) -> Result {
    with(|_| find(&CATEGORIES, |it| it.0.as_bytes() == name, index))
}

pub fn t_category_get_info<A: Abi>(
    index: c_int,
    name: ArrayOut<u8>,
    name_len: Out,
    description: ArrayOut<u8>,
    description_len: Out,
    control_variables: Out,
    performance_variables: Out,
    categories: Out,
) -> Result {
    let counts = members(index)?.map(|it| it.len() as c_int);
    store([(control_variables, counts[0]), (performance_variables, counts[1]), (categories, counts[3])]);
    describe(name, name_len, CATEGORIES[index as usize].0)?;
    describe(description, description_len, CATEGORIES[index as usize].1)
}

pub fn t_category_get_num_events<A: Abi>(index: c_int, count: &Cell<c_int>) -> Result {
    count.set(members(index)?[2].len() as c_int);
    Ok(())
}

pub fn t_category_get_cvars<A: Abi>(index: c_int, room: c_int, out: ArrayOut<c_int>) -> Result {
    list(index, 0, room, out)
}

pub fn t_category_get_pvars<A: Abi>(index: c_int, room: c_int, out: ArrayOut<c_int>) -> Result {
    list(index, 1, room, out)
}

pub fn t_category_get_events<A: Abi>(index: c_int, room: c_int, out: ArrayOut<c_int>) -> Result {
    list(index, 2, room, out)
}

pub fn t_category_get_categories<A: Abi>(index: c_int, room: c_int, out: ArrayOut<c_int>) -> Result {
    list(index, 3, room, out)
}

/// Only performance variables are ever added.
pub fn t_category_changed<A: Abi>(update: &Cell<c_int>) -> Result {
    super::t_pvar_get_num::<A>(update)
}
