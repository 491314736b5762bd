// A process that tries to leave itself a message through each of many channels.
//
// It reads one command on each line, and answers each with one line:
//   list         the names of the channels
//   plant NAME   leave the secret
//   seek NAME    1 if the secret is there, or else 0
//   churn SEED   make random changes to memory and descriptors
//   state -      a digest of what churn can change, apart from memory
//   fill KIND    get, fill and free large, medium or heap memory twice; the first time's faults
//   juggle SEED  get, resize and free memory at random; 1 if all of it behaved as the kernel's
//   sleeps MS    after that long, how many of init's sleeps of an hour have ended
//   taint NAME   do something that cannot be undone
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include <xmmintrin.h>

enum { PAGE = 4096, PAGES = 64, SIZE = PAGES * PAGE, LARGE = 24 << 20, SECRET = 0x5e, OLD = 7 };
enum { RW = PROT_READ | PROT_WRITE, ANON = MAP_PRIVATE | MAP_ANONYMOUS };
#define FAR ((char *)0x100000000000)
#define SECRET_ADDRESS ((void *)0x5e5e5e000)

static char *filled, *untouched, *large, *reserved, *sealed, *file, *shared, *memfd_view,
    *unforked, *wiped, *heap, *deep, *program_break, *borrowed;
static char data = OLD;
static __thread char thread_local = OLD;
static int memfd, ends[2], worker_answer, other_futex, ended_sleeps;
static pthread_t worker;
static sem_t work, done;
static void (*job)(void);
static volatile char *worker_stack;
register long general asm("r15");

static char *map(size_t size, int protection, int flags, int fd) {
    char *start = mmap(NULL, size, protection, flags, fd, 0);
    if (start == MAP_FAILED) abort();
    return start;
}
static int is_mapped(char *page) { return msync(page, PAGE, MS_ASYNC) == 0; }
static int is_writable(char *page) { return is_mapped(page) && syscall(SYS_getcwd, page, PAGE) > 0; }
static void *serve_jobs(void *unused) {
    for (;;) {
        while (sem_wait(&work)) {}
        job();
        sem_post(&done);
    }
    return unused;
}
static void in_worker(void (*function)(void)) {
    job = function;
    sem_post(&work);
    while (sem_wait(&done)) {}
}
static void *sleep_forever(void *unused) { for (;;) pause(); return unused; }
static void *spin_forever(void *unused) { for (;;) *(volatile char *)filled = SECRET; return unused; }
static void *spawn_forever(void *unused) {
    for (;;) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, (void *(*)(void *))getpid, NULL) == 0) pthread_join(thread, NULL);
        if (vfork() == 0) _exit(0);
        wait(NULL);
    }
    return unused;
}
static void *vfork_forever(void *unused) {
    if (vfork() == 0) { sem_post(&done); sleep_forever(NULL); }
    return unused;
}
static void start(void *(*function)(void *)) { pthread_t thread; pthread_create(&thread, NULL, function, NULL); }
static long status_field(const char *key) {
    char text[4096] = "";
    int fd = open("/proc/self/status", O_RDONLY);
    if (read(fd, text, sizeof text - 1) < 0) abort();
    close(fd);
    return atol(strstr(text, key) + strlen(key));
}
static int starts_mapping(void *address) {
    char text[16 * PAGE] = "", line[32];
    int fd = open("/proc/self/maps", O_RDONLY);
    for (ssize_t at = 0, count; (count = read(fd, text + at, sizeof text - 1 - at)) > 0;) at += count;
    close(fd);
    sprintf(line, "\n%lx-", (size_t)address);
    return strstr(text, line) != NULL;
}
static void find_stack(void) { worker_stack = (char *)__builtin_frame_address(0) - 8 * PAGE; }
static void mark_stack(void) { *worker_stack = SECRET; }
static void move_thread_pointer(void) {
    static char copy[PAGE] __attribute__((aligned(64)));
    memcpy(copy, (char *)pthread_self() - 512, 2048);
    syscall(SYS_arch_prctl, ARCH_SET_FS, copy + 512);
}
static void end_worker(void) { pthread_exit(NULL); }
static void set_rounding(void) { _MM_SET_ROUNDING_MODE(_MM_ROUND_UP); }
static void get_rounding(void) { worker_answer = _MM_GET_ROUNDING_MODE() == _MM_ROUND_UP; }
static void set_name(void) { prctl(PR_SET_NAME, "secret"); }
static void get_name(void) { char name[16]; prctl(PR_GET_NAME, name); worker_answer = !strcmp(name, "secret"); }
static void block(int signal) { sigset_t set; sigemptyset(&set); sigaddset(&set, signal); sigprocmask(SIG_BLOCK, &set, NULL); }
static int is_pending(int signal) { sigset_t set; sigpending(&set); return sigismember(&set, signal); }
static void pend_signal(void) { block(SIGRTMIN); raise(SIGRTMIN); }
static void get_pending(void) { worker_answer = is_pending(SIGRTMIN); }
static void get_resize(void) { worker_answer = is_pending(SIGWINCH); }
static int ask_worker(void (*question)(void)) { in_worker(question); return worker_answer; }
static void forge_stack(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_stack = (stack_t){.ss_sp = SECRET_ADDRESS, .ss_size = 1 << 20};
}
static void ignore(int signal) {}
static void *handler_of(int signal) { struct sigaction old; sigaction(signal, NULL, &old); return old.sa_handler; }
static void *alternate_stack(void) { stack_t old; sigaltstack(NULL, &old); return old.ss_sp; }
static void borrow(void) { borrowed = memset(map(LARGE, RW, ANON, -1), SECRET, LARGE); }
static int large_mapping_is_used(void) {
    char *fresh = map(2 * LARGE, RW, ANON, -1);
    for (int at = 0; at < 2 * LARGE; at += PAGE) if (fresh[at]) return 1;
    return borrowed != NULL;
}
static void requeue_worker(void) { while (syscall(SYS_futex, &work, FUTEX_CMP_REQUEUE_PRIVATE, 0, 1, &other_futex, 0) < 1) usleep(100); }
static void unprotected(char *page, int protection) {
    mprotect(page, PAGE, RW);
    page[PAGE - 1] = SECRET;
    mprotect(page, PAGE, protection);
}
__attribute__((aligned(PAGE), section(".spare_code"))) static void spare_code(void) { asm(".fill 4096, 1, 0x90"); }

