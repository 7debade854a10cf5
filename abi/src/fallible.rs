//! Vectors whose length is up to the program, so that running out of memory must be an error and not an abort.

use crate::error::{Result, error};

/// Makes room for `more` entries.
pub(crate) fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result {
    list.try_reserve(more).map_err(|_| {
        let bytes = list.len().saturating_add(more).saturating_mul(size_of::<T>());
        error!(NoMem, "cannot allocate {bytes} bytes; pass shorter arrays, or give the job more memory")
    })
}

pub(crate) fn extend<T>(list: &mut Vec<T>, entries: impl ExactSizeIterator<Item = T>) -> Result {
    reserve(list, entries.len())?;
    list.extend(entries);
    Ok(())
}

pub(crate) fn collect<T>(entries: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    try_collect(entries.map(Ok))
}

/// As [`collect`], for entries that may be errors.
pub(crate) fn try_collect<T>(entries: impl ExactSizeIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    reserve(&mut list, entries.len())?;
    for entry in entries {
        list.push(entry?);
    }
    Ok(list)
}
