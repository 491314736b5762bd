//! Detects this host's processors, and whether they can run guests under KVM.

use std::fs::{self, File};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fcfaas_model::{Context, Result, ensure};

/// Fails with the reason, unless KVM can run a stock guest kernel here.
pub fn check_kvm() -> Result<()> {
    // A paravirtual KVM opens normally but cannot run a stock guest, so check the CPU's flags too.
    ensure!(
        field("flags")
            .split(' ')
            .any(|flag| flag == "vmx" || flag == "svm"),
        "the CPU offers no hardware virtualisation (vmx or svm)"
    );
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.context("cannot open /dev/kvm")?;
    Ok(())
}

pub fn is_emulated() -> bool {
    field("model name").contains("QEMU TCG")
}

/// The number of processors that this daemon may use.
pub fn count() -> u32 {
    static COUNT: LazyLock<u32> = LazyLock::new(|| {
        let count = std::thread::available_parallelism();
        count.map_or(1, |it| it.get().try_into().unwrap_or(u32::MAX))
    });
    *COUNT
}

/// The number of processors that are idle now, counting the caller's processor as idle.
pub fn idle_count() -> u32 {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let runnable = load.split([' ', '/']).nth(3).and_then(|it| it.parse().ok());
    (count() + 1).saturating_sub(runnable.unwrap_or(u32::MAX))
}

/// The host's kernel release, CPU model and microcode, which must not change for a snapshot to load and run.
pub fn fingerprint() -> String {
    let kernel = rustix::system::uname();
    let cpu = [
        "vendor_id",
        "cpu family",
        "model",
        "model name",
        "stepping",
        "microcode",
        "flags",
    ]
    .map(field);
    format!("{:?} {}", kernel.release(), cpu.join(" "))
}

/// The rate of the time-stamp counter, which an emulated guest cannot calibrate.
#[allow(unsafe_code)]
pub fn tsc_khz() -> u128 {
    // Keep the fastest of several readings: it was not preempted between the two clocks.
    let read_both = || {
        let reading = |_| {
            let before = Instant::now();
            // SAFETY: every x86-64 processor has RDTSC, and it touches no memory.
            let ticks = unsafe { std::arch::x86_64::_rdtsc() };
            (before.elapsed(), before, ticks)
        };
        let (_, time, ticks) = (0..8).map(reading).fold(reading(0), Ord::min);
        (time, ticks)
    };
    let (start, first) = read_both();
    std::thread::sleep(Duration::from_millis(20));
    let (end, last) = read_both();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos()
}

fn field(name: &str) -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpuinfo
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim().to_owned())
        .unwrap_or_default()
}
