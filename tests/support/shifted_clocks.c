/*
 * Preloaded into a program, this moves two of its clocks. SHIFTED_CLOCKS has the seconds to add to
 * the time of day, and then those to add to the time since the boot.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long of_day, since_boot;

/* A hook's worker empties its environment, so the variable is read at the start. */
__attribute__((constructor)) static void read_shifts(void)
{
	const char *shifts = getenv("SHIFTED_CLOCKS");

	if (shifts && sscanf(shifts, "%ld %ld", &of_day, &since_boot) != 2)
		abort();
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (syscall(SYS_clock_gettime, clock, time) != 0)
		return -1;
	time->tv_sec += clock == CLOCK_REALTIME ? of_day : clock == CLOCK_BOOTTIME ? since_boot : 0;
	return 0;
}
