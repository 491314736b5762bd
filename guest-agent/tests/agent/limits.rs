//! What a function may use, and what happens when it wants more.

use fcfaas_protocol::FunctionSpec;

use crate::host::{Host, spec};
use crate::lambda::{EVALUATOR, quoted};

crate::cases![
    tmp_is_full_at_its_size,
    files_that_exhaust_the_memory_are_blamed,
    a_larger_tmp_has_memory_of_its_own,
];

const TMP_SIZE: &str = "__import__('shutil').disk_usage('/tmp').total >> 20";

fn evaluator(spec: FunctionSpec) -> Host {
    let mut host = Host::start("app.py", EVALUATOR);
    host.load(spec).unwrap();
    host
}

fn with_sizes(memory_mib: u32, tmp_mib: u32) -> FunctionSpec {
    FunctionSpec {
        memory_mib,
        tmp_mib,
        ..spec()
    }
}

fn write_to_tmp(mib: u32) -> String {
    quoted(&format!(
        "sum(open(f'/tmp/{{n}}', 'wb').write(bytes(1 << 20)) for n in range({mib})) >> 20"
    ))
}

fn tmp_is_full_at_its_size() {
    let mut host = evaluator(with_sizes(128, 8));
    assert_eq!(host.invoke(&quoted(TMP_SIZE)).ok(), 8);
    assert_eq!(host.invoke(&write_to_tmp(8)).ok(), 8);
    let error = host.invoke(&write_to_tmp(9)).json().to_string();
    assert!(error.contains("No space left on device"), "{error}");
}

fn files_that_exhaust_the_memory_are_blamed() {
    for checkpoint in [false, true] {
        for (event, blamed) in [
            (write_to_tmp(100), true),
            (quoted("b'x' * (100 << 20)"), false),
        ] {
            let mut host = evaluator(FunctionSpec {
                checkpoint,
                ..with_sizes(64, 512)
            });
            let error = host.invoke(&event).json();
            assert_eq!(error["errorType"], "Runtime.OutOfMemory");
            assert_eq!(error.to_string().contains("/tmp"), blamed, "{error}");
        }
    }
}

fn a_larger_tmp_has_memory_of_its_own() {
    let mut host = evaluator(with_sizes(64, 1024));
    assert_eq!(host.invoke(&quoted(TMP_SIZE)).ok(), 1024);
    assert_eq!(host.invoke(&write_to_tmp(100)).ok(), 100);
}