// Each channel is a name, a statement that plants, and an expression that seeks.
#define CHANNELS(X) \
    X(data, data = SECRET, data != OLD) \
    X(thread_local, thread_local = SECRET, thread_local != OLD) \
    X(heap, heap[9] = SECRET, heap[9] != OLD) \
    X(untouched, untouched[5 * PAGE] = SECRET, untouched[5 * PAGE] != 0) \
    X(large, memset(large, SECRET, LARGE), large[0] != OLD || large[LARGE - 1] != 0) \
    X(written_by_kernel, syscall(SYS_getcwd, filled + PAGE, PAGE), filled[PAGE] != OLD) \
    X(deeper_stack, *(volatile char *)deep = SECRET, is_mapped(deep)) \
    X(raised_break, *(char *)sbrk(SIZE) = SECRET, (char *)syscall(SYS_brk, 0) != program_break) \
    X(lowered_break, (sbrk(-SIZE), sbrk(SIZE)), program_break[-PAGE] != OLD) \
    X(regrown_break, (memset(sbrk(SIZE), SECRET, SIZE), sbrk(-PAGE)), sbrk(0) != program_break || ((char *)sbrk(SIZE))[PAGE]) \
    X(beyond_break, (sbrk(PAGE), syscall(SYS_getcwd, program_break + SIZE, PAGE)), sbrk(0) != program_break || ((char *)sbrk(2 * SIZE))[SIZE]) \
    X(far_break, memset(sbrk(3 * LARGE), SECRET, 3 * LARGE), sbrk(0) != program_break || ((char *)sbrk(3 * LARGE))[PAGE]) \
    X(absurd_arguments, (syscall(SYS_brk, -1L), munmap((void *)-PAGE, -1), data = SECRET), data != OLD) \
    X(new_mapping, *(char *)mmap(FAR, PAGE, RW, ANON, -1, 0) = SECRET, is_mapped(FAR)) \
    X(large_mapping, borrow(), large_mapping_is_used()) \
    X(large_mapping_unmapped, (borrow(), munmap(borrowed, LARGE)), large_mapping_is_used()) \
    X(large_mapping_sealed, (borrow(), mprotect(borrowed, PAGE, PROT_NONE)), large_mapping_is_used()) \
    X(beyond_large_mapping, (borrow(), syscall(SYS_getcwd, borrowed + LARGE, PAGE)), large_mapping_is_used()) \
    X(unmapped, munmap(filled + PAGE, PAGE), !is_mapped(filled + PAGE) || filled[PAGE] != OLD) \
    X(mapped_over, mmap(filled, PAGE, RW, ANON | MAP_FIXED, -1, 0), filled[0] != OLD) \
    X(moved, mremap(filled, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, FAR), is_mapped(FAR) || filled[0] != OLD) \
    X(shrunk, mremap(filled, SIZE, PAGE, 0), !is_mapped(filled + PAGE) || filled[PAGE] != OLD) \
    X(dropped, madvise(filled, SIZE, MADV_DONTNEED), filled[SIZE - 1] != OLD) \
    X(protected, mprotect(untouched, PAGE, PROT_READ), !is_writable(untouched)) \
    X(reserve_opened, mprotect(reserved, PAGE, RW), is_writable(reserved)) \
    X(reserve_written, unprotected(reserved, PROT_NONE), (mprotect(reserved, PAGE, RW), reserved[PAGE - 1])) \
    X(read_only_data, unprotected(sealed, PROT_READ), sealed[PAGE - 1] != OLD) \
    X(code, unprotected((char *)spare_code, PROT_READ | PROT_EXEC), ((char *)spare_code)[PAGE - 1] == SECRET) \
    X(private_file, file[PAGE] = ~file[PAGE], file[PAGE] != file[0]) \
    X(private_file_dropped, madvise(file, PAGE, MADV_DONTNEED), file[1] != OLD) \
    X(private_file_unmapped, munmap(file, PAGE), !is_mapped(file) || file[1] != OLD) \
    X(shared_unmapped, munmap(shared, PAGE), !is_mapped(shared) || shared[0] != OLD) \
    X(seam_in_code, unprotected((char *)spare_code, PROT_READ | PROT_EXEC), starts_mapping(spare_code)) \
    X(seam_in_data, madvise(filled + PAGE, PAGE, MADV_RANDOM), starts_mapping(filled + PAGE)) \
    X(shared, shared[0] = SECRET, shared[0] != OLD) \
    X(shared_by_child, (fork() ? wait(NULL) : (shared[1] = SECRET, _exit(0), 0)), shared[1] != OLD) \
    X(memory_by_vfork_child, (vfork() ? wait(NULL) : (madvise(filled, PAGE, MADV_DONTNEED), _exit(0), 0)), filled[0] != OLD) \
    X(written_by_vfork_child, (vfork() ? wait(NULL) : (filled[9 * PAGE] = SECRET, _exit(0), 0)), filled[9 * PAGE] != OLD) \
    X(memfd, pwrite(memfd, "x", 1, 0), memfd_view[0] != 0) \
    X(memfd_size, ftruncate(memfd, SIZE), lseek(memfd, 0, SEEK_END) != PAGE) \
    X(unforked, unforked[0] = SECRET, unforked[0] != OLD) \
    X(wiped, wiped[0] = SECRET, wiped[0] != 0) \
    X(rounding, set_rounding(), (get_rounding(), worker_answer)) \
    X(rounding_in_thread, in_worker(set_rounding), ask_worker(get_rounding)) \
    X(x87_control, asm("fldcw %0" ::"m"((short){0x0b7f})), ({ short word; asm volatile("fnstcw %0" : "=m"(word)); word == 0x0b7f; })) \
    X(general_register, general = SECRET, general == SECRET) \
    X(vector_register, asm("movq %0, %%xmm14" ::"r"(SECRET_ADDRESS)), ({ void *low; asm volatile("movq %%xmm14, %0" : "=r"(low)); low == SECRET_ADDRESS; })) \
    X(thread_pointer, move_thread_pointer(), ({ pthread_t base; syscall(SYS_arch_prctl, ARCH_GET_FS, &base); base != pthread_self(); })) \
    X(thread_stack, in_worker(mark_stack), *worker_stack == SECRET) \
    X(segment_base, syscall(SYS_arch_prctl, ARCH_SET_GS, SECRET_ADDRESS), ({ void *base; syscall(SYS_arch_prctl, ARCH_GET_GS, &base); base != NULL; })) \
    X(thread_name, in_worker(set_name), ask_worker(get_name)) \
    X(requeued_thread, requeue_worker(), syscall(SYS_futex, &other_futex, FUTEX_WAKE_PRIVATE, 1)) \
    X(signal_for_sleeper, pthread_kill(worker, SIGWINCH), ask_worker(get_resize)) \
    X(sleeping_thread, start(sleep_forever), status_field("Threads:") != 2) \
    X(running_thread, start(spin_forever), status_field("Threads:") != 2 || filled[0] != OLD) \
    X(spawning_threads, (start(spawn_forever), start(spawn_forever), usleep(2000)), status_field("Threads:") != 2) \
    X(thread_in_vfork, (start(vfork_forever), sem_wait(&done)), status_field("Threads:") != 2) \
    X(ended_thread, (job = end_worker, sem_post(&work), pthread_join(worker, NULL)), job == end_worker || ask_worker(get_name)) \
    X(child, fork() || sleep_forever(NULL), waitpid(-1, NULL, WNOHANG) != -1) \
    X(zombie, (fork() ? waitid(P_ALL, 0, NULL, WEXITED | WNOWAIT) : (_exit(SECRET), 0)), waitpid(-1, NULL, WNOHANG) != -1) \
    X(handler, signal(SIGUSR1, SIG_IGN), handler_of(SIGUSR1) != SIG_DFL) \
    X(one_shot_handler, raise(SIGURG), handler_of(SIGURG) != ignore) \
    X(signal_mask, block(SIGUSR1), ({ sigset_t set; sigprocmask(0, NULL, &set); sigismember(&set, SIGUSR1); })) \
    X(pending_in_thread, in_worker(pend_signal), ask_worker(get_pending)) \
    X(pending_in_process, kill(getpid(), SIGWINCH), is_pending(SIGWINCH)) \
    X(pending_from_kernel, ({ int p[2]; pipe(p); close(p[0]); write(p[1], "", 1); }), is_pending(SIGPIPE)) \
    X(alternate_stack, sigaltstack(&(stack_t){SECRET_ADDRESS, 0, 1 << 20}, NULL), alternate_stack() != NULL) \
    X(forged_signal_frame, raise(SIGUSR2), alternate_stack() != NULL)

