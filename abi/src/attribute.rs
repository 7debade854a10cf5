//! Attributes, and the keys that programs create for them. No lock is held while a callback runs.

mod value;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock, Weak};

pub(crate) use self::value::{Value, ValueType};
use crate::error::{Error, Result, error};
use crate::handle::{Handle, Object};
use crate::pointer::Callback;
use crate::{Abi, Kind, lifecycle, lock};

type Copy<H> = unsafe extern "C" fn(H, c_int, state: usize, value: usize, copy: *mut usize, flag: *mut c_int) -> c_int;
type Delete<H> = unsafe extern "C" fn(H, c_int, value: usize, state: usize) -> c_int;

/// The functions of MPICH's C++ or Fortran library that call a key's callbacks by that language's convention. Each
/// takes the callback's address first, and the attribute's value as it was stored.
type CopyProxy<H> = unsafe extern "C" fn(
    callback: usize,
    H,
    c_int,
    state: usize,
    ValueType,
    value: usize,
    copy: *mut usize,
    flag: *mut c_int,
) -> c_int;
type DeleteProxy<H> = unsafe extern "C" fn(callback: usize, H, c_int, ValueType, value: usize, state: usize) -> c_int;

struct Proxies {
    copy: Callback,
    delete: Callback,
}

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
    /// Set if the callbacks are not C's.
    proxies: OnceLock<Proxies>,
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
        let key = Arc::new(Self { number, kind, copy, delete, state, proxies: OnceLock::new() });
        keys.insert(number, Registered { key: Arc::downgrade(&key), hold: Some(key) });
        Ok(number)
    }

    pub(crate) fn free(kind: Kind, number: c_int) -> Result {
        Self::find(kind, number)?;
        // MPICH lets a key be freed again while attributes keep it alive.
        lock(&KEYS).entry(number).and_modify(|registered| registered.hold = None);
        Ok(())
    }

    /// Has the callbacks of a key that has just been created, if there is one of this number, called through proxies.
    pub(crate) fn set_proxies(number: c_int, copy: Callback, delete: Callback) {
        if let Some(key) = Self::of_any_kind(number) {
            key.proxies.get_or_init(|| Proxies { copy, delete });
        }
    }

    fn of_any_kind(number: c_int) -> Option<Arc<Self>> {
        lock(&KEYS).get(&number).and_then(|registered| registered.key.upgrade())
    }

    fn find(kind: Kind, number: c_int) -> Result<Arc<Self>> {
        Self::of_any_kind(number).filter(|key| key.kind == kind).ok_or_else(|| unknown(number))
    }

    /// The value for a duplicate of `owner`, if it gets one. It has the type of the original.
    fn copied<H>(&self, owner: H, value: &Value) -> Result<Option<Value>> {
        let (number, state, of) = (self.number, self.state, value.value_type());
        if self.copy.address == DUPLICATE {
            return Ok(Some(Value::new(of, value.bits())));
        }
        // SAFETY: the key is for this kind of handle, so this is the type of a callback that needs no proxy.
        let Some(function) = (unsafe { self.copy.optional::<Copy<H>>() }) else { return Ok(None) };
        // SAFETY: this is the type that `MPII_Keyval_set_proxy` gives the argument.
        let proxy = self.proxies.get().and_then(|proxies| unsafe { proxies.copy.optional::<CopyProxy<H>>() });
        let (mut copy, mut flag) = (0, 0);
        // SAFETY: MPI requires the callback to be valid while its key lives, and both outputs outlive the call.
        let code = unsafe {
            match proxy {
                Some(proxy) => {
                    proxy(self.copy.address, owner, number, state, of, value.bits(), &raw mut copy, &raw mut flag)
                }
                None => function(owner, number, state, value.pointer(), &raw mut copy, &raw mut flag),
            }
        };
        Error::of_callback(code, "function that copies an attribute")?;
        // A C callback that hands back the address of Fortran's integer, as `MPI_COMM_DUP_FN` does, means that integer.
        let bits = if copy == value.pointer() { value.bits() } else { copy };
        Ok((flag != 0).then(|| Value::new(of, bits)))
    }

    fn deleted<H>(&self, owner: H, value: &Value) -> Result {
        let Self { number, state, .. } = *self;
        // SAFETY: the key is for this kind of handle, so this is the type of a callback that needs no proxy.
        let Some(function) = (unsafe { self.delete.optional::<Delete<H>>() }) else { return Ok(()) };
        // SAFETY: this is the type that `MPII_Keyval_set_proxy` gives the argument.
        let proxy = self.proxies.get().and_then(|proxies| unsafe { proxies.delete.optional::<DeleteProxy<H>>() });
        // SAFETY: MPI requires the callback to be valid while its key lives.
        let code = unsafe {
            match proxy {
                Some(proxy) => proxy(self.delete.address, owner, number, value.value_type(), value.bits(), state),
                None => function(owner, number, value.pointer(), state),
            }
        };
        Error::of_callback(code, "function that deletes an attribute")
    }
}

#[derive(Clone)]
struct Attribute {
    key: Arc<Key>,
    value: Value,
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
    pub(crate) fn get<A: Abi, T: Object>(
        &self,
        _: Handle<A, T>,
        number: c_int,
        wanted: ValueType,
    ) -> Result<Option<usize>> {
        let value = lock(&self.0).iter().rfind(|it| it.key.number == number).map(|it| it.value.read_as(wanted));
        value.map_or_else(|| Key::find(T::KIND, number).map(|_| None), |value| Ok(Some(value)))
    }

    pub(crate) fn set<A: Abi, T: Object>(&self, owner: Handle<A, T>, number: c_int, value: Value) -> Result {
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
            it.value.clone()
        };
        let Some(value) = lock(&self.0).iter_mut().find(|it| it.stays_under(number)).map(claim) else { return Ok(()) };
        let deleted = key.deleted(owner, &value);
        let mut all = lock(&self.0);
        let place =
            all.iter().position(|it| it.key.number == number && it.value.pointer() == value.pointer() && it.is_leaving);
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
            if let Some(value) = original.key.copied(owner, &original.value)? {
                lock(&duplicate.0).push(Attribute { value, ..original });
            }
        }
        Ok(())
    }
}
