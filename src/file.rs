//! Files that hold one array, of which each rank reads and writes blocks.

use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fmt, ops};

use rankwise_core::{self as core, ensure};
use rankwise_datatype::{Dimension, Layout, Order};
use rankwise_io::{self as io, Access, Direction, Mode, Position, View};

use crate::{Class, Communicator, Element, Error, Result, element, universe};

/// A file that the ranks of a communicator have open. It holds the bytes of an array's elements in row-major order, and
/// nothing else, so any number of ranks can read what any other number has written.
///
/// All its calls but [`len`](Self::len) are collectives. Dropping it closes it on this rank alone, and loses any error.
///
#[doc = example!(
    "# let path = std::env::temp_dir().join(format!(\"rankwise-{}\", std::os::unix::process::parent_id()));"
    "let mut file = world.create_file(&path)?;"
    "file.write_block(&[2, size], &[0..2, rank..rank + 1], &[rank, 10 + rank])?;"
    "let mut second_row = vec![0; size];"
    "file.read_block(&[2, size], &[1..2, 0..size], &mut second_row)?;"
    "assert_eq!(second_row, Vec::from_iter(10..10 + size));"
    "file.close()?;"
    "# let _ = std::fs::remove_file(path);"
)]
pub struct File<T> {
    io: io::File,
    element: PhantomData<T>,
}

impl Communicator {
    fn open_as<T>(&mut self, path: &Path, mode: Mode) -> Result<File<T>> {
        Ok(File { io: io::File::open(self.parent()?, path.as_os_str().as_bytes(), mode, None)?, element: PhantomData })
    }

    /// Opens a [`File`] for reading. This is a collective.
    ///
    #[doc = example!("assert_eq!(world.open_file::<f64>(\"no such file\").unwrap_err().class(), rankwise::Class::NoSuchFile);")]
    pub fn open_file<T: Element>(&mut self, path: impl AsRef<Path>) -> Result<File<T>> {
        self.open_as(path.as_ref(), Mode { read: true, ..Mode::default() })
    }

    /// Opens a [`File`] for writing and reading, and empties it if it exists. This is a collective.
    pub fn create_file<T: Element>(&mut self, path: impl AsRef<Path>) -> Result<File<T>> {
        let file = self.open_as(path.as_ref(), Mode { read: true, write: true, create: true, ..Mode::default() })?;
        file.io.set_size(0).map(|()| file)
    }
}

fn view_of<T: Element>(shape: &[usize], block: &[ops::Range<usize>], len: usize) -> Result<View> {
    ensure!(
        shape.len() == block.len(),
        Dims,
        "the array has {} dimensions, but the block {}",
        shape.len(),
        block.len()
    );
    let dimension =
        |(&size, range): (&usize, &ops::Range<usize>)| Dimension { size, subsize: range.len(), start: range.start };
    let dimensions = Vec::from_iter(shape.iter().zip(block).map(dimension));
    let layout = Layout::bytes(element::size::<T>()).and_then(|it| Layout::subarray(&dimensions, Order::RowMajor, &it));
    let layout = layout.map_err(|error| Error::new(Class::Arg, error))?;
    let elements = layout.size() / element::size::<T>();
    ensure!(elements == len, Count, "the block has {elements} elements, but the slice {len}");
    View::new(0, element::size::<T>(), layout.into())
}

impl<T: Element> File<T> {
    /// # Safety
    /// The buffer contract.
    unsafe fn access(&mut self, direction: Direction, view: Result<View>, data: core::Buffer) -> Result<usize> {
        universe::require_job()?;
        self.io.set_view(view, b"native", None)?;
        // SAFETY: the caller keeps the buffer.
        unsafe { self.io.access(Access { direction, position: Position::At(0), is_collective: true }, Ok(data)) }
    }

    /// Writes `data` as a `block` of an array of this `shape`. The block is a range of indices in each dimension, and may be
    /// empty. If any rank's arguments are wrong, all ranks get an error.
    pub fn write_block(&mut self, shape: &[usize], block: &[ops::Range<usize>], data: &[T]) -> Result<()> {
        // SAFETY: `data` is borrowed until the call returns.
        unsafe { self.access(Direction::Write, view_of::<T>(shape, block, data.len()), element::input(data)) }.map(drop)
    }

    /// The reverse of [`write_block`](Self::write_block). It is an error if the file ends within the block.
    pub fn read_block(&mut self, shape: &[usize], block: &[ops::Range<usize>], into: &mut [T]) -> Result<()> {
        let (view, wanted) = (view_of::<T>(shape, block, into.len()), size_of_val(into));
        // SAFETY: `into` is borrowed until the call returns, and any bytes are a `T`.
        let found = unsafe { self.access(Direction::Read, view, element::output(into)) }?;
        ensure!(
            found == wanted,
            Io,
            "the file ends after {found} of the block's {wanted} bytes; check the array's shape"
        );
        Ok(())
    }

    /// The number of whole elements in the file. Other ranks' writes are sure to count only after a [`sync`](Self::sync).
    #[expect(clippy::len_without_is_empty, reason = "as for `std::fs::Metadata`")]
    pub fn len(&self) -> Result<usize> {
        Ok(self.io.size()? as usize / element::size::<T>())
    }

    /// Waits until what all ranks have written is on the storage device.
    pub fn sync(&mut self) -> Result<()> {
        universe::require_job().and_then(|()| self.io.sync())
    }

    /// Closes it on all ranks, and returns any error that the file system has held back.
    pub fn close(self) -> Result<()> {
        universe::require_job().and_then(|()| self.io.close())
    }
}

impl<T> fmt::Debug for File<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use crate::Class;

    const SHAPE: [usize; 3] = [7, 50, 31];

    fn values([rows, columns, layers]: &[Range<usize>; 3]) -> Vec<u32> {
        let lines =
            rows.clone().flat_map(|row| columns.clone().map(move |column| (row * SHAPE[1] + column) * SHAPE[2]));
        lines.flat_map(|line| layers.clone().map(move |layer| (line + layer) as u32)).collect()
    }

    #[test]
    fn an_array_from_three_ranks_is_read_on_two() {
        crate::testing::run(3, |world| {
            let (rank, mut id) = (world.rank(), [std::process::id()]);
            world.bcast(&mut id, 0)?;
            let path = std::env::temp_dir().join(format!("rankwise-array-{}", id[0]));
            let share = |axis: usize, ranks: usize| SHAPE[axis] * rank / ranks..SHAPE[axis] * (rank + 1) / ranks;

            let (mut file, block) = (world.create_file(&path)?, [0..7, 0..50, share(2, 3)]);
            file.write_block(&SHAPE, &block, &values(&block))?;
            let wrong = file.write_block(&SHAPE, &[0..0, 0..0, 30 * rank..30 * rank], &[]);
            assert_eq!(wrong.unwrap_err().class(), Class::Arg);
            file.close()?;

            let Some(mut pair) = world.split((rank < 2).then_some(0), 0)? else { return Ok(()) };
            let (mut file, block) = (pair.open_file::<u32>(&path)?, [0..7, share(1, 2), 0..31]);
            let mut read = vec![0; values(&block).len()];
            file.read_block(&SHAPE, &block, &mut read)?;
            assert_eq!((read, file.len()?), (values(&block), SHAPE.iter().product()));
            assert_eq!(file.read_block(&[2, 20_000], &[1..2, 0..1], &mut [0]).unwrap_err().class(), Class::Io);
            file.close()?;
            let _ = std::fs::remove_file(path);
            Ok(())
        });
    }
}