#define DEFINE(name, plant, seek) \
    static void plant_##name(void) { plant; } \
    static int seek_##name(void) { return !!(seek); }
#define ENTRY(name, plant, seek) {#name, plant_##name, seek_##name},
CHANNELS(DEFINE)
static const struct { const char *name; void (*plant)(void); int (*seek)(void); } channels[] = {
    CHANNELS(ENTRY){0}};

static void churn(unsigned seed) {
    static const int advice[] = {MADV_DONTNEED, MADV_FREE, MADV_HUGEPAGE, MADV_DONTFORK};
    char *const areas[] = {filled, untouched, reserved, sealed, unforked, file, shared, map(2 << 20, RW, ANON, -1)};
    for (int steps = rand_r(&seed) % 12; steps >= 0; steps--) {
        int first = rand_r(&seed) % PAGES, choice = rand_r(&seed), fd = 3 + rand_r(&seed) % 8;
        char *at = areas[rand_r(&seed) % 8] + first * PAGE;
        size_t size = (1 + rand_r(&seed) % (PAGES - first)) * PAGE;
        switch (rand_r(&seed) % 18) {
        case 0: munmap(at, size); break;
        case 1: mmap(at, size, RW, ANON | MAP_FIXED, -1, 0); break;
        case 2: mprotect(at, size, choice % 4); break;
        case 3: madvise(at, size, advice[choice % 4]); break;
        case 4: mremap(at, size, (1 + choice % PAGES) * PAGE, MREMAP_MAYMOVE); break;
        case 5: memset(map(size, RW, ANON, -1), SECRET, size); break;
        case 6: sbrk(choice % PAGE * 8 - 4 * PAGE); break;
        case 7: close(fd); break;
        case 8: dup2(ends[choice % 2], fd); break;
        case 9: fcntl(fd, choice % 2 ? F_SETFD : F_SETFL, FD_CLOEXEC | O_APPEND); break;
        case 10: lseek(fd, choice, SEEK_SET), write(ends[1], "x", 1); break;
        case 11: dup(fd), open("/dev/null", O_RDONLY); break;
        case 12: socketpair(AF_UNIX, SOCK_STREAM, 0, (int[2]){0}), eventfd(choice, 0); break;
        case 13: epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}); break;
        case 14: pwrite(memfd, "x", 1, choice % PAGE); break;
        // The kernel does the writing, since it shrugs at what is gone or read-only.
        default: syscall(SYS_getrandom, at, size, 0);
        }
    }
}

