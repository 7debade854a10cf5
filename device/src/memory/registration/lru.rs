//! Ids in the order of their last use. Every operation takes constant time, and none allocates once the ids are known.

#[derive(Clone, Copy, Default)]
struct Neighbors {
    older: Option<usize>,
    newer: Option<usize>,
}

#[derive(Default)]
pub(super) struct LruList {
    /// By id.
    nodes: Vec<Neighbors>,
    oldest: Option<usize>,
    newest: Option<usize>,
}

impl LruList {
    pub(super) fn oldest(&self) -> Option<usize> {
        self.oldest
    }

    /// Adds an id that is not in the list, as the most recently used.
    pub(super) fn push(&mut self, id: usize) {
        if id >= self.nodes.len() {
            self.nodes.resize(id + 1, Neighbors::default());
        }
        let older = self.newest.replace(id);
        self.nodes[id] = Neighbors { older, newer: None };
        *older.map_or(&mut self.oldest, |older| &mut self.nodes[older].newer) = Some(id);
    }

    /// Removes an id that is in the list.
    pub(super) fn remove(&mut self, id: usize) {
        let Neighbors { older, newer } = self.nodes[id];
        *older.map_or(&mut self.oldest, |older| &mut self.nodes[older].newer) = newer;
        *newer.map_or(&mut self.newest, |newer| &mut self.nodes[newer].older) = older;
    }
}
