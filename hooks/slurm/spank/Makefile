# Builds the plugin against this machine's Slurm headers. Slurm loads it only in the release
# (YY.MM) that it was built for, so run this again after each upgrade.
#
#   make                              headers in /usr/include
#   make SLURM_PREFIX=/opt/slurm      headers in /opt/slurm/include
#   make install

SLURM_PREFIX ?= /usr
PLUGIN_DIR ?= /usr/local/lib/slurm
CFLAGS ?= -O2

WARNINGS = -Wall -Wextra -Wshadow -Wformat=2

# Always built anew: make cannot see that Slurm's headers are of another release.
gpu_cmode.so: gpu_cmode.c step.c step.h FORCE
	$(CC) -std=gnu11 -D_GNU_SOURCE -fPIC -shared $(WARNINGS) -I$(SLURM_PREFIX)/include \
		$(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ gpu_cmode.c step.c

install: gpu_cmode.so
	install -D -m 644 gpu_cmode.so $(DESTDIR)$(PLUGIN_DIR)/gpu_cmode.so

clean:
	rm -f gpu_cmode.so

.PHONY: install clean FORCE
