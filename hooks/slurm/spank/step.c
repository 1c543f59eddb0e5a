#include "step.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <slurm/slurm.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Slurm's own steps (batch, extern, interactive) have numbers above this. */
#define LAST_ORDINARY_STEP 0xfffffff0u

/* The status with which gpumode stops even a step that asked for nothing itself. */
#define STOP 3

/* A signal for the step also reaches slurmstepd's other children, and scancel sends several. */
#define MOST_TRIES 5
#define POLL_MILLISECONDS 100
#define REPORT_LEAD_MILLISECONDS 250

/* slurmstepd serves one step, and each task is a fork of it that sees these. */
static char job_option[32], step_option[32], gpus_option[4096] = "--gpus=", words[32768];
static bool has_started, must_stop;

/* This is 0 unless the job ends with this step. */
static uint32_t tasks_until_report;

static const char *setting(int argc, char **argv, const char *name)
{
	for (int i = 0; i < argc; i++)
		if (strncmp(argv[i], name, strlen(name)) == 0)
			return argv[i] + strlen(name);
	return NULL;
}

/* With no shell and no environment. Returns an errno, as posix_spawn does. */
static int spawn(pid_t *child, const char **command, int output)
{
	posix_spawn_file_actions_t files;
	posix_spawnattr_t attributes;
	sigset_t none;
	char *environment[] = { NULL };

	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
	posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	/* slurmstepd blocks signals, and gpumode keeps its deadline by one. */
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

	int error = posix_spawn(child, command[0], &files, &attributes, (char **)command, environment);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&files);
	return error;
}

/* Keeps what fits in `words`, and reads the rest so that the child is never kept waiting. */
static void collect(int input, pid_t child)
{
	char piece[512];
	size_t kept = 0;

	for (ssize_t length = 1; length > 0 || (length < 0 && errno == EINTR);) {
		struct pollfd waiting = { .fd = input, .events = POLLIN };
		siginfo_t stop = { 0 };

		if (poll(&waiting, 1, POLL_MILLISECONDS) > 0) {
			length = read(input, piece, sizeof piece);
			for (ssize_t i = 0; i < length && kept < sizeof words - 1; i++)
				words[kept++] = piece[i];
		} else if (waitid(P_PID, (id_t)child, &stop, WSTOPPED | WNOHANG) == 0 && stop.si_pid) {
			/* Stopped, it would keep a GPU's lock from other jobs. */
			kill(child, SIGKILL);
		}
	}
	words[kept] = '\0';
}

/* Returns its wait status. What it printed is in `words`. */
static int run_once(const char **command)
{
	int ends[2], status = W_EXITCODE(EXIT_FAILURE, 0), error;
	pid_t child = 0;

	if (command[0][0] != '/') {
		error = ENOENT; /* The working directory may be the user's. */
	} else if (pipe2(ends, O_CLOEXEC) != 0) {
		error = errno;
	} else {
		error = spawn(&child, command, ends[1]);
		close(ends[1]);
		if (!error)
			collect(ends[0], child);
		close(ends[0]);
	}
	if (error)
		snprintf(words, sizeof words, "gpumode: cannot run %s: %s\n", command[0], strerror(error));
	while (!error && waitpid(child, &status, 0) < 0 && errno == EINTR)
		;
	return status;
}

/* Returns its wait status. */
static int run_gpumode(int argc, char **argv, const char *moment, const char *gpus, const char *mode)
{
	const char *program = setting(argc, argv, "gpumode="), *config = setting(argc, argv, "config=");
	const char *command[10] = { program ? program : "/usr/bin/gpumode", "step", moment, job_option,
				    step_option };
	int count = 5, tries = 0, status;

	if (config) {
		command[count++] = "--config";
		command[count++] = config;
	}
	if (gpus)
		command[count++] = gpus;
	if (mode)
		command[count++] = mode;

	do
		status = run_once(command);
	while (WIFSIGNALED(status) && ++tries < MOST_TRIES);
	return status;
}

/* `option` holds "--name=", and gets the variable's value after that. */
static bool append_variable(spank_t spank, const char *name, char *option, size_t size)
{
	size_t used = strlen(option);

	return spank_getenv(spank, name, option + used, (int)(size - used)) == ESPANK_SUCCESS;
}

/* A batch job's epilog writes to its output file instead. */
static bool ends_job(spank_t spank, uint32_t step)
{
	char value[2];

	/* srun --jobid sets the variable too, but is seldom a job's first step. */
	return step == SLURM_INTERACTIVE_STEP ||
	       (step == 0 && spank_getenv(spank, WHOLE_JOB_VARIABLE, value, sizeof value) == ESPANK_SUCCESS);
}

void step_start(spank_t spank, int argc, char **argv)
{
	char mode[LONGEST_VALUE + 8] = "--mode=";
	uint32_t job, step;

	if (spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS ||
	    spank_get_item(spank, S_JOB_STEPID, &step) != ESPANK_SUCCESS)
		return;
	/* salloc's shell has all of the job's GPUs and no mode of its own, so it only needs the report. */
	bool is_shell = step == SLURM_INTERACTIVE_STEP;

	if ((step > LAST_ORDINARY_STEP && !is_shell) ||
	    !append_variable(spank, is_shell ? "SLURM_JOB_GPUS" : "SLURM_STEP_GPUS", gpus_option,
			     sizeof gpus_option))
		return;
	snprintf(job_option, sizeof job_option, "--job=%" PRIu32, job);
	snprintf(step_option, sizeof step_option, "--step=%" PRIu32, step);

	if (!is_shell) {
		bool has_mode = append_variable(spank, STEP_MODE_VARIABLE, mode, sizeof mode);
		int status = run_gpumode(argc, argv, "start", gpus_option, has_mode ? mode : NULL);

		has_started = true;
		must_stop = has_mode ? status != 0 : status == W_EXITCODE(STOP, 0);
		if (status != 0 && !must_stop)
			words[0] = '\0';
	}
	if (!must_stop && ends_job(spank, step))
		spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &tasks_until_report);
}

/*
 * At a step's start only a task can reach the user. It stops itself, since Slurm ignores an
 * optional plugin's failure and may drain the node for a required one's.
 */
void step_tell_task(spank_t spank)
{
	int task = 0;

	spank_get_item(spank, S_TASK_ID, &task);
	if (words[0] && (task == 0 || must_stop))
		dprintf(STDERR_FILENO, "%s", words);
	if (must_stop)
		_exit(EXIT_FAILURE);
}

/* After the last task's exit, slurmstepd closes the way to the user before it calls step_end. */
void step_task_exit(int argc, char **argv)
{
	if (tasks_until_report == 0 || --tasks_until_report > 0)
		return;
	if (run_gpumode(argc, argv, "report", gpus_option, NULL) != 0 || !words[0])
		return;
	/* One message keeps this node's lines together. Slurm ends the message with a newline. */
	words[strlen(words) - 1] = '\0';
	slurm_spank_log("%s", words);
	/* The way to srun closes once this returns, and a message still under way can then be lost. */
	poll(NULL, 0, REPORT_LEAD_MILLISECONDS);
}

/* After the last task, not the first. A failure here is left to the job's epilog. */
void step_end(int argc, char **argv)
{
	if (has_started && run_gpumode(argc, argv, "end", NULL, NULL) != 0)
		slurm_info("%s", words);
}