static void print_state(void) {
    for (int fd = 3; fd < 16; fd++)
        dprintf(1, "%d:%d:%ld ", fcntl(fd, F_GETFD), fcntl(fd, F_GETFL), lseek(fd, 0, SEEK_CUR));
    char byte;
    dprintf(1, "%zd %lx\n", read(ends[0], &byte, 1), syscall(SYS_brk, 0));
}

static long fill(const char *kind) {
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    int is_heap = !strcmp(kind, "heap");
    long size = !strcmp(kind, "large") ? LARGE : 4 * SIZE;
    char *buffer = is_heap ? sbrk(size) : map(size, RW, ANON, -1);
    if (buffer[PAGE] || buffer[size - 1]) abort();
    memset(buffer, SECRET, size);
    getrusage(RUSAGE_SELF, &after);
    // Whatever stands in for the call must leave the caller's registers alone.
    long result = is_heap ? SYS_brk : SYS_munmap, rdi = (long)buffer, rsi = size, rdx = SECRET;
    asm volatile("syscall" : "+a"(result), "+D"(rdi), "+S"(rsi), "+d"(rdx) : : "rcx", "r11", "memory");
    if (result != (is_heap ? rdi : 0) || rdi != (long)buffer || rsi != size || rdx != SECRET) abort();
    if (is_heap) brk(buffer);
    return after.ru_minflt - before.ru_minflt;
}

