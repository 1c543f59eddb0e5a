/*
 * Preloaded into a program, this ends the program with status 77 if it tries to sleep for a
 * millisecond or more. gpumode takes shorter naps while its worker exits.
 */
#include <sched.h>
#include <time.h>
#include <unistd.h>

int nanosleep(const struct timespec *time, struct timespec *left)
{
	(void)left;
	if (time->tv_sec > 0 || time->tv_nsec >= 1000000)
		_exit(77);
	return sched_yield();
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left)
{
	(void)clock, (void)flags;
	return nanosleep(time, left);
}
