//! Makes the stopped process run system calls, any number of them in one round trip.
//!
//! The checkpoint maps a page of code and a scratch area into the process. The code
//! works through a table of calls in the scratch area, and then stops itself.

use std::fs::File;
use std::io;

use syscalls::Sysno;

use crate::error::{Result, Step, irreversible};
use crate::ranges::Span;
use crate::sys::ptrace::{self, Registers, Resume, Stop};
use crate::tracer::{HeaderCopies, NO_SYSCALL, Tracer};
use crate::{PAGE, Pid, procfs};

/// Runs `r12` calls from the table at `rbx`, and stores each result over its number.
#[rustfmt::skip]
const CODE: &[u8] = &[
    0x48, 0x8b, 0x03,             // next: mov rax, [rbx]
    0x48, 0x8b, 0x7b, 0x08,       //       mov rdi, [rbx + 8]
    0x48, 0x8b, 0x73, 0x10,       //       mov rsi, [rbx + 16]
    0x48, 0x8b, 0x53, 0x18,       //       mov rdx, [rbx + 24]
    0x4c, 0x8b, 0x53, 0x20,       //       mov r10, [rbx + 32]
    0x4c, 0x8b, 0x43, 0x28,       //       mov r8, [rbx + 40]
    0x4c, 0x8b, 0x4b, 0x30,       //       mov r9, [rbx + 48]
    0x0f, 0x05,                   //       syscall
    0x48, 0x89, 0x03,             //       mov [rbx], rax
    0x48, 0x83, 0xc3, 0x38,       //       add rbx, 56
    0x49, 0xff, 0xcc,             //       dec r12
    0x75, 0xd7,                   //       jnz next
    // Stop with SIGSTOP, which has no handler. A trap would reset a blocked SIGTRAP's handler.
    0xb8, 0xba, 0x00, 0x00, 0x00, //       mov eax, SYS_gettid
    0x0f, 0x05,                   //       syscall
    0x89, 0xc7,                   //       mov edi, eax
    0xbe, 0x13, 0x00, 0x00, 0x00, //       mov esi, SIGSTOP
    0xb8, 0xc8, 0x00, 0x00, 0x00, //       mov eax, SYS_tkill
    0x0f, 0x05,                   //       syscall
];
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const SYSCALL_OFFSET: usize = 27;
const ENTRY_WORDS: usize = 7;
const ENTRY_BYTES: usize = ENTRY_WORDS * 8;
/// The size of the area for a batch's data and table. Only the part in use takes memory.
const SCRATCH_BYTES: usize = 1024 * 1024;

/// System calls to run in order. A failure does not stop those after it.
pub(crate) struct Batch {
    scratch: usize,
    data: Vec<u8>,
    calls: Vec<([usize; ENTRY_WORDS], Option<&'static str>)>,
}

/// The place of a call in its batch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CallIndex(usize);

impl Batch {
    /// Adds a call whose failure fails the batch with the error "cannot `step`".
    pub fn call(&mut self, step: &'static str, sysno: Sysno, args: &[usize]) -> CallIndex {
        let call = self.attempt(sysno, args);
        self.calls[call.0].1 = Some(step);
        call
    }

    /// Adds an `madvise` of `span`, whose failure fails the batch.
    pub fn advise(&mut self, step: &'static str, span: &Span, advice: i32) {
        self.call(step, Sysno::madvise, &[span.start, span.len(), int(advice)]);
    }

    /// Adds a call that may fail.
    pub fn attempt(&mut self, sysno: Sysno, args: &[usize]) -> CallIndex {
        let mut entry = [sysno as usize, 0, 0, 0, 0, 0, 0];
        entry[1..=args.len()].copy_from_slice(args);
        self.calls.push((entry, None));
        CallIndex(self.calls.len() - 1)
    }

    /// Places bytes in the process for the calls to read or fill, and returns their address.
    pub fn data(&mut self, bytes: &[u8]) -> usize {
        let address = self.scratch + self.data.len();
        self.data.extend_from_slice(bytes);
        self.data.resize(self.data.len().next_multiple_of(8), 0);
        address
    }