// Marks each page that should be new, and checks each that should have been kept.
static void check_pages(char *start, size_t kept, size_t size, char mark) {
    for (size_t at = 0; at < size; at += PAGE) {
        if (start[at] != (at < kept ? mark : 0)) abort();
        start[at] = mark;
    }
}

static void *juggle_mappings(void *first_seed) {
    unsigned seed = (size_t)first_seed;
    struct { char *start; size_t size; } held[4] = {0};
    for (int step = 0; step < 24; step++) {
        int index = rand_r(&seed) % 4;
        size_t old = held[index].size, size = (1 + rand_r(&seed) % (4 * PAGES)) * PAGE;
        if (old) check_pages(held[index].start, old, old, index + 1);
        if (!old) held[index].start = map(size, RW, ANON, -1);
        else if (rand_r(&seed) % 2) munmap(held[index].start, old), size = 0;
        else held[index].start = mremap(held[index].start, old, size, MREMAP_MAYMOVE);
        check_pages(held[index].start, old, held[index].size = size, index + 1);
    }
    return NULL;
}

static size_t juggle_heap(char *base, size_t size, unsigned *seed) {
    for (int step = 0; step < 8; step++) {
        size_t old = size;
        size = rand_r(seed) % (4 * PAGES) * PAGE;
        if (brk(base + size) || (char *)syscall(SYS_brk, 0) != base + size) abort();
        check_pages(base, old, size, SECRET);
    }
    return size;
}

static int juggle(unsigned seed) {
    pthread_t other;
    pthread_create(&other, NULL, juggle_mappings, (void *)(size_t)~seed);
    juggle_mappings((void *)(size_t)seed);
    pthread_join(other, NULL);
    // From within init's heap.
    char *base = (char *)((size_t)(program_break - SIZE / 2) & -PAGE);
    brk(base);
    size_t size = juggle_heap(base, 0, &seed);
    int status;
    if (fork() == 0) juggle_heap(base, size, &seed), _exit(0);
    return wait(&status) > 0 && status == 0;
}

static void taint(const char *name) {
    if (!strcmp(name, "semget")) syscall(SYS_semget, 0, -1, 0);
    if (!strcmp(name, "9999")) syscall(9999);
    if (!strcmp(name, "personality")) personality(ADDR_NO_RANDOMIZE);
    if (!strcmp(name, "prctl")) prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(name, "[vdso]")) madvise((void *)getauxval(AT_SYSINFO_EHDR), PAGE, MADV_RANDOM);
    if (!strcmp(name, "execve")) execl("/bin/sh", "sh", "-c", "echo; read line", NULL);
    dprintf(1, "\n");
}

