/* launcher PROGRAM [ARGUMENT...] runs the program in the folder /, with none of its own variables.
 *
 * Grid Engine starts root's prolog and epilog with the job's variables. The dynamic loader obeys
 * some of those, and even a statically linked glibc reads GLIBC_TUNABLES. So the launcher has no C
 * library. gpumode needs none of the variables, since it reads the job's files through the shepherd.
 */

/* The kernel enters a program at _start, with the arguments on the stack. Each _start below only
 * passes that stack to launch. The rest is how each architecture makes a system call. */
#if defined(__x86_64__)
__asm__(".text\n.globl _start\n_start: mov %rsp, %rdi\n call launch");
enum { WRITE = 1, EXECVE = 59, EXIT = 60, CHDIR = 80, GETRLIMIT = 97, SETRLIMIT = 160 };
#define TRAP "syscall"
#define NUMBER "rax"
#define FIRST "rdi"
#define SECOND "rsi"
#define THIRD "rdx"
#define CLOBBERED "rcx", "r11"
#elif defined(__aarch64__)
__asm__(".text\n.globl _start\n_start: mov x0, sp\n bl launch");
enum { WRITE = 64, EXECVE = 221, EXIT = 93, CHDIR = 49, GETRLIMIT = 163, SETRLIMIT = 164 };
#define TRAP "svc 0"
#define NUMBER "x8"
#define FIRST "x0"
#define SECOND "x1"
#define THIRD "x2"
#define CLOBBERED "cc"
#elif defined(__powerpc64__) && _CALL_ELF == 2
__asm__(".text\n.globl _start\n_start: addis 2, 12, .TOC.-_start@ha\n addi 2, 2, .TOC.-_start@l\n"
        " mr 3, 1\n stdu 1, -32(1)\n bl launch\n nop");
enum { WRITE = 4, EXECVE = 11, EXIT = 1, CHDIR = 12, GETRLIMIT = 190, SETRLIMIT = 75 };
#define TRAP "sc"
#define NUMBER "r0"
#define FIRST "r3"
#define SECOND "r4"
#define THIRD "r5"
#define CLOBBERED "r6", "r7", "r8", "r9", "r10", "r11", "r12", "cr0", "ctr", "xer"
#else
#error "gpumode builds for x86-64, ARM64 and little-endian POWER, which have NVIDIA's driver"
#endif

static void system_call(long number, long first, long second, long third)
{
    register long n __asm__(NUMBER) = number;
    register long a __asm__(FIRST) = first;
    register long b __asm__(SECOND) = second;
    register long c __asm__(THIRD) = third;
    __asm__ volatile(TRAP : "+r"(n), "+r"(a), "+r"(b), "+r"(c) : : "memory", CLOBBERED);
}

static void fail(const char *text, long length, long status)
{
    system_call(WRITE, 2, (long)text, length);
    system_call(EXIT, status, 0, 0);
}

/* The job's h_vmem binds its hooks too, and a hook that cannot even be loaded would put the queue
 * in error. Status 100 puts the job in error instead.
 *
 * The job's MPS daemon must still get the limit. So this returns a variable that has the soft and
 * the hard limit in 16 hexadecimal digits each, or null if there was no limit. */
static char *make_room(void)
{
    enum { ADDRESS_SPACE = 9, LEAST_BYTES = 16 << 20 };
    static const char refusal[] = "gpumode: this job's h_vmem binds its prolog too; ask for 16M or more\n";
    static char variable[] = "GPUMODE_VMEM=ssssssssssssssss,hhhhhhhhhhhhhhhh";
    struct { unsigned long soft, hard; } given = {-1UL, -1UL}, limit = {-1UL, -1UL};

    system_call(GETRLIMIT, ADDRESS_SPACE, (long)&given, 0);
    if (given.soft == -1UL)
        return 0;
    for (int place = 0; place < 16; place++) {
        variable[28 - place] = "0123456789abcdef"[given.soft >> 4 * place & 15];
        variable[45 - place] = "0123456789abcdef"[given.hard >> 4 * place & 15];
    }
    /* This fails where root may not raise a hard limit, as in many containers. */
    system_call(SETRLIMIT, ADDRESS_SPACE, (long)&limit, 0);
    system_call(GETRLIMIT, ADDRESS_SPACE, (long)&limit, 0);
    if (limit.hard < LEAST_BYTES)
        fail(refusal, sizeof refusal - 1, 100);
    limit.soft = limit.hard;
    system_call(SETRLIMIT, ADDRESS_SPACE, (long)&limit, 0);
    return variable;
}

/* The stack has the number of arguments, and then the arguments, with a null pointer after them. */
__attribute__((used)) void launch(char **stack)
{
    /* doctor knows the launcher by the start of this text. */
    static const char complaint[] = "gpumode's launcher cannot run the program in its arguments\n";
    char **command = stack + 2, *variables[] = {make_room(), 0};

    /* The user chooses the working folder too, and a site's script might load code from there. */
    system_call(CHDIR, (long)"/", 0, 0);
    if ((long)stack[0] > 1)
        system_call(EXECVE, (long)command[0], (long)command, (long)variables);
    fail(complaint, sizeof complaint - 1, 127);
}
