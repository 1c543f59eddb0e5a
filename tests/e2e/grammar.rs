//! The grammar of requests, as `validate` reads it in a Slurm job and on its command line.

use crate::harness::submission::*;
use crate::node::*;

/// Under this policy every request is refused, and the refusal shows what was understood.
const NOTHING_ALLOWED: &str = "policy.allowed_modes = []";

fn submit(node: &Node, field: &str, text: &str) -> Ran {
    run_with_input(node, "validate --slurm-job", format!("{field}={text}\0"))
}

#[test]
fn every_spelling_of_a_request_reads_the_same() {
    let (open, closed) = (site(""), site(NOTHING_ALLOWED));
    for text in [
        "gpu_mode=shared",
        "GPU-CMODE = Default",
        "gpu_mode= 'normal'",
        "\"gpu_mode=0\"",
        "gpu_mode=\u{201c}shared\u{201d}",
        "--gpu_cmode=shared",
        "my run;gpu_mode=shared,x",
        "note= gpu_mode=shared",
        "first\r\ngpu_mode\t=\u{a0}shared\r\n",
        "gpu_mode=shared gpu_cmode=default gpu_mps=no",
    ] {
        submit(&open, "comment", text).says_nothing();
        submit(&closed, "comment", text).exits(3).says("GPU mode shared is not allowed");
    }
}

#[test]
fn only_whole_words_count_in_free_text() {
    let node = site(NOTHING_ALLOWED);
    for text in [
        "lammps",
        "shared",
        "my_gpu_mode=shared",
        "gpu_model=a100",
        "gpu_node=3",
        "testing gpu_mode today",
        "= == =x",
        "testing the gpu model",
        "gpu model: default",
        "gpu_model=default gpu_node=exclusive gpu_mpi=yes gpu_mem=80",
        "gpu power 2 of 5, gpu mps on a100",
        "gpumode: first try",
        "gpu shared memory test",
        "gpu:2 --gpus=2 --gpu-bind=closest",
    ] {
        submit(&node, "comment", text).says_nothing();
    }
}

#[test]
fn an_attempt_at_a_request_is_shown_its_right_spelling() {
    let node = site(NOTHING_ALLOWED);
    for (attempt, right) in [
        ("gpu_mode:exclusive", "gpu_mode=exclusive"),
        ("gpu_mode: Prohibited", "gpu_mode=prohibited"),
        ("gpu_mode exclusive", "gpu_mode=exclusive"),
        ("--gpu_cmode 3", "gpu_mode=exclusive"),
        ("gpu mode=excl", "gpu_mode=exclusive"),
        ("GPU mode exclusive", "gpu_mode=exclusive"),
        ("gpumode=exlusive", "gpu_mode=exclusive"),
        ("gpumode=fast", "gpu_mode=shared"),
        ("gpu_mdoe=exclusive", "gpu_mode=exclusive"),
        ("gpu_compute_mode=default", "gpu_mode=shared"),
        ("(gpu_mode=prohibited)", "gpu_mode=prohibited"),
        ("gpu_exclusive", "gpu_mode=exclusive"),
        ("gpu_pwr=300", "gpu_power=300"),
        ("gpu_pwoer=250W", "gpu_power=250W"),
        ("gpu_power_limit=80%", "gpu_power=80%"),
        ("--gpu-power 250", "gpu_power=250"),
        ("--gpu-power", "gpu_power=300"),
        ("--gpu-mps", "gpu_mps=yes"),
        ("gpu_mps", "gpu_mps=yes"),
        ("gpu_msp=off", "gpu_mps=no"),
    ] {
        let notice = format!("\"{attempt}\" was ignored; a request looks like {right}");
        for text in [attempt.to_owned(), format!("run 7 {attempt} again")] {
            let said = submit(&node, "comment", &text).exits(0).stderr;
            assert_eq!(said, format!("gpumode: --comment: {notice}\n"));
        }
    }
}

#[test]
fn each_key_gets_one_notice_and_a_good_word_beside_them_counts() {
    let (open, closed) = (site(""), site(NOTHING_ALLOWED));
    for (text, notices) in [
        ("--gpu-mps gpu_mode=3 gpu_pwr=1 gpu_pwr=2", 2),
        ("gpu_mode=Exclusive-Thread gpu_mode=1", 1),
    ] {
        assert_eq!(submit(&open, "comment", text).exits(0).stderr.lines().count(), notices);
        submit(&closed, "comment", text).exits(3).says("GPU mode exclusive is not allowed");
    }
}

#[test]
fn advice_on_an_unknown_key_is_for_the_key_that_was_meant() {
    let node = site(POLICY);
    node.run("validate gpu_pwoer=300").exits(3).says("nearest is gpu_power); gpu_power may be");
    node.run("validate gpu_msp=1").exits(3).says("nearest is gpu_mps); gpu_mps may be");
    let ran = node.run("validate gpu_power 300").exits(0).says("looks like gpu_power=300");
    assert_eq!(ran.stderr.lines().count(), 1);
}

#[test]
fn mistakes_are_named() {
    let node = site("");
    for (text, cause) in [
        ("gpu_mode=sharde", "\"sharde\" is not a GPU mode"),
        ("gpu_mode=,shared", "\"\" is not a GPU mode"),
        ("gpu_mode=2 gpu_cmode=3", "it asks for both prohibited and exclusive"),
        ("gpu_power=0", "\"0\" is not a power cap such as 300, 300W or 80%"),
        ("gpu_power=3kW", "\"3kW\" is not a power cap such as 300, 300W or 80%"),
        ("gpu_power=300 gpu_power=80%", "it asks for both 300W and 80%"),
        ("gpu_mps=maybe", "\"maybe\" is neither yes nor no"),
        (&"x".repeat(65537), "it is longer than 65536 bytes"),
    ] {
        submit(&node, "comment", text).exits(3).says(&format!("--comment: {cause};"));
    }
}

#[test]
fn text_written_for_gpumode_is_read_more_closely() {
    let node = site(NOTHING_ALLOWED);
    node.run("validate Shared").exits(3).says("GPU mode shared is not allowed");
    node.run("validate gpu_mod=shared").exits(3).says("not a setting");
    node.run("validate sharde").exits(0).says("was ignored");
}

#[test]
fn features_count_inside_an_expression_but_only_whole() {
    let node = site(NOTHING_ALLOWED);
    let ran = submit(&node, "features", "[(a100|h100)*1&gpu_prohibited*2]");
    ran.exits(3).says("GPU mode prohibited is not allowed");
    submit(&node, "features", "gpu_shared_fs&no_gpu_exclusive&gpu_0").says_nothing();
}

#[test]
fn a_cap_is_watts_or_a_percentage() {
    let node = site("");
    for (text, cap) in [
        ("gpu_power=300", "300W"),
        ("GPU-Power = 300w", "300W"),
        ("gpu_power=80%,gpu_mps=Yes", "80%"),
    ] {
        submit(&node, "comment", text).exits(3).says(&format!("a power cap of {cap} is not"));
    }
}
