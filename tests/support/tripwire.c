/*
 * Preloaded into gpumode, this kills it with SIGKILL just before its Nth step, N being TRIPWIRE.
 *
 * A step is each driver call, seen by its line in the simulator's call log, each change of a
 * simulated GPU, each use of an AMD card's limit, and each part of a write to the spool or the
 * history. When it trips it makes the file TRIPPED.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static int steps_left;
static pid_t first_process;
static const char *tripped;

/* Now, since the worker process empties its environment. */
__attribute__((constructor)) static void arm(void)
{
	steps_left = atoi(getenv("TRIPWIRE"));
	tripped = getenv("TRIPPED");
	first_process = getpid();
}

static void step(void)
{
	if (__atomic_sub_fetch(&steps_left, 1, __ATOMIC_SEQ_CST) == 0) {
		close(creat(tripped, 0644));
		kill(first_process, SIGKILL);
		raise(SIGKILL);
	}
}

int open64(const char *path, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);
	mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
	va_end(rest);
	if ((flags & O_CREAT && !strstr(path, "/node.")) || strstr(path, "/power1_cap"))
		step();
	return REAL(open64)(path, flags, mode);
}

ssize_t write(int file, const void *bytes, size_t length)
{
	if (length > 4 && memcmp(bytes, "nvml", 4) == 0)
		step();
	return REAL(write)(file, bytes, length);
}

int fdatasync(int file)
{
	step();
	return REAL(fdatasync)(file);
}

int rename(const char *from, const char *to)
{
	step();
	return REAL(rename)(from, to);
}

int unlink(const char *path)
{
	step();
	return REAL(unlink)(path);
}
