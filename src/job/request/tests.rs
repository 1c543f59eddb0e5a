use super::*;
use crate::setting::Key;

fn read(syntax: Syntax, text: &str) -> Result<Request, String> {
    Request::read(&[Source::new("here", syntax, text)]).map_err(|error| error.to_string())
}

#[test]
fn every_spelling_of_a_request_reads_the_same() {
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
        let request = read(Syntax::FreeText, text).unwrap();
        assert_eq!((request.mode, request.notices), (Some(Mode::Shared), vec![]), "{text}");
    }
}

#[test]
fn only_whole_words_count_in_free_text() {
    for text in [
        "lammps",
        "shared",
        "my_gpu_mode=shared",
        "gpu_model=a100",
        "gpu_node=3",
        "x=gpu_mode=shared",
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
        let request = read(Syntax::FreeText, text).unwrap();
        assert_eq!((request.mode, request.notices), (None, vec![]), "{text}");
    }
}

#[test]
fn an_attempt_at_a_request_is_shown_its_right_spelling() {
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
        for text in [attempt.to_owned(), format!("run 7 {attempt} again")] {
            let request = read(Syntax::FreeText, &text).unwrap();
            assert!(request.is_empty(), "{text}");
            let notice = format!("here: \"{attempt}\" was ignored; a request looks like {right}");
            assert_eq!(request.notices, [notice]);
        }
    }
}

#[test]
fn each_key_gets_one_notice_and_a_good_word_beside_them_counts() {
    let request = read(Syntax::FreeText, "--gpu-mps gpu_mode=3 gpu_pwr=1 gpu_pwr=2").unwrap();
    assert_eq!((request.mode, request.notices.len()), (Some(Mode::Exclusive), 2));
}

#[test]
fn advice_on_an_unknown_key_is_for_the_key_that_was_meant() {
    for (text, key) in [("gpu_pwoer=300", Key::Power), ("gpu_msp=1", Key::Mps)] {
        let bad = Request::read(&[Source::new("here", Syntax::Request, text)]).unwrap_err();
        assert!(bad.key() == key && bad.to_string().contains(key.name()), "{bad}");
    }
    let notices = read(Syntax::Request, "gpu_power 300").unwrap().notices;
    assert!(matches!(&notices[..], [notice] if notice.ends_with("gpu_power=300")), "{notices:?}");
}

#[test]
fn mistakes_are_named() {
    for (text, cause) in [
        ("gpu_mode=sharde", "\"sharde\" is not a GPU mode"),
        ("gpu_mode=,shared", "\"\" is not a GPU mode"),
        ("gpu_mode=2 gpu_cmode=3", "it asks for both prohibited and exclusive"),
        ("gpu_power=0", "\"0\" is not a power cap such as 300, 300W or 80%"),
        ("gpu_power=3kW", "\"3kW\" is not a power cap such as 300, 300W or 80%"),
        ("gpu_power=300 gpu_power=80%", "it asks for both 300W and 80%"),
        ("gpu_mps=maybe", "\"maybe\" is neither yes nor no"),
        (&"x".repeat(MOST_BYTES + 1), "it is longer than 65536 bytes"),
    ] {
        assert_eq!(read(Syntax::FreeText, text).unwrap_err(), format!("here: {cause}"));
    }
}

#[test]
fn text_written_for_gpumode_is_read_more_closely() {
    assert_eq!(read(Syntax::Request, "Shared").unwrap().mode, Some(Mode::Shared));
    assert!(read(Syntax::Request, "gpu_mod=shared").unwrap_err().contains("not a setting"));
    assert!(read(Syntax::Request, "sharde").unwrap().notices[0].contains("was ignored"));
}

#[test]
fn exclusive_thread_gives_exclusive_with_one_notice() {
    let request = read(Syntax::FreeText, "gpu_mode=Exclusive-Thread gpu_mode=1").unwrap();
    assert_eq!((request.mode, request.notices.len()), (Some(Mode::Exclusive), 1));
}

#[test]
fn features_count_inside_an_expression_but_only_whole() {
    let mode = |text| read(Syntax::Features, text).unwrap().mode;
    assert_eq!(mode("[(a100|h100)*1&gpu_prohibited*2]"), Some(Mode::Prohibited));
    assert_eq!(mode("gpu_shared_fs&no_gpu_exclusive&gpu_0"), None);
}

#[test]
fn a_cap_is_watts_or_a_percentage() {
    for (text, cap) in [
        ("gpu_power=300", Cap::Watts(300)),
        ("GPU-Power = 300w", Cap::Watts(300)),
        ("gpu_power=80%,gpu_mps=Yes", Cap::Percent(80)),
    ] {
        assert_eq!(read(Syntax::FreeText, text).unwrap().power, Some(cap));
    }
}
