//! The two seccomp filters, both generated from the table.
//!
//! Each answers `SECCOMP_RET_TRACE`, which without a tracer means `ENOSYS`. So a
//! refused call fails from exec onward, and yet the tracer can inject one.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;

use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, Gt, Lt, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

use super::table::{RULES, Rule};
use super::{Class, LENT_MAPPING, When, highest};

const STOP: SeccompAction = SeccompAction::Trace(0);

/// Makes the calling process fit for a later checkpoint. Call it just before exec.
///
/// The process gets a session of its own, can gain no privileges, and loses the
/// system calls that would get round a rewind.
pub fn prepare() -> io::Result<()> {
    rustix::process::setsid()?;
    let refused = |class| class == Class::Refused;
    let filter = compile(refused, &[], STOP, SeccompAction::Allow).map_err(io::Error::other)?;
    seccompiler::apply_filter(&filter).map_err(io::Error::other)
}

/// The filter added at the checkpoint, as the bytes of a BPF program. It stops all
/// but the harmless and swept calls.
pub(crate) fn watch_filter(kept_fds: &[RawFd]) -> io::Result<Vec<u8>> {
    let silent = |class| matches!(class, Class::Harmless | Class::Swept);
    let filter = compile(silent, kept_fds, SeccompAction::Allow, STOP).map_err(io::Error::other)?;
    let mut bytes = Vec::new();
    for instruction in filter {
        bytes.extend(instruction.code.to_ne_bytes());
        bytes.extend([instruction.jt, instruction.jf]);
        bytes.extend(instruction.k.to_ne_bytes());
    }
    Ok(bytes)
}

fn compile(
    selected: impl Fn(Class) -> bool,
    kept_fds: &[RawFd],
    if_selected: SeccompAction,
    otherwise: SeccompAction,
) -> Result<BpfProgram, BackendError> {
    let mut rules = BTreeMap::<i64, Vec<SeccompRule>>::new();
    for Rule(_, when, calls) in RULES.iter().filter(|rule| selected(rule.0)) {
        let alternatives = alternatives(*when, kept_fds)?;
        for call in *calls {
            let entry = rules.entry(call.id().into()).or_default();
            entry.extend(alternatives.iter().cloned());
        }
    }
    SeccompFilter::new(rules, otherwise, if_selected, TargetArch::x86_64)?.try_into()
}

/// Rules of which one must match. With none, the call always matches.
fn alternatives(when: When, kept_fds: &[RawFd]) -> Result<Vec<SeccompRule>, BackendError> {
    let wide = |value: i32| u64::from(value.cast_unsigned());
    let int = |index, test, value| SeccompCondition::new(index, Dword, test, wide(value));
    let all_new = |indexes: &[u8]| {
        let old_fds = || kept_fds.iter().chain(&[-1]);
        let differs = |&index| old_fds().map(move |&fd| int(index, Ne, fd));
        let conditions = indexes.iter().flat_map(differs).collect::<Result<_, _>>()?;
        Ok(vec![SeccompRule::new(conditions)?])
    };
    let conditions = match when {
        When::Always => vec![],
        When::Null(index) => vec![SeccompCondition::new(index, Qword, Eq, 0)],
        When::OneOf(index, values) => values.iter().map(|&value| int(index, Eq, value)).collect(),
        When::NoBit(index, bits) => vec![int(index, MaskedEq(wide(bits)), 0)],
        When::AnyBit(index, bits) => {
            let single_bits = (0..32).map(|shift| bits & (1 << shift));
            let is_set = |bit| int(index, MaskedEq(wide(bit)), bit);
            single_bits.filter(|&bit| bit != 0).map(is_set).collect()
        }
        When::NewFd(index) => return all_new(&[index]),
        When::NewFds(first, second) => return all_new(&[first, second]),
        When::HighFd(index, lists) => {
            let rule = |list: &&[i32]| {
                let values = (index + 1..).zip(*list).map(|(at, &it)| int(at, Eq, it));
                let conditions = values.chain([int(index, Gt, highest(kept_fds))]);
                SeccompRule::new(conditions.collect::<Result<_, _>>()?)
            };
            return lists.iter().map(rule).collect();
        }
        When::UnlentMapping => {
            let lacks = |flag| int(3, MaskedEq(wide(flag)), 0);
            let reasons = [
                SeccompCondition::new(1, Qword, Lt, LENT_MAPPING as u64),
                SeccompCondition::new(0, Qword, Ne, 0),
                lacks(libc::MAP_ANONYMOUS),
            ];
            let rule =
                |reason: Result<_, _>| SeccompRule::new(vec![lacks(libc::MAP_FIXED)?, reason?]);
            return reasons.into_iter().map(rule).collect();
        }
    };
    let rule = |condition: Result<_, _>| SeccompRule::new(vec![condition?]);
    conditions.into_iter().map(rule).collect()
}
