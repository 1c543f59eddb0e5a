/*
 * Preloaded into gpumode, this gives the cards of a made-up sysfs tree a firmware with a will of its own.
 *
 * It refuses a power limit under 200 W, and rounds any other down to a multiple of 10 W. While a
 * folder has a file named resetting, the folder's other files answer EBUSY. If that file is not empty,
 * each such answer takes one byte from it, and the last byte ends the reset.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define WATT 1000000UL

/* The descriptor on which this thread is about to write a limit. */
static __thread int limit_file = -1;

static int is_resetting(const char *path)
{
	const char *name = strrchr(path, '/');
	char marker[PATH_MAX];
	struct stat file;

	if (!name)
		return 0;
	snprintf(marker, sizeof marker, "%.*s/resetting", (int)(name - path), path);
	if (stat(marker, &file) != 0)
		return 0;
	if (file.st_size == 1)
		remove(marker);
	else if (file.st_size > 1 && truncate(marker, file.st_size - 1) != 0)
		abort();
	return 1;
}

int open64(const char *path, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);
	mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
	va_end(rest);
	if (is_resetting(path)) {
		errno = EBUSY;
		return -1;
	}
	/* A file in sysfs keeps its value until a write succeeds. */
	if (flags & O_WRONLY && strstr(path, "/power1_cap"))
		return limit_file = REAL(open64)(path, flags & ~O_TRUNC);
	return REAL(open64)(path, flags, mode);
}

ssize_t write(int file, const void *bytes, size_t length)
{
	char text[32];

	if (file != limit_file)
		return REAL(write)(file, bytes, length);
	limit_file = -1;
	snprintf(text, sizeof text, "%.*s", (int)length, (const char *)bytes);
	unsigned long watts = strtoul(text, NULL, 10) / WATT;
	if (watts < 200) {
		errno = EIO;
		return -1;
	}
	/* Every limit that is taken has nine digits, so it covers the last one. */
	int written = snprintf(text, sizeof text, "%lu\n", watts / 10 * 10 * WATT);
	return REAL(write)(file, text, (size_t)written) < 0 ? -1 : (ssize_t)length;
}
