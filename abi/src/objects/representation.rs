//! Data representations: what a datatype is in a file, and converting data to and from that.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use rankwise_core::{Buffer, zeroed_copy_buffer};
use rankwise_datatype::Layout;
use rankwise_io::Direction;

use super::definition::External32;
use super::{Datatype, Definition, Part};
use crate::api::type_constructors::rebuild;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::integer::Width;
use crate::pointer::Callback;
use crate::{Abi, lock};

type Convert<H, Count> =
    unsafe extern "C" fn(memory: *const u8, H, Count, file: *mut u8, position: isize, state: usize) -> c_int;
type Extent<H> = unsafe extern "C" fn(H, extent: *mut isize, state: usize) -> c_int;

/// A datatype is rebuilt by recursion.
const DEEPEST: usize = 200;

/// The program's functions for a representation, and its `extra_state`.
pub(crate) struct UserRepresentation {
    pub(crate) name: Vec<u8>,
    pub(crate) read: Callback,
    pub(crate) write: Callback,
    pub(crate) extent: Callback,
    pub(crate) state: usize,
    /// That of the conversions' counts.
    pub(crate) width: Width,
}

#[derive(Clone)]
pub(crate) enum Representation {
    Native,
    /// It is the native one.
    Internal,
    External32,
    User(Arc<UserRepresentation>),
}

static REGISTERED: Mutex<Vec<Representation>> = Mutex::new(Vec::new());

fn check(code: c_int, callback: &str) -> Result {
    ensure!(code == 0, Conversion, "the data representation's {callback} function returned error code {code}");
    Ok(())
}

impl Representation {
    fn find_among(registered: &[Self], name: &[u8]) -> Option<Self> {
        [Self::Native, Self::Internal, Self::External32].iter().chain(registered).find(|it| it.name() == name).cloned()
    }

    pub(crate) fn find(name: &[u8]) -> Result<Self> {
        let (found, name) = (Self::find_among(&lock(&REGISTERED), name), String::from_utf8_lossy(name));
        found.ok_or_else(|| {
            error!(UnsupportedDatarep, "no data representation is called {name:?}; use \"native\" or \"external32\"")
        })
    }

    pub(crate) fn register(new: UserRepresentation) -> Result {
        let mut registered = lock(&REGISTERED);
        let is_new = Self::find_among(&registered, &new.name).is_none();
        ensure!(is_new, DupDatarep, "a data representation is called {:?} already", String::from_utf8_lossy(&new.name));
        registered.push(Self::User(new.into()));
        Ok(())
    }

    pub(crate) fn name(&self) -> &[u8] {
        match self {
            Self::Native => b"native",
            Self::Internal => b"internal",
            Self::External32 => b"external32",
            Self::User(user) => &user.name,
        }
    }

    /// Whether data changes on its way in this direction.
    pub(crate) fn converts(&self, direction: Direction) -> bool {
        match self {
            Self::Native | Self::Internal => false,
            Self::External32 => true,
            Self::User(user) => if direction == Direction::Read { user.read } else { user.write }.address != 0,
        }
    }

    /// A datatype as it lies in the file. Displacements that count elements scale with those, and those in bytes do not.
    pub(crate) fn layout_of<A: Abi>(&self, datatype: &Part) -> Result<Arc<Layout>> {
        match self {
            Self::Native | Self::Internal => Ok(datatype.definition.layout.clone()),
            _ => self.rebuilt::<A>(datatype, 0, &mut HashMap::new()),
        }
    }

    fn rebuilt<A: Abi>(
        &self,
        datatype: &Part,
        depth: usize,
        known: &mut HashMap<usize, Arc<Layout>>,
    ) -> Result<Arc<Layout>> {
        let (definition, key) = (&datatype.definition, Arc::as_ptr(&datatype.definition).addr());
        if let Some(layout) = known.get(&key) {
            return Ok(layout.clone());
        }
        ensure!(
            depth < DEEPEST,
            Type,
            "the datatype nests over {DEEPEST} deep, which only the native representation takes"
        );
        let layout = match (&definition.external32, &definition.contents, self, datatype.predefined) {
            (External32::Basic(..), _, Self::User(user), Some(handle)) => {
                Layout::bytes(user.extent_of::<A>(handle)?)?.into()
            }
            (&External32::Basic(_, size), ..) => Layout::bytes(size)?.into(),
            (_, None, ..) => definition.layout.clone(),
            (_, Some(contents), ..) => {
                let parts = contents.parts.iter().map(|part| self.rebuilt::<A>(part, depth + 1, known));
                rebuild::<A>(contents, &parts.collect::<Result<Vec<_>>>()?)?
            }
        };
        Ok(known.entry(key).or_insert(layout).clone())
    }

