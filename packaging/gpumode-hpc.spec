# Packs the tree that build.sh has staged, and builds nothing.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# What the rpm of CentOS 7 can unpack.
%global _binary_payload w9.gzdio
# A site uses the hooks of one scheduler, and needs no interpreter for the others'.
%global __requires_exclude_from ^/usr/share/

Name: gpumode-hpc
Version: %{gpumode_version}
Release: 1
Summary: Checks, sets and restores NVIDIA GPUs around batch jobs
License: MIT OR Apache-2.0
Packager: %{gpumode_packager}

%description
%{gpumode_description}

%install
cp -a "%{gpumode_tree}/." "%{buildroot}"
mv "%{buildroot}/usr/share/zsh/vendor-completions" "%{buildroot}/usr/share/zsh/site-functions"

%post
if [ -d /run/systemd/system ]; then
    systemd-tmpfiles --create gpumode.conf || :
    systemctl daemon-reload || :
fi
if [ "$1" -gt 1 ]; then
    gpumode close-files || :
fi

%preun
if [ "$1" = 0 ]; then
    gpumode recover --uninstall || :
fi
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl --quiet disable gpumode-recover.service || :
fi

%files
%defattr(-, root, root, -)
%dir /etc/gpumode
%config(noreplace) /etc/gpumode/config.toml
%config(noreplace) /etc/logrotate.d/gpumode
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/tmpfiles.d/*
/usr/libexec/gpumode
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/gpumode
%doc /usr/share/doc/gpumode-hpc
%doc /usr/share/man/man?/*
%dir /var/lib/gpumode
%dir /var/log/gpumode
