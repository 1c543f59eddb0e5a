/* Preloaded, this is a file system that never answers for a file named "stalled". */
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int statx(int folder, const char *path, int flags, unsigned mask, void *found)
{
	/* Rust tries the call out with no path. */
	if (path && strstr(path, "/stalled")) {
		sigset_t all;

		/* As on NFS, only SIGKILL ends the wait. */
		sigfillset(&all);
		for (;;)
			sigsuspend(&all);
	}
	return (int)syscall(SYS_statx, folder, path, flags, mask, found);
}
