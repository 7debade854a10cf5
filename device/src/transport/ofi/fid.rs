//! Ownership of libfabric's objects, and calls through their tables.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};

use libfabric_sys::{self as sys, Library};

/// Calls `(*object).table->function(object, ...)`, as libfabric's inline wrappers do. Use inside `unsafe`.
macro_rules! call {
    ($object:expr, $table:ident.$function:ident($($argument:expr),* $(,)?)) => {{
        let object = $object;
        // Providers fill their tables, if only with a function that returns -FI_ENOSYS.
((*(*object).$table).$function.unwrap_unchecked())(object.cast(), $($argument),*)
    }};
}
pub(super) use call;

/// libfabric's words for an error code of either sign.
pub(super) fn describe(library: &Library, code: i64) -> String {
    // SAFETY: fi_strerror takes any code and returns a static string.
    unsafe { text((library.strerror)(code.unsigned_abs() as i32)) }.to_owned()
}

/// # Safety
/// `string` is null, or a C string that outlives `'a`.
pub(super) unsafe fn text<'a>(string: *const c_char) -> &'a str {
    // SAFETY: a string that is not null is terminated, and outlives the result.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_str().ok()).flatten().unwrap_or("")
}

/// An open object, closed when dropped. `T` is one of the `fid_*` structures, all of which begin with a `fid`.
pub(super) struct Fid<T>(NonNull<T>);

// SAFETY: the domain is opened for `FI_THREAD_DOMAIN`: any thread may use it, one at a time, as the device's lock sees to.
unsafe impl<T> Send for Fid<T> {}

impl<T> Fid<T> {
    /// Takes the object that `open` stores, or returns its error code.
    ///
    /// # Safety
    /// Where `open` returns 0, it has stored null or an open object that nothing else owns.
    pub(super) unsafe fn open(open: impl FnOnce(*mut *mut T) -> i32) -> Result<Self, i32> {
        let mut object = ptr::null_mut();
        match open(&raw mut object) {
            // rxm reports success, and stores no domain, when its collective helper is filtered out.
            // SAFETY: it is null, or an open object that nothing else owns.
            0 => unsafe { Self::adopt(object) }.ok_or(-sys::FI_ENODATA),
            code => Err(code),
        }
    }

    /// Takes `object`, unless it is null.
    ///
    /// # Safety
    /// It is null, or an open object that nothing else owns.
    pub(super) unsafe fn adopt(object: *mut T) -> Option<Self> {
        NonNull::new(object).map(Self)
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub(super) fn fid(&self) -> *mut sys::fid {
        self.raw().cast()
    }

    pub(super) fn bind<U>(&self, other: &Fid<U>, flags: u64) -> i32 {
        // SAFETY: both objects are open.
        unsafe { call!(self.fid(), ops.bind(other.fid(), flags)) }
    }

    /// Closes it, or gives it back if other objects are still bound to it.
    pub(super) fn close_unless_busy(self) -> Option<Self> {
        let this = std::mem::ManuallyDrop::new(self);
        // SAFETY: the object is open, and is not used again unless it has stayed so.
        (unsafe { call!(this.fid(), ops.close()) } == -sys::FI_EBUSY).then(|| std::mem::ManuallyDrop::into_inner(this))
    }

    pub(super) fn enable(&self) -> i32 {
        // SAFETY: the object is open, and this command takes no argument.
        unsafe { call!(self.fid(), ops.control(sys::FI_ENABLE as i32, ptr::null_mut())) }
    }
}

impl<T> Drop for Fid<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and this is its one owner.
        let code = unsafe { call!(self.fid(), ops.close()) };
        if code != 0 {
            tracing::debug!(code, object = std::any::type_name::<T>(), "fi_close failed");
        }
    }
}

/// One `fi_info` with all its attributes, or a list of them.
pub(super) struct Info {
    raw: NonNull<sys::fi_info>,
    pub(super) library: &'static Library,
}

// SAFETY: it is plain heap data with one owner.
unsafe impl Send for Info {}

/// What a provider does not say is empty or 0.
#[derive(Default)]
pub(super) struct AdapterInfo<'a> {
    pub(super) name: &'a str,
    pub(super) pci: Option<sys::fi_pci_attr>,
    pub(super) bits_per_second: usize,
    pub(super) mtu: usize,
}

impl Clone for Info {
    fn clone(&self) -> Self {
        // SAFETY: it is a live entry of this library.
        unsafe { Self::copy(self.library, self.raw()) }
    }
}

macro_rules! attributes {
    ($($name:ident: $field:ident $type:ident,)*) => {$(
        pub(super) fn $name(&self) -> &sys::$type {
            // SAFETY: fi_dupinfo and fi_getinfo allocate every attribute structure, and `self` owns them.
            unsafe { &*self.get().$field }
        }
    )*};
}

impl Info {
    /// A copy of one entry, or empty hints if it is null.
    ///
    /// # Safety
    /// `entry` is null or a live `fi_info` of this library.
    unsafe fn copy(library: &'static Library, entry: *const sys::fi_info) -> Self {
        // SAFETY: `fi_dupinfo` takes null or a live entry, and only reads it.
        Self { raw: NonNull::new(unsafe { (library.dupinfo)(entry) }).expect("memory for one fi_info"), library }
    }