    /// As [`Self::data`], for a struct of 64-bit fields.
    pub fn words(&mut self, words: &[usize]) -> usize {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        self.data(&bytes)
    }
}

/// The scratch area's contents after a batch has run.
#[derive(Default)]
pub(crate) struct Output {
    scratch: usize,
    table: usize,
    bytes: Vec<u8>,
    /// The task that the batch created, if any.
    pub spawned: Option<Pid>,
}

impl Output {
    /// The bytes at an address that [`Batch::data`] returned.
    pub fn bytes<const N: usize>(&self, address: usize) -> [u8; N] {
        std::array::from_fn(|index| self.bytes[address - self.scratch + index])
    }

    pub fn result(&self, call: CallIndex) -> io::Result<usize> {
        let entry = self.table + call.0 * ENTRY_BYTES;
        decode(u64::from_ne_bytes(self.bytes(entry)))
    }
}

/// A C `int` as an argument.
pub(crate) const fn int(value: i32) -> usize {
    value.cast_unsigned() as usize
}

fn decode(rax: u64) -> io::Result<usize> {
    match i32::try_from(rax.cast_signed()) {
        Ok(errno @ -4095..0) => Err(io::Error::from_raw_os_error(-errno)),
        _ => usize::try_from(rax).map_err(io::Error::other),
    }
}

/// A held process, ready to run calls. A thread that it used has its registers
/// overwritten and all of its signals blocked.
pub(crate) struct Injector {
    pub tracer: Tracer,
    pub pid: Pid,
    memory: File,
    code: usize,
    scratch: usize,
    /// Registers with valid segments and flags, in case a request has changed its own.
    template: Option<Registers>,
}

impl Injector {
    pub fn new(pid: Pid) -> Result<Self> {
        Ok(Self {
            tracer: Tracer::new(pid),
            pid,
            memory: procfs::open_memory(pid)?,
            code: 0,
            scratch: 0,
            template: None,
        })
    }

    /// Maps the code and the scratch area, by way of a `syscall` instruction in the vDSO.
    pub fn install(&mut self, vdso: Span) -> Result<()> {
        let registers = ptrace::registers(self.pid).step("read registers")?;
        self.template = Some(Registers {
            orig_rax: NO_SYSCALL,
            rsp: 0,
            ..registers
        });
        let mut text = vec![0; vdso.len()];
        procfs::read_at(&self.memory, vdso.start, &mut text, "read the vDSO")?;
        let offset = procfs::or_parse_error(text.windows(2).position(|pair| pair == SYSCALL))?;
        let syscall = vdso.start + offset;
        self.code = self.map(syscall, PAGE, libc::PROT_READ | libc::PROT_EXEC)?;
        self.scratch = self.map(syscall, SCRATCH_BYTES, libc::PROT_READ | libc::PROT_WRITE)?;
        procfs::write_at(&self.memory, self.code, CODE, "write to the process")
    }

    /// The mappings that must be intact before anything is injected.
    pub fn spans(&self) -> [Span; 2] {
        let Self { code, scratch, .. } = *self;
        [code..code + PAGE, scratch..scratch + SCRATCH_BYTES]
    }

    /// The rest of the code's page, which the process can read but not write.
    pub fn header_copies(&self) -> Result<HeaderCopies> {
        let span = self.code + CODE.len().next_multiple_of(8)..self.code + PAGE;
        Ok(HeaderCopies::new(procfs::open_memory(self.pid)?, span))
    }

    pub fn batch(&self) -> Batch {
        Batch {
            scratch: self.scratch,
            data: Vec::new(),
            calls: Vec::new(),
        }
    }

    /// Runs a batch in the main thread.
    pub fn run(&mut self, batch: &Batch) -> Result<Output> {
        self.run_in(self.pid, batch)
    }

