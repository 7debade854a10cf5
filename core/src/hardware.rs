//! The parts of a host that a process is bound to, and splitting a communicator by them.

use std::collections::HashSet;
use std::path::Path;

use rankwise_device::{CPU_FOLDER, topology_ids};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::comm::Comm;
use crate::comm_create::internal;
use crate::error::Result;
use crate::info::Info;

/// The name of each resource, which is hwloc's, and the others that MPICH takes for it. Larger ones come first.
const NAMES: [(&str, &[&str]); 8] = [
    ("mpi_shared_memory", &["machine"]),
    ("hwloc://Package", &["socket"]),
    ("hwloc://NUMANode", &["numa"]),
    ("hwloc://L3Cache", &["l3", "l3dcache", "l3ucache"]),
    ("hwloc://L2Cache", &["l2", "l2dcache", "l2ucache"]),
    ("hwloc://L1Cache", &["l1", "l1dcache", "l1ucache"]),
    ("hwloc://Core", &[]),
    ("hwloc://PU", &["hwthread", "cpu"]),
];

/// For each resource, a number for the one instance on its host that a process is bound within, or [`SEVERAL`]. The first
/// is the number of the host.
type Place = [i64; NAMES.len()];
const SEVERAL: i64 = -1;

/// A kind of hardware that processes may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource(usize);

impl Resource {
    /// The memory of a host.
    pub const SHARED_MEMORY: Self = Self(0);

    /// The one with this name, in any case, with or without `hwloc://`.
    pub fn named(name: &[u8]) -> Option<Self> {
        let bare = |name: &str| name.trim().to_lowercase().replace("hwloc://", "");
        let name = bare(&String::from_utf8_lossy(name));
        NAMES.iter().position(|(own, others)| bare(own) == name || others.contains(&&*name)).map(Self)
    }

    /// Its name in an info object.
    pub fn name(self) -> &'static str {
        NAMES[self.0].0
    }

    /// `MPI_Get_hw_resource_info`: whether this thread is bound within one instance of each.
    pub fn bindings() -> Info {
        let info = Info::default();
        NAMES.iter().zip(own_place(0)).for_each(|(&(name, _), at)| info.set(name, (at != SEVERAL).to_string()));
        info
    }
}

/// The place of one hardware thread. What sysfs does not describe counts as several.
fn place_of_cpu(root: &Path, cpu: usize) -> Place {
    let [package, node, l3, l2, l1, core] = topology_ids(root, cpu);
    [Some(0), package, node, l3, l2, l1, core, Some(cpu as i64)].map(|it| it.unwrap_or(SEVERAL))
}

fn place_among(root: &Path, cpus: impl Iterator<Item = usize>, host: u32) -> Place {
    let common =
        |one: Place, other: Place| std::array::from_fn(|at| if one[at] == other[at] { one[at] } else { SEVERAL });
    let places = cpus.map(|cpu| place_of_cpu(root, cpu));
    let mut place = places.reduce(common).unwrap_or([SEVERAL; _]);
    place[0] = host.into();
    place
}

fn own_place(host: u32) -> Place {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    place_among(Path::new(CPU_FOLDER), (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)), host)
}

/// What a process shares `resource` with, if it is bound within one instance.
fn instance_of(place: &Place, Resource(index): Resource) -> Option<[i64; 2]> {
    (place[index] != SEVERAL).then_some([place[0], place[index]])
}

/// The hosts if there are several. Otherwise, of the resources that keep some of the processes apart, the one with the fewest
/// instances among those that leave the fewest processes out.
fn largest_that_divides(places: &[Place]) -> Option<Resource> {
    let ranked = (0..NAMES.len()).map(Resource).filter_map(|resource| {
        let instances = Vec::from_iter(places.iter().filter(|it| it[0] != SEVERAL).map(|it| instance_of(it, resource)));
        let (left_out, parts) =
            (instances.iter().filter(|it| it.is_none()).count(), HashSet::<_>::from_iter(&instances).len());
        (parts > 1).then_some(((left_out, parts), resource))
    });
    ranked.min_by_key(|&(rank, _)| rank).map(|(_, resource)| resource)
}