    /// The reliable, connectionless endpoints with `capabilities` that ask for nothing that we cannot give.
    pub(super) fn search(library: &'static Library, capabilities: u64) -> Vec<Self> {
        // SAFETY: null asks for empty hints.
        let hints = unsafe { Self::copy(library, ptr::null()) };
        let mut found = ptr::null_mut();
        // SAFETY: the hints and their attributes are ours alone, and the list that comes back is walked before it is freed.
        unsafe {
            let wanted = &mut *hints.raw();
            wanted.caps = capabilities;
            wanted.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2 | sys::FI_ASYNC_IOV | sys::FI_RX_CQ_DATA;
            (*wanted.ep_attr).type_ = sys::FI_EP_RDM;
            let domain = &mut *wanted.domain_attr;
            domain.threading = sys::FI_THREAD_DOMAIN;
            domain.resource_mgmt = sys::FI_RM_ENABLED;
            domain.data_progress = sys::FI_PROGRESS_MANUAL;
            domain.mr_mode = sys::FI_MR_LOCAL
                | sys::FI_MR_VIRT_ADDR
                | sys::FI_MR_ALLOCATED
                | sys::FI_MR_PROV_KEY
                | sys::FI_MR_ENDPOINT;
            let version = (library.version)().min(sys::NEWEST_API_VERSION);
            if (library.getinfo)(version, ptr::null(), ptr::null(), 0, hints.raw(), &raw mut found) != 0 {
                return Vec::new();
            }
            let list = NonNull::new(found).map(|raw| Self { raw, library });
            let entries =
                std::iter::successors(list.as_ref().map(|list| list.raw), |entry| NonNull::new(entry.as_ref().next));
            entries.map(|entry| Self::copy(library, entry.as_ptr())).collect()
        }
    }

    pub(super) fn raw(&self) -> *mut sys::fi_info {
        self.raw.as_ptr()
    }

    pub(super) fn get(&self) -> &sys::fi_info {
        // SAFETY: `self` owns it.
        unsafe { self.raw.as_ref() }
    }

    attributes! {
        transmit: tx_attr fi_tx_attr,
        receive: rx_attr fi_rx_attr,
        endpoint: ep_attr fi_ep_attr,
        domain: domain_attr fi_domain_attr,
        fabric: fabric_attr fi_fabric_attr,
    }

    /// Such as `tcp` or `verbs;ofi_rxm`.
    pub(super) fn provider(&self) -> &str {
        // SAFETY: `self` owns the string.
        unsafe { text(self.fabric().prov_name) }
    }

    /// The adapter or network interface.
    pub(super) fn interface(&self) -> &str {
        // SAFETY: `self` owns the string.
        unsafe { text(self.domain().name) }
    }

    /// The provider's name for the network, which for IP is the subnet.
    pub(super) fn network(&self) -> &str {
        // SAFETY: `self` owns the string.
        unsafe { text(self.fabric().name) }
    }

    /// The address that an endpoint would have, in the provider's format.
    pub(super) fn source_address(&self) -> &[u8] {
        let sys::fi_info { src_addr, src_addrlen, .. } = *self.get();
        // SAFETY: `self` owns the address, which is that long.
        if src_addr.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(src_addr.cast(), src_addrlen) } }
    }

    /// What the provider says of the adapter behind it.
    pub(super) fn adapter(&self) -> AdapterInfo<'_> {
        // SAFETY: `self` owns the description and its parts, each of which may be null. A PCI bus has PCI attributes.
        unsafe {
            let Some(nic) = self.get().nic.as_ref() else { return AdapterInfo::default() };
            let (link, bus) = (nic.link_attr.as_ref(), nic.bus_attr.as_ref());
            AdapterInfo {
                name: nic.device_attr.as_ref().map_or("", |device| text(device.name)),
                pci: bus.filter(|bus| bus.bus_type == sys::FI_BUS_PCI).map(|bus| bus.attr.pci),
                bits_per_second: link.map_or(0, |link| link.speed),
                mtu: link.map_or(0, |link| link.mtu),
            }
        }
    }

    /// Gives the endpoint that is opened from this an authorization key.
    pub(super) fn set_auth_key(&mut self, key: &[u8]) {
        // SAFETY: `self` owns the attributes. `fi_freeinfo` frees the key with `free`, so it comes from `malloc`.
        unsafe {
            let (attributes, copy) = (&mut *self.get().ep_attr, libc::malloc(key.len()).cast::<u8>());
            assert!(!copy.is_null(), "memory for one key");
            copy.copy_from_nonoverlapping(key.as_ptr(), key.len());
            libc::free(attributes.auth_key.cast());
            (attributes.auth_key, attributes.auth_key_size) = (copy, key.len());
        }
    }

    pub(super) fn has(&self, capabilities: u64) -> bool {
        self.get().caps & capabilities == capabilities
    }

    /// Bits of a tag that are ours to use. Providers keep the highest for themselves.
    pub(super) fn tag_mask(&self) -> u64 {
        u64::MAX.checked_shr(self.endpoint().mem_tag_format.leading_zeros().max(16)).unwrap_or(0)
    }

    pub(super) fn needs(&self, mr_mode: i32) -> bool {
        self.domain().mr_mode & mr_mode != 0
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: it came from this library, and this is its one owner.
        unsafe { (self.library.freeinfo)(self.raw()) }
    }
}
