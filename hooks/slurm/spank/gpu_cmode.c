/*
 * Adds --gpu_cmode, --gpu-mode, --gpu-power and --gpu-mps to srun, sbatch and salloc.
 *
 * It only carries their values: a job's to the Prolog, and a step's to `gpumode step`. It checks
 * their spelling, since a login node need not have gpumode, and decides nothing else. It also
 * passes the usage report on to a job that has no output file.
 */
#include "step.h"

#include <ctype.h>
#include <slurm/slurm.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

SPANK_PLUGIN(gpu_cmode, 1)

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MAJOR SLURM_VERSION_MAJOR(SLURM_VERSION_NUMBER)
#define MINOR SLURM_VERSION_MINOR(SLURM_VERSION_NUMBER)

/* For `gpumode doctor`, which can so tell the release without loading anything. */
const struct {
	char name[20], release[6];
} gpumode_stamp = {
	{ 'g', 'p', 'u', 'm', 'o', 'd', 'e', '-', 's', 'p', 'a', 'n', 'k', '-', 's', 'l', 'u', 'r', 'm', '-' },
	{ '0' + MAJOR / 10, '0' + MAJOR % 10, '.', '0' + MINOR / 10, '0' + MINOR % 10, '\0' },
};

enum key { MODE, POWER, MPS };

/* Slurm gives them to the Prolog with SPANK_ in front. */
static const char *const VARIABLES[] = { "GPU_CMODE", "GPU_POWER", "GPU_MPS" };
static char values[COUNT(VARIABLES)][LONGEST_VALUE];

/* Slurm's own names for the two spellings of the mode, and whether it came from one of them. */
#define SLURMS_NAME(option) "_SLURM_SPANK_OPTION_gpu_cmode_" option
static const char *const MODE_OPTIONS[] = { SLURMS_NAME("gpu_cmode"), SLURMS_NAME("gpu_mode") };
static bool is_mode_inherited;

static const char *const MODES[] = { "shared", "default", "normal", "0", "exclusive",
				     "exclusive_process", "3", "exclusive_thread", "1", "prohibited", "2" };
static const char *const ANSWERS[] = { "yes", "on", "true", "1", "no", "off", "false", "0" };

/* What sbatch or salloc carried to the job that this command runs in. */
static const char *inherited(const char *name)
{
	char variable[64];

	snprintf(variable, sizeof variable, "SLURM_SPANK_%s", name);
	return getenv(variable);
}

/* srun has already copied such a variable for the Prolog by the time a plugin starts. */
static void forget(spank_t spank, const char *name)
{
	char variable[64];

	snprintf(variable, sizeof variable, "SLURM_SPANK_%s", name);
	unsetenv(variable);
	spank_job_control_unsetenv(spank, name);
}

/*
 * Slurm would take the options of the job that this command runs in for the new job's. An option
 * that a user has put into the environment comes without one of VARIABLES, and stays.
 */
static void forget_parents_options(spank_t spank)
{
	if (inherited(VARIABLES[MODE]))
		for (size_t i = 0; i < COUNT(MODE_OPTIONS); i++)
			forget(spank, MODE_OPTIONS[i]);
	if (inherited(VARIABLES[POWER]))
		forget(spank, SLURMS_NAME("gpu_power"));
	if (inherited(VARIABLES[MPS]))
		forget(spank, SLURMS_NAME("gpu_mps"));
	for (size_t key = 0; key < COUNT(VARIABLES); key++)
		forget(spank, VARIABLES[key]);
}

/* Whether this is an srun within a job. Every other command makes a new job. */
static bool starts_step(void)
{
	return spank_context() == S_CTX_LOCAL && getenv("SLURM_JOB_ID");
}

static bool is_among(const char *word, const char *const *words, size_t count)
{
	while (count--)
		if (strcmp(word, words[count]) == 0)
			return true;
	return false;
}

static bool is_cap(const char *word)
{
	size_t digits = strspn(word, "0123456789");
	const char *unit = word + digits;

	return digits > 0 && digits <= 6 && atoi(word) > 0 &&
	       (*unit == '\0' || strcmp(unit, "w") == 0 || strcmp(unit, "%") == 0);
}

/* As gpumode compares words: case, spaces, quotes and - for _ do not matter. */
static void fold(const char *typed, char word[LONGEST_VALUE])
{
	size_t length = 0;

	for (; *typed && length < LONGEST_VALUE - 1; typed++) {
		unsigned char letter = (unsigned char)*typed;

		if (!isspace(letter) && !strchr("'\"", letter))
			word[length++] = letter == '-' ? '_' : isprint(letter) ? (char)tolower(letter) : '?';
	}
	word[length] = '\0';
}

