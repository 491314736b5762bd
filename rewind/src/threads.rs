//! The state of each thread: registers, signal mask, name and alternate stack.

use syscalls::Sysno;

use crate::Pid;
use crate::error::{Result, Step};
use crate::injector::{Injector, int};
use crate::sys::ptrace::{self, Registers};
use crate::tracer::{NO_SYSCALL, RESTART_BLOCK};

/// The results of an interrupted call: `EINTR`, and the kernel's own restart codes.
const INTERRUPTED: [i64; 5] = [-4, -512, -513, -514, RESTART_BLOCK];
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;

/// The state of a stopped thread that the tracer can read and write.
pub(crate) struct Context {
    pub tid: Pid,
    registers: Registers,
    xstate: Vec<u8>,
    signal_mask: u64,
    /// Whether the thread is about to repeat a system call.
    repeats_call: bool,
}

impl Context {
    pub fn capture(tid: Pid) -> Result<Self> {
        let mut registers = ptrace::registers(tid).step("read registers")?;
        // Left to itself, the kernel would restart the call that the last request was in.
        let repeats_call =
            registers.orig_rax != NO_SYSCALL && INTERRUPTED.contains(&registers.rax.cast_signed());
        if repeats_call {
            registers.rip -= SYSCALL_INSTRUCTION_BYTES;
            registers.rax = registers.orig_rax;
        }
        registers.orig_rax = NO_SYSCALL;
        Ok(Self {
            tid,
            registers,
            repeats_call,
            xstate: ptrace::xstate(tid).step("read vector registers")?,
            signal_mask: ptrace::signal_mask(tid).step("read a signal mask")?,
        })
    }

    /// The address of the private futex on which the thread waits with no time-out, if any.
    pub fn awaited_futex(&self) -> Option<u64> {
        let call = &self.registers;
        let (address, operation, timeout) = (call.rdi, call.rsi, call.r10);
        let operation = i32::try_from(operation).ok()? & !libc::FUTEX_CLOCK_REALTIME;
        let waits =
            [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].map(|wait| wait | libc::FUTEX_PRIVATE_FLAG);
        let is_futex = self.repeats_call && call.rax == Sysno::futex as u64;
        (is_futex && waits.contains(&operation) && timeout == 0).then_some(address)
    }

    /// Call this before any injection, which a request's protection keys could break.
    pub fn restore_xstate(&self) -> Result<()> {
        ptrace::set_xstate(self.tid, &self.xstate).step("restore vector registers")
    }

    /// Call this after the last injection, which overwrites the registers.
    pub fn restore_registers(&self) -> Result<()> {
        ptrace::set_registers(self.tid, &self.registers).step("restore registers")?;
        ptrace::set_signal_mask(self.tid, self.signal_mask).step("restore a signal mask")
    }
}

/// The settings that only a thread itself can read and write.
pub(crate) struct ThreadSettings {
    pub tid: Pid,
    /// The word that the kernel clears, and wakes a joiner on, when the thread exits.
    pub exit_futex: usize,
    name: [u8; 16],
    alternate_stack: [u8; 24],
}

impl ThreadSettings {
    pub fn capture(tid: Pid, injector: &mut Injector) -> Result<Self> {
        const STEP: &str = "read a thread's settings";
        let mut batch = injector.batch();
        let [futex, name, stack] = [8, 16, 24].map(|size| batch.data(&[0; 24][..size]));
        batch.call(STEP, Sysno::prctl, &[int(libc::PR_GET_TID_ADDRESS), futex]);
        batch.call(STEP, Sysno::prctl, &[int(libc::PR_GET_NAME), name]);
        batch.call(STEP, Sysno::sigaltstack, &[0, stack]);
        let output = injector.run_in(tid, &batch)?;
        Ok(Self {
            tid,
            exit_futex: usize::from_ne_bytes(output.bytes(futex)),
            name: output.bytes(name),
            alternate_stack: output.bytes(stack),
        })
    }

    pub fn restore(&self, injector: &mut Injector) -> Result<()> {
        const STEP: &str = "restore a thread's settings";
        let mut batch = injector.batch();
        let (name, stack) = (batch.data(&self.name), batch.data(&self.alternate_stack));
        batch.call(STEP, Sysno::prctl, &[int(libc::PR_SET_NAME), name]);
        batch.call(STEP, Sysno::sigaltstack, &[stack, 0]);
        injector.run_in(self.tid, &batch).map(drop)
    }
}
