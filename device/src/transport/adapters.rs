//! Which kinds of adapter a host has, from sysfs alone. That decides which library is loaded first, and with what variables.

use std::fs;
use std::path::Path;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Adapters {
    /// Any device of the kernel's RDMA subsystem, which EFA and Omni-Path belong to as well.
    pub(crate) has_rdma: bool,
    /// Slingshot.
    pub(crate) has_cxi: bool,
    pub(crate) has_efa: bool,
}

impl Adapters {
    pub(crate) fn here() -> Self {
        Self::in_sysfs(Path::new("/sys"))
    }

    fn in_sysfs(sys: &Path) -> Self {
        let devices = |class: &str| fs::read_dir(sys.join("class").join(class)).into_iter().flatten().flatten();
        // udev names EFA devices after their place on the bus, so only the driver tells them apart.
        let is_efa = |device: fs::DirEntry| {
            fs::read_link(device.path().join("device/driver")).is_ok_and(|driver| driver.ends_with("efa"))
        };
        Self {
            has_rdma: devices("infiniband").next().is_some(),
            has_cxi: devices("cxi").next().is_some(),
            has_efa: devices("infiniband").any(is_efa),
        }
    }

    /// Whether the host's fabric for jobs is one that only libfabric drives. A verbs adapter beside it is for storage.
    pub(crate) fn needs_libfabric(self) -> bool {
        self.has_cxi || self.has_efa
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `devices` are folders under `class`, each with its driver.
    fn host_with(devices: &[(&str, &str)]) -> Adapters {
        let sys = tempfile::tempdir().unwrap();
        for (folder, driver) in devices {
            let device = sys.path().join("class").join(folder).join("device");
            fs::create_dir_all(&device).unwrap();
            std::os::unix::fs::symlink(format!("../../bus/pci/drivers/{driver}"), device.join("driver")).unwrap();
        }
        Adapters::in_sysfs(sys.path())
    }

    #[test]
    fn slingshot_and_efa_come_before_a_verbs_adapter_beside_them() {
        let storage = ("infiniband/mlx5_0", "mlx5_core");
        assert_eq!(host_with(&[]), Adapters::default());
        assert_eq!(host_with(&[storage]), Adapters { has_rdma: true, has_cxi: false, has_efa: false });
        assert!(!host_with(&[storage]).needs_libfabric());
        assert!(host_with(&[("cxi/cxi0", "cxi_ss1"), storage]).needs_libfabric());
        assert!(host_with(&[storage, ("infiniband/rdmap16s27", "efa")]).needs_libfabric());
    }
}
