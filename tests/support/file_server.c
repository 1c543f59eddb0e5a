/* file_server EXPORT MOUNT_POINT [UID]
 *
 * Stands in for an NFS export with root_squash, as a FUSE file system. Each call is made on EXPORT with
 * the caller's ids, and root's are nobody's. With UID, every caller is that user, as under all_squash.
 * There are no ACLs, and nothing is cached. SIGSTOP makes the server hang, and SIGCONT brings it back.
 */
#define _GNU_SOURCE
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#define NOBODY 65534
#define MOST_GROUPS 16

static uid_t everyone;
static int export;

/* Takes on the caller's ids, and returns the path within the export. */
static const char *as_caller(const char *path)
{
	const struct fuse_context *caller = fuse_get_context();
	uid_t uid = everyone ? everyone : caller->uid;
	gid_t gid = everyone ? everyone : caller->gid;
	gid_t groups[MOST_GROUPS];
	int count = everyone ? 0 : fuse_getgroups(MOST_GROUPS, groups);

	if (count < 0)
		count = 0;
	if (setgroups(count > MOST_GROUPS ? MOST_GROUPS : count, groups))
		abort();
	setfsgid(gid ? gid : NOBODY);
	setfsuid(uid ? uid : NOBODY);
	return path && path[1] ? path + 1 : ".";
}

static int answer(long result)
{
	return result < 0 ? -errno : (int)result;
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
	(void)connection;
	/* libfuse has moved to / by now. */
	if (fchdir(export))
		abort();
	config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
	config->hard_remove = config->direct_io = 1;
	return NULL;
}

static int on_getattr(const char *path, struct stat *found, struct fuse_file_info *file)
{
	path = as_caller(path);
	if (file)
		return answer(fstat(file->fh, found));
	/* A client may always see the export's own attributes. */
	return answer(fstatat(AT_FDCWD, path[0] == '.' && !path[1] ? "" : path, found,
			      AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
}

static int on_access(const char *path, int rights)
{
	return answer(faccessat(AT_FDCWD, as_caller(path), rights, AT_EACCESS));
}

static int on_mkdir(const char *path, mode_t mode)
{
	return answer(mkdir(as_caller(path), mode));
}

static int on_rmdir(const char *path)
{
	return answer(rmdir(as_caller(path)));
}

static int on_unlink(const char *path)
{
	return answer(unlink(as_caller(path)));
}

static int on_rename(const char *from, const char *to, unsigned flags)
{
	return flags ? -EINVAL : answer(rename(as_caller(from), as_caller(to)));
}

static int on_chmod(const char *path, mode_t mode, struct fuse_file_info *file)
{
	(void)file;
	return answer(chmod(as_caller(path), mode));
}

static int on_truncate(const char *path, off_t length, struct fuse_file_info *file)
{
	(void)file;
	return answer(truncate(as_caller(path), length));
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
	int descriptor = open(as_caller(path), file->flags, mode);

	file->fh = descriptor;
	return descriptor < 0 ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file)
{
	return on_create(path, 0, file);
}

static int on_read(const char *path, char *bytes, size_t size, off_t place, struct fuse_file_info *file)
{
	as_caller(path);
	return answer(pread(file->fh, bytes, size, place));
}

static int on_write(const char *path, const char *bytes, size_t size, off_t place,
		    struct fuse_file_info *file)
{
	as_caller(path);
	return answer(pwrite(file->fh, bytes, size, place));
}

static int on_release(const char *path, struct fuse_file_info *file)
{
	(void)path;
	return answer(close(file->fh));
}

static int on_readdir(const char *path, void *list, fuse_fill_dir_t add, off_t place,
		      struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
	DIR *folder = opendir(as_caller(path));

	(void)place, (void)file, (void)flags;
	if (!folder)
		return -errno;
	for (struct dirent *entry; (entry = readdir(folder));)
		add(list, entry->d_name, NULL, 0, 0);
	return answer(closedir(folder));
}

static const struct fuse_operations operations = {
	.init = on_init, .getattr = on_getattr, .access = on_access, .mkdir = on_mkdir,
	.rmdir = on_rmdir, .unlink = on_unlink, .rename = on_rename, .chmod = on_chmod,
	.truncate = on_truncate, .create = on_create, .open = on_open, .read = on_read,
	.write = on_write, .release = on_release, .readdir = on_readdir,
};

int main(int count, char **words)
{
	if (count < 3 || (export = open(words[1], O_DIRECTORY)) < 0) {
		fputs("usage: file_server EXPORT MOUNT_POINT [UID]\n", stderr);
		return 2;
	}
	/* The ids are the whole process's, so it has one thread. */
	char *options[] = { words[0], "-f", "-s", "-o", "allow_other", words[2], NULL };

	everyone = count > 3 ? atoi(words[3]) : 0;
	umask(0);
	return fuse_main(6, options, &operations, NULL);
}
