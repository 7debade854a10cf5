//! Attribute caching, for any kind of object. No lock is held while a callback runs.

mod keyval;
mod value;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use self::keyval::{AttributeCallbacks, Keyval, ObjectKind};
pub use self::value::{Value, ValueType};
use crate::error::Result;

#[derive(Clone)]
struct Attribute {
    keyval: Arc<Keyval>,
    value: Value,
    /// Whether some call is running its delete callback, which no other call may then do.
    is_being_deleted: bool,
}

impl Attribute {
    fn is_live_under(&self, keyval: i32) -> bool {
        self.keyval.number == keyval && !self.is_being_deleted
    }
}

/// The attributes of one object. `object` in a method is that object's handle, which is passed on to the callbacks.
pub struct Attributes {
    kind: ObjectKind,
    /// Oldest first.
    list: Mutex<Vec<Attribute>>,
}

impl Attributes {
    /// An empty set, for an object of this kind.
    pub fn new(kind: ObjectKind) -> Self {
        Self { kind, list: Mutex::default() }
    }

    fn list(&self) -> MutexGuard<'_, Vec<Attribute>> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The attribute's value as the `wanted` type, if it is set.
    pub fn get(&self, keyval: i32, wanted: ValueType) -> Result<Option<usize>> {
        let value = self.list().iter().rfind(|it| it.keyval.number == keyval).map(|it| it.value.read_as(wanted));
        value.map_or_else(|| Keyval::find_for(self.kind, keyval).map(|_| None), |value| Ok(Some(value)))
    }

    /// Sets an attribute, after deleting the one that has its key.
    pub fn set(&self, object: usize, keyval: i32, value: Value) -> Result<()> {
        let found = Keyval::find_for(self.kind, keyval)?;
        loop {
            self.delete(object, keyval)?;
            let mut list = self.list();
            // Another thread may have set it meanwhile.
            if !list.iter().any(|it| it.is_live_under(keyval)) {
                list.push(Attribute { keyval: found, value, is_being_deleted: false });
                return Ok(());
            }
        }
    }

    /// Deletes an attribute, if it is set. If its callback fails, the attribute stays.
    pub fn delete(&self, object: usize, keyval: i32) -> Result<()> {
        let found = Keyval::find_for(self.kind, keyval)?;
        let mark = |it: &mut Attribute| {
            it.is_being_deleted = true;
            it.value.clone()
        };
        let Some(value) = self.list().iter_mut().find(|it| it.is_live_under(keyval)).map(mark) else { return Ok(()) };
        let deleted = found.callbacks.delete(object, keyval, &value);
        let mut list = self.list();
        let is_marked =
            |it: &Attribute| it.keyval.number == keyval && it.value.pointer() == value.pointer() && it.is_being_deleted;
        let index = list.iter().position(is_marked).expect("only the call that has marked an attribute removes it");
        if deleted.is_ok() {
            list.remove(index);
        } else {
            list[index].is_being_deleted = false;
        }
        deleted
    }

    /// Deletes them all, newest first.
    pub fn clear(&self, object: usize) -> Result<()> {
        let newest = || self.list().iter().rfind(|it| !it.is_being_deleted).map(|it| it.keyval.number);
        while let Some(keyval) = newest() {
            self.delete(object, keyval)?;
        }
        Ok(())
    }

    /// Gives a duplicate of the object those that the callbacks copy.
    pub fn copy_to(&self, object: usize, duplicate: &Self) -> Result<()> {
        let originals = self.list().clone();
        for original in originals.into_iter().filter(|it| !it.is_being_deleted) {
            if let Some(value) = original.keyval.callbacks.copy(object, original.keyval.number, &original.value)? {
                duplicate.list().push(Attribute { value, ..original });
            }
        }
        Ok(())
    }
}
