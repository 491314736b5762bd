//! The options that a guest's kernel must have built in.

/// Kernel options without their `CONFIG_`, and what they are for.
type Needs = &'static [(&'static str, &'static str)];

pub(super) const REQUIRED: Needs = &[
    ("ACPI BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT", "starting"),
    ("DEVTMPFS PROC_FS SYSFS TMPFS EROFS_FS", "the file systems"),
    ("VIRTIO_MMIO VIRTIO_BLK", "the drives"),
    ("VIRTIO_VSOCKETS", "the channel to the host"),
    ("VIRTIO_NET MACVLAN INET UNIX", "the network"),
    ("VMGENID", "fresh randomness in each clone"),
    (
        "PID_NS NET_NS IPC_NS UTS_NS MEMCG CGROUP_PIDS SECCOMP_FILTER",
        "the sandbox",
    ),
    (
        "CHECKPOINT_RESTORE PROC_PAGE_MONITOR CROSS_MEMORY_ATTACH INOTIFY_USER",
        "rewinds",
    ),
];

pub(super) const ADVISED: Needs = &[
    ("MEM_SOFT_DIRTY", "quick rewinds"),
    ("PROC_KCORE", "quick pooled clones"),
    ("KVM_GUEST", "a steady clock"),
    ("SMP", "more than one vCPU"),
    ("PVH VIRTIO_CONSOLE", "QEMU"),
];

/// Describes the `needs` that a `.config` does not build in, as one phrase.
pub(super) fn lacking(config: &str, needs: Needs) -> Option<String> {
    let describe = |(options, purpose): &(&str, &str)| {
        let options = options.split(' ').map(|it| format!("CONFIG_{it}=y"));
        let absent: Vec<_> = options
            .filter(|it| !config.lines().any(|line| line == it))
            .collect();
        (!absent.is_empty()).then(|| format!("{} (for {purpose})", absent.join(", ")))
    };
    let all: Vec<_> = needs.iter().filter_map(describe).collect();
    (!all.is_empty()).then(|| format!("lacks {}", all.join("; ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIPPED: &str = include_str!("../../buildroot/board/fcfaas/linux.config");

    #[test]
    fn the_shipped_configuration_lacks_nothing() {
        assert_eq!(
            [REQUIRED, ADVISED].map(|it| lacking(SHIPPED, it)),
            [None, None]
        );
    }

    #[test]
    fn a_module_or_a_comment_does_not_count() {
        let config = SHIPPED
            .replace("EROFS_FS=y", "EROFS_FS=m")
            .replace("CONFIG_VMGENID", "# CONFIG_VMGENID");
        let expected = "lacks CONFIG_EROFS_FS=y (for the file systems); CONFIG_VMGENID=y (for fresh randomness in each clone)";
        assert_eq!(lacking(&config, REQUIRED).unwrap(), expected);
    }
}