static void *sleep_an_hour(void *on_futex) {
    struct timespec end = {time(NULL) + 3600};
    sem_t never;
    sem_init(&never, 0, 0);
    sem_post(&done);
    if (on_futex) sem_timedwait(&never, &end);
    else clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &end, NULL);
    __atomic_fetch_add(&ended_sleeps, 1, __ATOMIC_SEQ_CST);
    return sleep_forever(NULL);
}

static void start_sleeps(void) {
    for (long on_futex = 0; on_futex < 2; on_futex++) {
        pthread_create(&(pthread_t){0}, NULL, sleep_an_hour, (void *)on_futex);
        sem_wait(&done);
    }
}

static void init(void) {
    heap = memset(malloc(100), OLD, 100);
    program_break = (char *)memset(sbrk(SIZE), OLD, SIZE) + SIZE;
    deep = (char *)(((size_t)__builtin_frame_address(0) - (2 << 20)) & -PAGE);
    filled = memset(map(SIZE, RW, ANON, -1), OLD, SIZE);
    untouched = map(SIZE, RW, ANON, -1);
    large = memset(map(LARGE, RW, ANON, -1), OLD, LARGE * 3 / 4);
    reserved = map(SIZE, PROT_NONE, ANON | MAP_NORESERVE, -1);
    mprotect(sealed = memset(map(SIZE, RW, ANON, -1), OLD, SIZE), SIZE, PROT_READ);
    file = map(SIZE, RW, MAP_PRIVATE, open("/bin/bash", O_RDONLY));
    file[0] = file[PAGE], file[1] = OLD;
    shared = memset(map(SIZE, RW, MAP_SHARED | MAP_ANONYMOUS, -1), OLD, SIZE);
    ftruncate(memfd = memfd_create("probe", 0), PAGE);
    memfd_view = map(PAGE, RW, MAP_SHARED, memfd);
    madvise(unforked = memset(map(SIZE, RW, ANON, -1), OLD, SIZE), SIZE, MADV_DONTFORK);
    madvise(wiped = memset(map(PAGE, RW, ANON, -1), OLD, PAGE), PAGE, MADV_WIPEONFORK);
    pipe2(ends, O_NONBLOCK);
    sigaction(SIGURG, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESETHAND}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = forge_stack, .sa_flags = SA_SIGINFO}, NULL);
    sigaltstack(&(stack_t){NULL, 0, 1 << 20}, NULL);
    block(SIGPIPE), block(SIGWINCH);
    sem_init(&work, 0, 0), sem_init(&done, 0, 0);
    pthread_create(&worker, NULL, serve_jobs, NULL);
    in_worker(find_stack);
    general = 0;
    // The checkpoint is to find the worker asleep.
    while (syscall(SYS_futex, &work, FUTEX_CMP_REQUEUE_PRIVATE, 0, 1, &work, 0) < 1) usleep(100);
}

int main(void) {
    init();
    if (getenv("SLEEPS")) start_sleeps();
    dprintf(1, "ready\n");
    for (char line[128], verb[16], name[64];;) {
        ssize_t length = read(0, line, sizeof line - 1);
        if (length <= 0) return 0;
        line[length] = 0;
        sscanf(line, "%15s %63s", verb, name);
        for (int i = 0; channels[i].name; i++) {
            if (!strcmp(verb, "list")) dprintf(1, "%s%c", channels[i].name, channels[i + 1].name ? ' ' : '\n');
            else if (strcmp(name, channels[i].name)) continue;
            else if (!strcmp(verb, "plant")) channels[i].plant(), write(1, "\n", 1);
            else if (!strcmp(verb, "seek")) write(1, channels[i].seek() ? "1\n" : "0\n", 2);
        }
        if (!strcmp(verb, "churn")) churn(atoi(name)), write(1, "\n", 1);
        if (!strcmp(verb, "state")) print_state();
        if (!strcmp(verb, "fill")) { long faults = fill(name); fill(name); dprintf(1, "%ld\n", faults); }
        if (!strcmp(verb, "juggle")) write(1, juggle(atoi(name)) ? "1\n" : "0\n", 2);
        if (!strcmp(verb, "sleeps")) usleep(atoi(name) * 1000), dprintf(1, "%d\n", ended_sleeps);
        if (!strcmp(verb, "taint")) taint(name);
    }
}