/// How a rank takes part in `MPI_Comm_split_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HardwareSplit {
    /// It wants no communicator.
    Absent,
    /// It joins those that are bound within the same instance of this resource.
    Guided(Resource),
    /// The same, for the largest resource that makes the communicator smaller.
    Unguided,
}

impl Comm {
    /// `MPI_Comm_split_type`. A rank that is not bound within one instance of the resource gets nothing.
    pub fn split_by_hardware(&self, split: HardwareSplit, key: i32) -> Result<Option<(Self, Resource)>> {
        let host = self.device().node_of(self.device().me());
        let own = match split {
            HardwareSplit::Absent => [SEVERAL; _],
            HardwareSplit::Guided(Resource::SHARED_MEMORY) => [host.into(); _],
            _ => own_place(host),
        };
        let mut places = internal::allgather(self.all_processes(), own)?;
        // A process of another job has another label for its host.
        for (place, &process) in
            places.iter_mut().zip(self.all_processes().peers()).filter(|(place, _)| place[0] != SEVERAL)
        {
            place[0] = self.device().node_of(process).into();
        }
        let resource = match split {
            HardwareSplit::Absent => None,
            HardwareSplit::Guided(resource) => Some(resource),
            HardwareSplit::Unguided => largest_that_divides(&places),
        };
        let color = resource.and_then(|resource| {
            let own = instance_of(&own, resource)?;
            places.iter().position(|place| instance_of(place, resource) == Some(own))
        });
        Ok(self.split(color.map(|first| first as u32), key)?.zip(resource))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Two packages, each of two NUMA nodes with an L3 cache, two cores and four hardware threads.
    fn two_sockets() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for cpu in 0..16 {
            let core = cpu % 8;
            let files = [
                ("topology/core_siblings_list".into(), format!("{}-{}\n", core / 4 * 4, core / 4 * 4 + 3)),
                ("topology/thread_siblings_list".into(), format!("{core},{}\n", core + 8)),
                (format!("node{}/cpulist", core / 2), String::new()),
                ("cache/index2/level".into(), "2\n".into()),
                ("cache/index2/shared_cpu_list".into(), format!("{core},{}\n", core + 8)),
                ("cache/index3/level".into(), "3\n".into()),
                ("cache/index3/shared_cpu_list".into(), format!("{}-{}\n", core / 2 * 2, core / 2 * 2 + 1)),
            ];
            for (name, text) in files {
                let path = root.path().join(format!("cpu{cpu}/{name}"));
                fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, text)).unwrap();
            }
        }
        root
    }

    #[test]
    fn an_unguided_split_goes_down_one_level_at_a_time() {
        let root = two_sockets();
        let place = |cpus: &[usize], host| place_among(root.path(), cpus.iter().copied(), host);
        assert_eq!(place(&[6, 7, 14], 9), [9, 4, 3, 6, SEVERAL, SEVERAL, SEVERAL, SEVERAL]);
        let chosen = |bindings: &[(&[usize], u32)]| {
            let places = Vec::from_iter(bindings.iter().map(|&(cpus, host)| place(cpus, host)));
            largest_that_divides(&places).map(Resource::name)
        };
        assert_eq!(chosen(&[(&[0], 0), (&[4], 0), (&[0], 2)]), Some("mpi_shared_memory"));
        assert_eq!(chosen(&[(&[0], 0), (&[2], 0), (&[4], 0)]), Some("hwloc://Package"));
        assert_eq!(chosen(&[(&[0], 0), (&[1], 0), (&[2, 3], 0)]), Some("hwloc://NUMANode"));
        assert_eq!(chosen(&[(&[0], 0), (&[1, 9], 0)]), Some("hwloc://L2Cache"));
        assert_eq!(chosen(&[(&[0], 0), (&[8], 0)]), Some("hwloc://PU"));
        assert_eq!(chosen(&[(&[0, 4], 0), (&[0, 4], 0)]), None);
    }
}