    /// Runs a batch in one of the threads, or in the frozen fork.
    pub fn run_in(&mut self, tid: Pid, batch: &Batch) -> Result<Output> {
        if batch.calls.is_empty() {
            return Ok(Output::default());
        }
        let table = self.scratch + batch.data.len();
        let mut bytes = batch.data.clone();
        let words = batch.calls.iter().flat_map(|call| call.0);
        bytes.extend(words.flat_map(usize::to_ne_bytes));
        if bytes.len() > SCRATCH_BYTES {
            irreversible!("the request made too many changes to undo");
        }
        let foreign = tid != self.pid && !ptrace::is_thread_of(self.pid, tid);
        let foreign = foreign.then(|| procfs::open_memory(tid)).transpose()?;
        let at = self.scratch;
        let memory = foreign.as_ref().unwrap_or(&self.memory);
        procfs::write_at(memory, at, &bytes, "inject calls")?;
        let spawned = self.execute(tid, table, batch.calls.len())?;
        let memory = foreign.as_ref().unwrap_or(&self.memory);
        procfs::read_at(memory, at, &mut bytes, "read injected calls' results")?;
        // The calls describe the last request, so the next must not find them.
        procfs::write_at(memory, at, &vec![0; bytes.len()], "wipe injected calls")?;

        let output = Output {
            scratch: self.scratch,
            table,
            bytes,
            spawned,
        };
        for (index, (_, step)) in batch.calls.iter().enumerate() {
            if let Some(step) = step {
                output.result(CallIndex(index)).step(step)?;
            }
        }
        Ok(output)
    }

    /// Ends the threads and processes that the checkpoint lacks.
    pub fn end_new_tasks(&mut self) -> Result<()> {
        let exit = Registers {
            rip: (self.code + SYSCALL_OFFSET) as u64,
            rax: Sysno::exit as u64,
            rdi: 0,
            ..self.template()?
        };
        self.tracer.end_new_tasks(|tid| set_up_thread(tid, &exit))
    }

    fn template(&self) -> Result<Registers> {
        self.template
            .ok_or(io::ErrorKind::NotFound)
            .step("inject calls")
    }

    fn execute(&mut self, tid: Pid, table: usize, count: usize) -> Result<Option<Pid>> {
        let mut start = self.template()?;
        (start.rip, start.rbx, start.r12) = (self.code as u64, table as u64, count as u64);
        set_up_thread(tid, &start).step("inject calls")?;
        // Suspending the filter only saves time. Without the privilege, the loop skips its stops.
        let unfiltered = ptrace::follow(tid, true).is_ok();
        let end = (self.code + CODE.len()) as u64;
        let (mut spawned, mut finished) = (None, false);
        while !finished {
            ptrace::resume(tid, Resume::With(0)).step("inject calls")?;
            match self.tracer.next_stop(tid)? {
                Stop::Signal(libc::SIGSTOP) => {
                    // A SIGSTOP before the end of the code is the process's own, and is dropped.
                    finished = ptrace::registers(tid).step("read registers")?.rip == end;
                }
                Stop::Signal(signal) => {
                    irreversible!("restoring the process raised signal {signal}")
                }
                Stop::Spawned { .. } => spawned = Some(ptrace::event_task(tid).step("fork")?),
                _ => {}
            }
        }
        if unfiltered {
            ptrace::follow(tid, false).step("restore the seccomp filter")?;
        }
        Ok(spawned)
    }

    fn map(&mut self, instruction: usize, length: usize, protection: i32) -> Result<usize> {
        let call = Registers {
            rip: instruction as u64,
            rax: Sysno::mmap as u64,
            rdi: 0,
            rsi: length as u64,
            rdx: int(protection) as u64,
            r10: int(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64,
            r8: u64::MAX,
            r9: 0,
            ..self.template()?
        };
        set_up_thread(self.pid, &call).step("inject a call")?;
        let mut boundaries = 0;
        while boundaries < 2 {
            ptrace::resume(self.pid, Resume::ToSyscall).step("inject a call")?;
            boundaries += usize::from(self.tracer.next_stop(self.pid)? == Stop::SyscallBoundary);
        }
        let result = ptrace::registers(self.pid).and_then(|registers| decode(registers.rax));
        result.step("map memory in the process")
    }
}

/// Sets a thread's registers, and blocks its signals so that no handler interrupts injected code.
fn set_up_thread(tid: Pid, registers: &Registers) -> io::Result<()> {
    ptrace::set_signal_mask(tid, u64::MAX)?;
    ptrace::set_registers(tid, registers)
}
