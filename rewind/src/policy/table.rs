//! The class of every system call. The first rule that matches a call decides,
//! and a call that is newer than the table taints.
//!
//! The classes assume what the checkpoint checks or its caller promises: no
//! capabilities, a session of its own, a read-only `/proc`, and nothing writable
//! but the scratch folders.

use syscalls::Sysno::{self, *};

use super::Class::{self, Harmless, Noticed, Refused, Swept, Tainting};
use super::Effect;
use super::When::{self, Always, AnyBit, HighFd, NewFd, NewFds, NoBit, Null, OneOf, UnlentMapping};

pub(super) struct Rule(pub Class, pub When, pub &'static [Sysno]);

const ESCAPING_CLONES: i32 = libc::CLONE_UNTRACED
    | libc::CLONE_PARENT
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET;

const PRCTL_QUERIES: &[i32] = &[
    libc::PR_GET_PDEATHSIG,
    libc::PR_GET_DUMPABLE,
    libc::PR_GET_KEEPCAPS,
    libc::PR_GET_NAME,
    libc::PR_GET_SECCOMP,
    libc::PR_CAPBSET_READ,
    libc::PR_GET_SECUREBITS,
    libc::PR_GET_TIMERSLACK,
    libc::PR_GET_CHILD_SUBREAPER,
    libc::PR_GET_NO_NEW_PRIVS,
    libc::PR_GET_THP_DISABLE,
    0x4155_5856, // PR_GET_AUXV
];

const FCNTL_QUERIES: &[i32] = &[
    libc::F_GETFD,
    libc::F_GETFL,
    libc::F_GETLK,
    libc::F_OFD_GETLK,
    libc::F_GETOWN,
    libc::F_GETPIPE_SZ,
    libc::F_GET_SEALS,
];

const FCNTL_CHANGES: &[i32] = &[
    libc::F_SETFD,
    libc::F_SETFL,
    libc::F_SETLK,
    libc::F_SETLKW,
    libc::F_OFD_SETLK,
    libc::F_OFD_SETLKW,
    libc::F_SETPIPE_SZ,
    libc::F_ADD_SEALS,
];

#[rustfmt::skip]
const IOCTL_QUERIES: &[i32] = &[
    0x5401, 0x802c_542a_u32.cast_signed(), // TCGETS, TCGETS2
    0x540f, 0x5411, 0x5413, 0x541b, // TIOCGPGRP, TIOCOUTQ, TIOCGWINSZ, FIONREAD
    0x8910, 0x8912, 0x8913, 0x8915, // SIOCGIF: NAME, CONF, FLAGS, ADDR
    0x8919, 0x891b, 0x8921, 0x8927, 0x8933, // SIOCGIF: BRDADDR, NETMASK, MTU, HWADDR, INDEX
];

/// FIONBIO, FIONCLEX and FIOCLEX.
const IOCTL_FLAG_CHANGES: &[i32] = &[0x5421, 0x5450, 0x5451];
/// The levels and names of the options that clients set on each connection. All can be read back.
pub(crate) const CONNECTION_OPTIONS: &[&[i32]] = &[
    &[libc::IPPROTO_IP, libc::IP_RECVERR],
    &[libc::IPPROTO_TCP, libc::TCP_KEEPCNT],
    &[libc::IPPROTO_TCP, libc::TCP_KEEPIDLE],
    &[libc::IPPROTO_TCP, libc::TCP_KEEPINTVL],
    &[libc::IPPROTO_TCP, libc::TCP_NODELAY],
    &[libc::SOL_SOCKET, libc::SO_KEEPALIVE],
];
/// FICLONE, which `cp` tries first. It fails on tmpfs.
const IOCTL_CLONE: &[i32] = &[0x4004_9409];
/// ARCH_SET_GS, ARCH_SET_FS, ARCH_GET_FS and ARCH_GET_GS: registers, all restored.
const SEGMENT_BASES: &[i32] = &[0x1001, 0x1002, 0x1003, 0x1004];
/// ARCH_GET_CPUID, ARCH_GET_XCOMP_SUPP and ARCH_GET_XCOMP_PERM.
const ARCH_QUERIES: &[i32] = &[0x1011, 0x1021, 0x1022];
/// ARCH_REQ_XCOMP_PERM, with which a library asks to use AMX.
const REQUEST_XCOMP_PERM: &[i32] = &[0x1023];
/// The query and the barriers themselves, as opposed to registering for them.
const BARRIERS: &[i32] = &[0, 1, 2, 8, 32];

/// WAIT, WAKE, WAKE_OP, WAIT_BITSET and WAKE_BITSET: private, shared, and by the wall clock.
const FUTEX_WAITS_AND_WAKES: &[i32] = &[128, 129, 133, 137, 138, 0, 1, 5, 9, 10, 393, 265];

const CACHE_ADVICE: &[i32] = &[
    libc::MADV_WILLNEED,
    libc::MADV_COLD,
    libc::MADV_POPULATE_READ,
];

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    // These calls act on other processes, or allow actions that the filter cannot see.
    Rule(Refused, Always, &[
        io_uring_setup, io_uring_enter, io_uring_register, userfaultfd, ptrace, seccomp,
        process_vm_writev, process_madvise, pidfd_getfd, setns, bpf, perf_event_open,
    ]),
    // Keyrings and the kernel's log outlive the process, and a crash writes to the log.
    Rule(Refused, Always, &[add_key, request_key, keyctl, syslog]),
    // A memory policy stays with a tmpfs file, where no rewind sees it. Kernels without NUMA lack
    // the call too, so programs cope.
    Rule(Refused, Always, &[mbind]),
    // libc does without these. The flags of `clone3` are in memory, where a filter
    // cannot see them, and the kernel caches what it last wrote to an `rseq` area.
    Rule(Refused, Always, &[clone3, rseq]),
    // Without `MAP_DROPPABLE`, every draw of entropy is a system call, which can be watched.
    Rule(Refused, AnyBit(3, 0x08), &[mmap]),
    // Allocators name their mappings if they can, and cope without, as many kernels lack this.
    Rule(Refused, OneOf(0, &[libc::PR_SET_VMA]), &[prctl]),
    Rule(Refused, AnyBit(0, ESCAPING_CLONES), &[clone]),
    Rule(Refused, AnyBit(0, !libc::CLONE_FS), &[unshare]),
    Rule(Refused, OneOf(0, &[libc::PR_SET_SECCOMP, 59 /* SYSCALL_USER_DISPATCH */]), &[prctl]),

    // Queries and waits.
    Rule(Harmless, Always, &[
        stat, fstat, lstat, newfstatat, statx, statfs, fstatfs, access, faccessat, faccessat2,
        readlink, readlinkat, getcwd, getxattr, lgetxattr, fgetxattr, listxattr, llistxattr,
        flistxattr, getxattrat, listxattrat, getsockname, getpeername, getsockopt,
        getpid, getppid, gettid, getpgrp, getpgid, getsid, getuid, geteuid, getresuid, getgid,
        getegid, getresgid, getgroups, capget, getrlimit, getrusage, getpriority, getitimer,
        getcpu, getrandom, get_mempolicy, get_robust_list, ioprio_get, uname, sysinfo, times,
        time, gettimeofday, clock_gettime, clock_getres, timer_gettime, timer_getoverrun,
        timerfd_gettime, rt_sigpending, mincore, process_vm_readv,
        sched_getaffinity, sched_getattr, sched_getparam, sched_getscheduler,
        sched_get_priority_max, sched_get_priority_min, sched_rr_get_interval, sched_yield,
        poll, ppoll, select, pselect6, nanosleep, clock_nanosleep, pause, futex_waitv,
        futex_wait, futex_wake,
        fsync, fdatasync, sync, syncfs, sync_file_range, msync, readahead, fadvise64,
    ]),
    // With no capabilities and one user, or for a session leader, these change nothing.
    Rule(Harmless, Always, &[
        setuid, setgid, setreuid, setregid, setresuid, setresgid, setfsuid, setfsgid, setgroups,
        capset, setsid, setpgid, munlock, munlockall,
    ]),
    // These need a capability.
    Rule(Harmless, Always, &[
        mount, umount2, pivot_root, chroot, move_mount, fsopen, fsconfig, fsmount, fspick,
        mount_setattr, swapon, swapoff, acct, reboot, vhangup, sethostname, setdomainname,
        settimeofday, clock_settime, init_module, finit_module, delete_module, kexec_load,
        kexec_file_load, open_by_handle_at,
    ]),
    // No x86-64 kernel has these.
    Rule(Harmless, Always, &[
        _sysctl, create_module, get_kernel_syms, query_module, nfsservctl, getpmsg, putpmsg,
        afs_syscall, tuxcall, security, vserver, lookup_dcookie, epoll_ctl_old, epoll_wait_old,
        set_thread_area, get_thread_area,
    ]),
    Rule(Harmless, OneOf(0, PRCTL_QUERIES), &[prctl]),
    Rule(Harmless, OneOf(0, ARCH_QUERIES), &[arch_prctl]),
    Rule(Harmless, OneOf(0, BARRIERS), &[membarrier]),
    Rule(Harmless, OneOf(1, FUTEX_WAITS_AND_WAKES), &[futex]),
    Rule(Harmless, OneOf(1, FCNTL_QUERIES), &[fcntl]),
    Rule(Harmless, OneOf(1, IOCTL_QUERIES), &[ioctl]),
    Rule(Harmless, OneOf(1, IOCTL_CLONE), &[ioctl]),
    Rule(Harmless, OneOf(2, CACHE_ADVICE), &[madvise]),
    Rule(Harmless, Null(0), &[sigaltstack]),
    Rule(Harmless, Null(1), &[rt_sigaction]),
    Rule(Harmless, Null(2), &[prlimit64]),

    // Data and offsets: every rewind checks the descriptors of the checkpoint.
    Rule(Swept, Always, &[
        read, readv, pread64, preadv, preadv2, write, writev, pwrite64, pwritev, pwritev2, lseek,
        getdents, getdents64, sendfile, splice, tee, copy_file_range, sendto, recvfrom,
        recvmsg, recvmmsg, epoll_wait, epoll_pwait, epoll_pwait2,
    ]),
    // Every rewind stops init's timer descriptors, and checks its watches.
    Rule(Swept, Always, &[timerfd_settime, inotify_add_watch, inotify_rm_watch]),
    // These need a timer, and `timer_create` is noticed.
    Rule(Swept, Always, &[timer_settime, timer_delete]),
    // New descriptors show in their count.
    Rule(Swept, Always, &[
        open, openat, openat2, creat, pipe, pipe2, accept, accept4,
        eventfd, eventfd2, epoll_create, epoll_create1, timerfd_create, inotify_init,
        inotify_init1, memfd_create, pidfd_open,
    ]),
    Rule(Swept, OneOf(0, &[libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]), &[socket]),
    Rule(Swept, NewFd(0), &[close, dup]),
    Rule(Swept, NewFds(0, 1), &[dup2, dup3]),
    // These affect only new files. If one of init's may have such a number, it is read back.
    Rule(Swept, HighFd(0, CONNECTION_OPTIONS), &[setsockopt]),
    Rule(Swept, HighFd(0, &[&[0x5421 /* FIONBIO */]]), &[ioctl]),
    Rule(Swept, HighFd(2, &[&[]]), &[epoll_ctl]),
    // Changes to the scratch folders show in inotify.
    Rule(Swept, Always, &[
        mkdir, mkdirat, rmdir, mknod, mknodat, link, linkat, symlink, symlinkat, unlink, unlinkat,
        rename, renameat, renameat2, truncate, ftruncate, fallocate,
    ]),
    // New mappings show in the size of the address space.
    Rule(Swept, UnlentMapping, &[mmap]),
    // New tasks are traced from birth.
    Rule(Swept, NoBit(0, ESCAPING_CLONES), &[clone]),
    Rule(Swept, Always, &[fork, vfork, execve, execveat, wait4, waitid, exit_group]),
    // Every rewind sets registers and signal masks.
    Rule(Swept, Always, &[rt_sigprocmask, rt_sigsuspend, rt_sigtimedwait]),
    Rule(Swept, OneOf(0, SEGMENT_BASES), &[arch_prctl]),

    Rule(Noticed(Effect::Mapping), Always, &[mmap, munmap, mremap, mprotect, madvise, brk]),
    Rule(Noticed(Effect::Closing), Always, &[close, close_range]),
    Rule(Noticed(Effect::Duplicating), Always, &[dup, dup2, dup3]),
    Rule(Noticed(Effect::Duplicating), OneOf(1, &[libc::F_DUPFD, libc::F_DUPFD_CLOEXEC]), &[fcntl]),
    Rule(Noticed(Effect::Descriptor), OneOf(1, FCNTL_CHANGES), &[fcntl]),
    Rule(Noticed(Effect::Descriptor), OneOf(1, IOCTL_FLAG_CHANGES), &[ioctl]),
    Rule(Noticed(Effect::Descriptor), Always, &[flock, epoll_ctl]),
    Rule(Noticed(Effect::Message), Always, &[sendmsg, sendmmsg]),
    Rule(Noticed(Effect::UnixSocket), Always, &[socket, socketpair]),
    // Through `/proc/self/fd`, these reach pipes and sockets too.
    Rule(Noticed(Effect::Attributes), Always, &[
        chmod, fchmod, fchmodat, fchmodat2, chown, fchown, lchown, fchownat, utime, utimes,
        futimesat, utimensat, setxattr, lsetxattr, fsetxattr, removexattr, lremovexattr,
        fremovexattr, setxattrat, removexattrat,
    ]),
    Rule(Noticed(Effect::Reconfiguring), Always, &[
        setsockopt, bind, listen, connect, shutdown, signalfd, signalfd4,
    ]),
    Rule(Noticed(Effect::Handler), Always, &[rt_sigaction]),
    Rule(Noticed(Effect::Signal), Always, &[
        kill, tkill, tgkill, rt_sigqueueinfo, rt_tgsigqueueinfo, pidfd_send_signal,
    ]),
    // `rt_sigreturn` sets the alternate stack from a frame that the process can forge.
    Rule(Noticed(Effect::ThreadSettings), Always, &[sigaltstack, rt_sigreturn]),
    Rule(Noticed(Effect::ThreadSettings), OneOf(0, &[libc::PR_SET_NAME]), &[prctl]),
    Rule(Noticed(Effect::ProcessSettings), Always, &[chdir, fchdir, umask, alarm, setitimer]),
    Rule(Noticed(Effect::Timer), Always, &[timer_create]),
    Rule(Noticed(Effect::Resources), Always, &[
        setrlimit, prlimit64, setpriority, sched_setaffinity,
    ]),
    Rule(Noticed(Effect::Waiters), Always, &[futex, futex_requeue]),
    Rule(Noticed(Effect::Exit), Always, &[exit]),
    Rule(Noticed(Effect::Restart), Always, &[restart_syscall]),
    Rule(Noticed(Effect::VectorPermission), OneOf(0, REQUEST_XCOMP_PERM), &[arch_prctl]),
    Rule(Noticed(Effect::DiesWithThread), Always, &[
        set_robust_list, set_tid_address, set_mempolicy, personality, unshare,
    ]),
    Rule(
        Noticed(Effect::DiesWithThread),
        OneOf(0, &[libc::PR_SET_PDEATHSIG, libc::PR_SET_TIMERSLACK]),
        &[prctl],
    ),
    Rule(Noticed(Effect::DiesWithProcess), Always, &[
        prctl, arch_prctl, membarrier, mlock, mlock2, mlockall, pkey_alloc, pkey_free,
        pkey_mprotect,
    ]),

    Rule(Tainting("System V IPC"), Always, &[
        shmget, shmat, shmdt, shmctl, semget, semop, semtimedop, semctl, msgget, msgsnd, msgrcv,
        msgctl,
    ]),
    Rule(Tainting("POSIX message queues"), Always, &[
        mq_open, mq_unlink, mq_timedsend, mq_timedreceive, mq_notify, mq_getsetattr,
    ]),
    Rule(Tainting("kernel asynchronous I/O"), Always, &[
        io_setup, io_destroy, io_submit, io_cancel, io_getevents, io_pgetevents, vmsplice,
    ]),
    Rule(Tainting("an uncommon operation on memory"), Always, &[
        remap_file_pages, migrate_pages, move_pages, set_mempolicy_home_node, memfd_secret, mseal,
        map_shadow_stack, process_mrelease, uselib,
    ]),
    Rule(Tainting("a security module"), Always, &[
        landlock_create_ruleset, landlock_add_rule, landlock_restrict_self, lsm_get_self_attr,
        lsm_set_self_attr, lsm_list_modules,
    ]),
    Rule(Tainting("an uncommon kernel facility"), Always, &[
        modify_ldt, iopl, ioperm, adjtimex, clock_adjtime, kcmp, uprobe, uretprobe, ustat, sysfs,
        quotactl, quotactl_fd, fanotify_init, fanotify_mark, name_to_handle_at, open_tree,
        open_tree_attr, statmount, listmount, cachestat, file_getattr, file_setattr,
    ]),
    Rule(Tainting("a scheduling policy"), Always, &[
        sched_setattr, sched_setparam, sched_setscheduler, ioprio_set,
    ]),
    Rule(Tainting("an uncommon operation on a descriptor"), Always, &[fcntl, ioctl]),
];