static int take_option(int key, const char *typed, int is_remote)
{
	char *word = values[key];

	/* There the values may be anyone's invention, and gpumode judges them. */
	if (is_remote)
		return 0;
	/* Slurm hands over the environment's own string, so this tells it from a typed one. */
	if (key == MODE)
		is_mode_inherited = typed == inherited(MODE_OPTIONS[0]) || typed == inherited(MODE_OPTIONS[1]);
	/* An option without a value is inherited as "(null)". */
	if (!typed || !*typed || strcmp(typed, "(null)") == 0)
		typed = key == MPS ? "yes" : "";
	fold(typed, word);

	if (key == MODE && !is_among(word, MODES, COUNT(MODES)))
		slurm_error("--gpu_cmode: \"%s\" is not a GPU mode; use shared, exclusive or prohibited", word);
	else if (key == POWER && !is_cap(word))
		slurm_error("--gpu-power: \"%s\" is not a power cap such as 300, 300W or 80%%", word);
	else if (key == MPS && !is_among(word, ANSWERS, COUNT(ANSWERS)))
		slurm_error("--gpu-mps: \"%s\" is neither yes nor no", word);
	else
		return 0;
	return -1;
}

static struct spank_option options[] = {
	{ "gpu_cmode", "MODE", "Compute mode of the GPUs: shared, exclusive or prohibited", 1, MODE, take_option },
	{ "gpu-mode", "MODE", "The same as --gpu_cmode", 1, MODE, take_option },
	{ "gpu-power", "CAP", "Power cap of the job's GPUs, such as 300W or 80%", 1, POWER, take_option },
	{ "gpu-mps", "yes|no", "Run an MPS daemon for the job's GPUs", 2, MPS, take_option },
};

/* Registered here, since sbatch and salloc do not read a plugin's table by themselves. */
int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	(void)argc, (void)argv;
	if (spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR) {
		/* A step that is started from another does not take that one's mode. */
		unsetenv(STEP_MODE_VARIABLE);
		unsetenv(WHOLE_JOB_VARIABLE);
		if (!starts_step())
			forget_parents_options(spank);
		if (!starts_step() && spank_context() == S_CTX_LOCAL)
			setenv(WHOLE_JOB_VARIABLE, "1", 1);
	}
	for (size_t i = 0; i < COUNT(options); i++)
		spank_option_register(spank, &options[i]);
	return 0;
}

static bool carry(spank_t spank, const char *name, const char *value)
{
	return !value || !*value || spank_job_control_setenv(spank, name, value, 1) == ESPANK_SUCCESS;
}

static bool carry_to_job(spank_t spank)
{
	static int components;
	bool is_carried = true;

	/* srun --jobid looks like a new job from here, but is a step whose Prolog has already run. */
	if (++components == 1 && spank_context() == S_CTX_LOCAL && values[MODE][0])
		setenv(STEP_MODE_VARIABLE, values[MODE], 1);
	else
		unsetenv(STEP_MODE_VARIABLE);
	for (size_t key = 0; key < COUNT(VARIABLES); key++)
		is_carried &= carry(spank, VARIABLES[key], values[key]);
	/* The job's own commands inherit both spellings, in no useful order. */
	for (size_t i = 0; i < COUNT(MODE_OPTIONS); i++)
		is_carried &= carry(spank, MODE_OPTIONS[i], values[MODE]);
	return is_carried;
}

static bool carry_to_step(spank_t spank)
{
	static const char *const OPTIONS[] = { [POWER] = "--gpu-power", [MPS] = "--gpu-mps" };
	const char *earlier = getenv(STEP_MODE_VARIABLE);
	bool is_carried = true;

	for (size_t key = 0; key < COUNT(VARIABLES); key++) {
		const char *of_job = inherited(VARIABLES[key]);

		if (key != MODE && values[key][0] && (!of_job || strcmp(of_job, values[key]) != 0)) {
			slurm_error("%s belongs to the whole job: give it to sbatch or salloc", OPTIONS[key]);
			return false;
		}
		/* Without PrologFlags=Alloc a node's first step runs its Prolog, which wants the job's. */
		is_carried &= carry(spank, VARIABLES[key], of_job);
	}
	if (!values[MODE][0] || is_mode_inherited)
		return is_carried;
	if (earlier && strcmp(earlier, values[MODE]) != 0) {
		slurm_error("the components of one step cannot have different values of --gpu_cmode");
		return false;
	}
	return is_carried && setenv(STEP_MODE_VARIABLE, values[MODE], 1) == 0;
}

/* In a command, this is called once for each component of a heterogeneous job. */
int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
	spank_context_t context = spank_context();

	if (context == S_CTX_REMOTE)
		step_start(spank, argc, argv);
	if (context != S_CTX_LOCAL && context != S_CTX_ALLOCATOR)
		return 0;
	if (!(starts_step() ? carry_to_step(spank) : carry_to_job(spank))) {
		slurm_error("the GPU options cannot be passed on");
		/* Slurm would go on after an optional plugin's failure. */
		exit(EXIT_FAILURE);
	}
	memset(values, 0, sizeof values);
	return 0;
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
	(void)argc, (void)argv;
	step_tell_task(spank);
	return 0;
}

int slurm_spank_task_exit(spank_t spank, int argc, char **argv)
{
	(void)spank;
	step_task_exit(argc, argv);
	return 0;
}

int slurm_spank_exit(spank_t spank, int argc, char **argv)
{
	if (spank_remote(spank))
		step_end(argc, argv);
	return 0;
}
