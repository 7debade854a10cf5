//! Fitting the host's shared memory to the process's resource limits, and naming the one that it runs into.

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::MAX_SLOT_RINGS;
use crate::error::Error;

/// Under a limit on address space, the segment takes no more than one part in this many, unless it needs more for one
/// slot ring.
const ADDRESS_SHARE: u64 = 4;

/// How many slot rings each process gets, where the areas take `areas_len` bytes and one slot ring for each process
/// `row_len`.
pub(super) fn slot_rings(areas_len: usize, row_len: usize) -> Result<usize, Error> {
    let [file_size, address_space] = [Resource::Fsize, Resource::As].map(|resource| getrlimit(resource).current);
    slot_rings_within([areas_len, row_len].map(|len| len as u64), file_size, address_space)
}

fn slot_rings_within(
    [areas_len, row_len]: [u64; 2],
    file_size: Option<u64>,
    address_space: Option<u64>,
) -> Result<usize, Error> {
    // The segment is a file, and the kernel kills a process that sizes one past the limit.
    if let Some(limit) = file_size.filter(|&limit| limit < areas_len + row_len) {
        return Err(Error::Setup(format!(
            "this host's ranks need {} KiB of shared memory, which counts as a file, and the limit on a file's size is {} KiB; \
             raise it with `ulimit -f`, or else set MPIR_CVAR_NOLOCAL=1 to do without shared memory",
            (areas_len + row_len).div_ceil(1 << 10),
            limit >> 10
        )));
    }
    let most = file_size.into_iter().chain(address_space.map(|limit| limit / ADDRESS_SHARE)).min().unwrap_or(u64::MAX);
    Ok((most.saturating_sub(areas_len) / row_len).clamp(1, MAX_SLOT_RINGS as u64) as usize)
}

/// What to do about an error that means a limit has been reached.
pub(crate) fn remedy(errno: Errno) -> Option<String> {
    let limit = |resource| getrlimit(resource).current;
    Some(match (errno, limit(Resource::As), limit(Resource::Nofile)) {
        (Errno::NOMEM, Some(bytes), _) => {
            format!("the limit on address space is {} KiB; raise it with `ulimit -v`", bytes >> 10)
        }
        (Errno::NOMEM | Errno::NOBUFS | Errno::NOSPC, ..) => "give the job more memory".to_owned(),
        // Files on their way through a socket count against the same limit.
        (Errno::MFILE | Errno::TOOMANYREFS, _, Some(files)) => {
            format!("the limit on open files is {files}; raise it with `ulimit -n`")
        }
        (Errno::FBIG, ..) => "shared memory counts as a file, so raise the limit with `ulimit -f`".to_owned(),
        (Errno::NFILE, ..) => "raise the system's limit on open files, fs.file-max".to_owned(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tighter_limit_sets_the_number_of_slot_rings() {
        let rings = |file_size, address_space| slot_rings_within([1000, 100], file_size, address_space).ok();
        assert_eq!(rings(None, None), Some(MAX_SLOT_RINGS));
        assert_eq!([1099, 1100, 1599].map(|limit| rings(Some(limit), None)), [None, Some(1), Some(5)]);
        assert_eq!([100, 4 * 1300].map(|limit| rings(Some(1599), Some(limit))), [Some(1), Some(3)]);
    }
}
