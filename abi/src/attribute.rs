//! Attributes, and the keys that programs create for them. No lock is held while a callback runs.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, Weak};

use crate::error::{Error, Result, error};
use crate::handle::{Handle, Object};
use crate::pointer::Callback;
use crate::{Abi, Kind, lifecycle, lock};

type Copy<H> = unsafe extern "C" fn(H, c_int, state: usize, value: usize, copy: *mut usize, flag: *mut c_int) -> c_int;
type Delete<H> = unsafe extern "C" fn(H, c_int, value: usize, state: usize) -> c_int;

/// `MPI_COMM_DUP_FN` and its kin in the standard ABI. In MPICH's they are a real function.
const DUPLICATE: usize = 1;
/// Both ABIs' predefined keys are far from the numbers that start here.
const FIRST_KEY: c_int = 0x1000;

/// A key, which lives until the program has freed it and no attribute has it.
pub(crate) struct Key {
    number: c_int,
    kind: Kind,
    copy: Callback,
    delete: Callback,
    state: usize,
}

/// A key that may still live, and the program's hold on it.
struct Registered {
    key: Weak<Key>,
    hold: Option<Arc<Key>>,
}

static KEYS: Mutex<BTreeMap<c_int, Registered>> = Mutex::new(BTreeMap::new());

fn unknown(number: c_int) -> Error {
    error!(Keyval, "{number:#x} is no key that the program has created for this kind of object, or it has been freed")
}

impl Key {
    pub(crate) fn create(kind: Kind, copy: Callback, delete: Callback, state: usize) -> Result<c_int> {
        lifecycle::running()?;
        let mut keys = lock(&KEYS);
        keys.retain(|_, registered| registered.key.strong_count() > 0);
        let number = keys.last_key_value().map_or(FIRST_KEY, |(number, _)| number + 1);
        let key = Arc::new(Self { number, kind, copy, delete, state });
        keys.insert(number, Registered { key: Arc::downgrade(&key), hold: Some(key) });
        Ok(number)
    }

    pub(crate) fn free(kind: Kind, number: c_int) -> Result {
        Self::find(kind, number)?;
        // MPICH lets a key be freed again while attributes keep it alive.
        lock(&KEYS).entry(number).and_modify(|registered| registered.hold = None);
        Ok(())
    }

    fn find(kind: Kind, number: c_int) -> Result<Arc<Self>> {
        let key = lock(&KEYS).get(&number).and_then(|registered| registered.key.upgrade());
        key.filter(|key| key.kind == kind).ok_or_else(|| unknown(number))
    }

    fn copied<H>(&self, owner: H, value: usize) -> Result<Option<usize>> {
        if self.copy.address == DUPLICATE {
            return Ok(Some(value));
        }
        // SAFETY: the key is for this kind of handle.
        let Some(function) = (unsafe { self.copy.optional::<Copy<H>>() }) else { return Ok(None) };
        let (mut copy, mut flag) = (0, 0);
        // SAFETY: the program vouches for its function.
        let code = unsafe { function(owner, self.number, self.state, value, &raw mut copy, &raw mut flag) };
        Error::of_callback(code, "function that copies an attribute").map(|()| (flag != 0).then_some(copy))
    }

    fn deleted<H>(&self, owner: H, value: usize) -> Result {
        // SAFETY: the key is for this kind of handle, and the program vouches for its function.
        let code =
            unsafe { self.delete.optional::<Delete<H>>().map(|delete| delete(owner, self.number, value, self.state)) };
        Error::of_callback(code.unwrap_or(0), "function that deletes an attribute")
    }
}

#[derive(Clone)]
struct Attribute {
    key: Arc<Key>,
    value: usize,
    /// Whether some call is running its delete callback, which no other may then do.
    is_leaving: bool,
}

impl Attribute {
    fn stays_under(&self, number: c_int) -> bool {
        self.key.number == number && !self.is_leaving
    }
}

/// An object's attributes, oldest first. Each method takes the handle of that object.
#[derive(Default)]
pub(crate) struct Attributes(Mutex<Vec<Attribute>>);

impl Attributes {
    pub(crate) fn get<A: Abi, T: Object>(&self, _: Handle<A, T>, number: c_int) -> Result<Option<usize>> {
        let value = lock(&self.0).iter().rfind(|it| it.key.number == number).map(|it| it.value);
        value.map_or_else(|| Key::find(T::KIND, number).map(|_| None), |value| Ok(Some(value)))
    }

    pub(crate) fn set<A: Abi, T: Object>(&self, owner: Handle<A, T>, number: c_int, value: usize) -> Result {
        let key = Key::find(T::KIND, number)?;
        loop {
            self.delete(owner, number)?;
            let mut all = lock(&self.0);
            // Another thread may have set it meanwhile.
            if !all.iter().any(|it| it.stays_under(number)) {
                all.push(Attribute { key, value, is_leaving: false });
                return Ok(());
            }
        }
    }

    /// If its callback fails, the attribute stays.
    pub(crate) fn delete<A: Abi, T: Object>(&self, owner: Handle<A, T>, number: c_int) -> Result {
        let key = Key::find(T::KIND, number)?;
        let claim = |it: &mut Attribute| {
            it.is_leaving = true;
            it.value
        };
        let Some(value) = lock(&self.0).iter_mut().find(|it| it.stays_under(number)).map(claim) else { return Ok(()) };
        let deleted = key.deleted(owner, value);
        let mut all = lock(&self.0);
        let place = all.iter().position(|it| it.key.number == number && it.value == value && it.is_leaving);
        let place = place.expect("only the call that has claimed an attribute removes it");
        if deleted.is_ok() {
            all.remove(place);
        } else {
            all[place].is_leaving = false;
        }
        deleted
    }

    /// Deletes them all, newest first.
    pub(crate) fn clear<A: Abi, T: Object>(&self, owner: Handle<A, T>) -> Result {
        let newest = || lock(&self.0).iter().rfind(|it| !it.is_leaving).map(|it| it.key.number);
        while let Some(number) = newest() {
            self.delete(owner, number)?;
        }
        Ok(())
    }

    /// Gives a duplicate of the object those that the callbacks copy.
    pub(crate) fn copy_to<A: Abi, T: Object>(&self, owner: Handle<A, T>, duplicate: &Self) -> Result {
        let originals = lock(&self.0).clone();
        for original in originals.into_iter().filter(|it| !it.is_leaving) {
            if let Some(value) = original.key.copied(owner, original.value)? {
                lock(&duplicate.0).push(Attribute { value, ..original });
            }
        }
        Ok(())
    }
}
