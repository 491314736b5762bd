//! The JVM's command line.

use fcfaas_protocol::{FunctionSpec, java};

/// The variables in which a function gives the JVM options of its own.
const OPTION_VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];
const HEAP_SIZES: &[&str] = &["-Xm", "HeapSize", "RAMPercentage", "MaxRAM"];
const COLLECTORS: &[&str] = &["SerialGC", "ParallelGC", "G1GC", "UseZGC", "ShenandoahGC"];

const FIXED: &[&str] = &[
    // The counters are a shared file mapping that a thread updates every 50 ms.
    "-XX:-UsePerfData",
    // Moving the archive of classes would copy its pages, which all functions otherwise share.
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:ArchiveRelocationMode=0",
    // A compiler thread that came and went would look like one of the function's.
    "-XX:-UseDynamicNumberOfCompilerThreads",
    // Libraries that are written for Lambda expect this.
    "--add-opens=java.base/java.util=ALL-UNNAMED",
];

/// The arguments of `java`. A default is left out if the function sets it, as the command line
/// would override the function's variables.
pub(super) fn arguments(spec: &FunctionSpec) -> Vec<String> {
    let own = OPTION_VARIABLES.iter().filter_map(|it| spec.env.get(*it));
    let own: Vec<_> = own.collect();
    let is_set = |marks: &[&str]| own.iter().any(|it| marks.iter().any(|m| it.contains(m)));
    let heap_mib = heap_mib(spec.memory_mib);
    let most = format!("-Xmx{heap_mib}m");
    // A snapshot holds every page that init's garbage has touched, so the heap starts small.
    let least = format!("-Xms{}m", (heap_mib / 8).clamp(16, 48));
    let defaults: [(&str, &[&str]); 5] = [
        (&most, HEAP_SIZES),
        (&least, HEAP_SIZES),
        ("-XX:+UseSerialGC", COLLECTORS),
        // As on Lambda, only the quick compiler runs.
        ("-XX:TieredStopAtLevel=1", &["Tiered"]),
        // Outbound access is by IPv4 only.
        ("-Djava.net.preferIPv4Stack=true", &["preferIPv4Stack"]),
    ];
    let defaults = defaults.iter().filter(|(_, marks)| !is_set(marks));
    let class_path = format!("{0}/classes:{0}/*", java::LAUNCHER_DIR);
    let launcher = ["-classpath", &class_path, "fcfaas.launcher.Main"];
    let all = defaults.map(|(option, _)| option).chain(FIXED);
    let all = all.chain(&java::EXPORTS).chain(&launcher);
    all.map(|&it| it.to_owned()).collect()
}

/// The heap's limit, which leaves room for classes, compiled code and stacks.
fn heap_mib(memory_mib: u32) -> u32 {
    memory_mib - (48 + memory_mib / 10).min(memory_mib / 2)
}
