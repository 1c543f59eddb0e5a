# Installs gpumode and the site's configuration:
#
#   ansible-playbook -i INVENTORY playbook.yml -e gpumode_package=/path/to/gpumode-hpc.deb
#
# Give the RPM for hosts that use dnf. Wire gpumode into the scheduler as `gpumode setup` says.
- name: Install gpumode
  hosts: all
  become: true
  vars:
    gpumode_config: site.toml
    gpumode_copy: "/var/cache/{{ gpumode_package | basename }}"
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ gpumode_package }}"
        dest: "{{ gpumode_copy }}"
        mode: "0644"

    - name: Install the deb
      ansible.builtin.apt:
        deb: "{{ gpumode_copy }}"
      when: gpumode_package.endswith(".deb")

    - name: Install the RPM, which is not signed
      ansible.builtin.dnf:
        name: "{{ gpumode_copy }}"
        disable_gpg_check: true
      when: gpumode_package.endswith(".rpm")

    # A file with a mistake in any node's section is not installed. Nothing needs a restart.
    - name: Install the configuration
      ansible.builtin.copy:
        src: "{{ gpumode_config }}"
        dest: /etc/gpumode/config.toml
        owner: root
        group: root
        mode: "0644"
        validate: /usr/bin/gpumode --config %s validate