    /// What the file gets for `data`, which has `len` bytes there.
    ///
    /// # Safety
    /// The buffer contract.
    pub(crate) unsafe fn to_file<A: Abi>(
        &self,
        data: Buffer,
        datatype: Handle<A, Datatype>,
        len: usize,
    ) -> Result<Vec<u8>> {
        // SAFETY: the caller keeps the buffer readable.
        unsafe {
            let Self::User(user) = self else {
                return datatype.get()?.definition.to_external32(data.count, &data.packed_copy()?);
            };
            let mut file = zeroed_copy_buffer(len)?;
            user.convert(Direction::Write, data, datatype, &mut file).map(|()| file)
        }
    }

    /// Stores what was read of the `len` bytes that `data` has in the file. Returns the packed bytes that this has filled.
    ///
    /// # Safety
    /// The buffer contract, for an output.
    pub(crate) unsafe fn to_memory<A: Abi>(
        &self,
        data: Buffer,
        (datatype, definition): (Handle<A, Datatype>, &Definition),
        (file, len): (&mut [u8], usize),
    ) -> Result<usize> {
        // SAFETY: the caller keeps the buffer writable, and no more than its bytes are stored.
        unsafe {
            let Self::User(user) = self else {
                let packed = definition.to_native(file)?;
                return Ok(data.unpack(packed.as_ptr(), packed.len()).map(|()| packed.len())?);
            };
            // The program's function gets whole elements of the datatype.
            let each = len.checked_div(data.count).unwrap_or(0);
            let data = Buffer { count: file.len().checked_div(each).unwrap_or(0), ..data };
            user.convert(Direction::Read, data, datatype, &mut file[..data.count * each])?;
            Ok(data.bytes()?)
        }
    }
}

impl UserRepresentation {
    fn extent_of<A: Abi>(&self, datatype: usize) -> Result<usize> {
        let mut extent = 0;
        // SAFETY: the callback has this type, and MPI requires it to stay valid.
        let code =
            unsafe { self.extent.required::<Extent<A::Handle>>()?(A::handle(datatype), &raw mut extent, self.state) };
        check(code, "extent")?;
        usize::try_from(extent)
            .map_err(|_| error!(Conversion, "the data representation's extent function gave {extent}"))
    }

    /// Converts between `data` and all of `file`, in pieces whose numbers of basic elements fit an `int`.
    ///
    /// # Safety
    /// The buffer contract.
    unsafe fn convert<A: Abi>(
        &self,
        direction: Direction,
        data: Buffer,
        datatype: Handle<A, Datatype>,
        file: &mut [u8],
    ) -> Result {
        let Some(each) = file.len().checked_div(data.count).filter(|&each| each > 0) else { return Ok(()) };
        ensure!(
            !data.needs_staging()?,
            Buffer,
            "a conversion function takes neither GPU memory nor an array with gaps"
        );
        let callback = if direction == Direction::Read { self.read } else { self.write };
        let items = data.layout.basic_elements(data.layout.size()).unwrap_or(1).max(1);
        let (handle, step) = (A::handle(datatype.bits()), (c_int::MAX as usize / items).max(1));
        for (index, piece) in file.chunks_mut(step.saturating_mul(each)).enumerate() {
            let (count, position) = ((piece.len() / each * items) as isize, (index * step * items) as isize);
            let (memory, piece) = (data.base, piece.as_mut_ptr());
            // SAFETY: the callback has the type of its width, and both buffers hold these elements.
            let code = unsafe {
                match self.width {
                    Width::Large => {
                        callback.required::<Convert<_, isize>>()?(memory, handle, count, piece, position, self.state)
                    }
                    Width::Plain => {
                        let count = count
                            .try_into()
                            .map_err(|_| error!(ValueTooLarge, "use MPI_Register_datarep_c for this datatype"))?;
                        callback.required::<Convert<_, c_int>>()?(memory, handle, count, piece, position, self.state)
                    }
                }
            };
            check(code, "conversion")?;
        }
        Ok(())
    }
}
