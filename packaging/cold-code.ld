/*
 * Moves the code that a Slurm hook never runs out from between the code that it does run.
 *
 * The kernel maps a program 64 KB at a time, in a hook and again in each of its workers. So a hook
 * pays for each 64 KB that it touches. A name that is missing here, or out of date, only costs time.
 */
SECTIONS {
  .text.cold : {
    /* Crates, and parts of the standard library. */
    *(.text.*clap_builder* .text.*roxmltree* .text.*miniz_oxide* .text.*flate2*)
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*slice4sort* .text.*fmt5Debug*)
    /* Other commands. */
    *(.text.*on_site* .text.*doctor* .text.*examine* .text.*setup* .text.*probe* .text.*survey*)
    *(.text.*submission* .text.*validate* .text.*qgpu* .text.*recover* .text.*commands7history*)
    *(.text.*simulator* .text.*commands4step* .text.*commands7verdict* .text.*commands8features*)
    /* Each other scheduler's code lies together. */
    *(.text.*gridengine*)
    *(.text.*scheduler3pbs*)
    *(.text.*scheduler6torque*)
  }
} INSERT AFTER .text;
