//! The keys that programs create for attributes. They belong to the process.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::Value;
use crate::error::{Class, Error, Result};

/// Every ABI's predefined keys are far from the numbers that start here.
const FIRST_NUMBER: i32 = 0x1000;

/// The kinds of object that have attributes. A key is for one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    /// Communicators.
    Comm,
    /// Datatypes.
    Datatype,
    /// Windows.
    Window,
}

/// The program's functions for a key. Each takes the handle of the attribute's object, and the key's number.
pub trait AttributeCallbacks: Any + Send + Sync {
    /// The value for a duplicate of the object, if that gets one.
    fn copy(&self, object: usize, keyval: i32, value: &Value) -> Result<Option<Value>>;

    /// Tells the program that the attribute is being deleted.
    fn delete(&self, object: usize, keyval: i32, value: &Value) -> Result<()>;
}

/// A key, which lives until the program has freed it and no attribute has it.
pub struct Keyval {
    pub(super) number: i32,
    kind: ObjectKind,
    pub(super) callbacks: Box<dyn AttributeCallbacks>,
}

struct Registered {
    keyval: Weak<Keyval>,
    /// The program's reference, until it frees the key.
    handle: Option<Arc<Keyval>>,
}

fn registry() -> MutexGuard<'static, BTreeMap<i32, Registered>> {
    static KEYVALS: Mutex<BTreeMap<i32, Registered>> = Mutex::new(BTreeMap::new());
    KEYVALS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Keyval {
    /// Creates a key, and returns its number.
    pub fn create(kind: ObjectKind, callbacks: impl AttributeCallbacks) -> i32 {
        let mut all = registry();
        all.retain(|_, registered| registered.keyval.strong_count() > 0);
        let number = all.last_key_value().map_or(FIRST_NUMBER, |(number, _)| number + 1);
        let keyval = Arc::new(Self { number, kind, callbacks: Box::new(callbacks) });
        all.insert(number, Registered { keyval: Arc::downgrade(&keyval), handle: Some(keyval) });
        number
    }

    /// Drops the program's reference. As in MPICH, a key can be freed again while attributes keep it alive.
    pub fn free(kind: ObjectKind, number: i32) -> Result<()> {
        let _dropped_without_the_lock = Self::find_for(kind, number)?;
        registry().entry(number).and_modify(|registered| registered.handle = None);
        Ok(())
    }

    /// The key that has this number, whatever its kind.
    pub fn find(number: i32) -> Option<Arc<Self>> {
        registry().get(&number).and_then(|registered| registered.keyval.upgrade())
    }

    pub(super) fn find_for(kind: ObjectKind, number: i32) -> Result<Arc<Self>> {
        Self::find(number).filter(|keyval| keyval.kind == kind).ok_or_else(|| {
            let problem = "is no key that the program has created for this kind of object, or it has been freed";
            Error::new(Class::Keyval, format_args!("{number:#x} {problem}"))
        })
    }

    /// Its callbacks, if they are a `C`.
    pub fn callbacks<C: AttributeCallbacks>(&self) -> Option<&C> {
        (&*self.callbacks as &dyn Any).downcast_ref()
    }
}
