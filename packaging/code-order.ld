/*
 * Sorts the program's code by who runs it. The first pattern that matches a function's name wins.
 *
 * The kernel maps a program 64 KB at a time, in a hook and again in each of its workers. So each
 * process pays for each 64 KB that it touches. A name that is missing or out of date only costs time.
 */
SECTIONS {
  .text.sorted : {
    /* Crates, and parts of the standard library, that a hook seldom runs. */
    *(.text.*clap_builder* .text.*roxmltree* .text.*miniz_oxide* .text.*flate2*)
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*slice4sort* .text.*fmt5Debug*)
    /* Other commands. */
    *(.text.*on_site* .text.*doctor* .text.*examine* .text.*setup* .text.*probe* .text.*survey*)
    *(.text.*submission* .text.*validate* .text.*qgpu* .text.*recover* .text.*commands7history*)
    *(.text.*simulator* .text.*commands4step* .text.*commands7verdict* .text.*commands8features*)
    /* The schedulers other than Slurm. */
    *(.text.*gridengine*)
    *(.text.*scheduler3pbs*)
    *(.text.*scheduler6torque*)
    /* Only a worker runs these. */
    *(.text.*nvml_wrapper* .text.*os8parallel* .text.*sync4mpmc* .text.*std6thread*)
    *(.text.*node4Node* .text.*node4hold* .text.*prolog6Prolog* .text.*leftovers*)
    *(.text.*serde_json2de*node5spool* .text.*slurm4gres* .text.*slurm7devices* .text.*slurm6layout*)
    /* Only the parent runs these. */
    *(.text.*serde_json2de*)
    *(.text.*toml*)
  }
} INSERT AFTER .text;
