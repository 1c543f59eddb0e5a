//! A `select` statement: `2:ngpus=1:gpu_mode=shared+1:ncpus=4`.

use crate::job::request::Source;
use crate::os::text::split_unquoted;
use crate::setting::Key;

/// A longer statement is not checked at submission.
const MOST_BYTES: usize = 64 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("-l select: it is longer than {MOST_BYTES} bytes")]
pub struct LongSelect;

pub fn gpu_terms(select: &str) -> Result<Vec<&str>, LongSelect> {
    if select.len() > MOST_BYTES {
        return Err(LongSelect);
    }
    Ok(split_unquoted(select, '+').into_iter().filter(|term| gpu_count(term) > 0).collect())
}

pub fn gpu_count(term: &str) -> usize {
    value(term, "ngpus").and_then(|count| count.trim().parse().ok()).unwrap_or(0)
}

/// What the terms ask for. The terms must agree.
pub fn requests(terms: &[&str]) -> Vec<Source> {
    let source = |key: Key| {
        let values: Vec<&str> = terms.iter().filter_map(|term| value(term, key.name())).collect();
        Source::of_values("-l select", key, &values)
    };
    Key::ALL.into_iter().filter_map(source).collect()
}

fn value<'a>(term: &'a str, resource: &str) -> Option<&'a str> {
    let mut pairs = split_unquoted(term, ':').into_iter().filter_map(|pair| pair.split_once('='));
    pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(resource)).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Mode;
    use crate::job::request::Request;
    use crate::setting::Cap;
    use crate::testing::arbitrary;

    #[test]
    fn each_term_with_gpus_reads_back() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..1000 {
            let (mut terms, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(1..5) {
                let (count, mode) = (random.usize(..3), random.choice(Mode::ALL).unwrap());
                let cap = Cap::Percent(random.u32(1..=100));
                let mut pairs = [
                    format!("ngpus={count}"),
                    format!("GPU_MODE='{mode}'"),
                    format!("gpu_power={cap}"),
                    "note=\"+1:ngpus=9:gpu_mode=x\"".to_owned(),
                ];
                random.shuffle(&mut pairs);
                terms.push(format!("2:{}", pairs.join(":")));
                expected.extend((count > 0).then_some((count, Some(mode), Some(cap))));
            }
            let select = terms.join("+");
            let read = gpu_terms(&select).unwrap().into_iter().map(|term| {
                let request = Request::read(&requests(&[term])).unwrap();
                (gpu_count(term), request.mode, request.power)
            });
            assert_eq!(read.collect::<Vec<_>>(), expected, "{select}");
        }
    }

    #[test]
    fn no_text_in_a_later_term_changes_an_earlier_one() {
        let pieces = ["+", ":", "ngpus=", ":ngpus=1", "99999999999999999999", ":gpu_mps=", "yes"];
        for text in arbitrary::texts(&pieces, 14) {
            let select = format!("ngpus=0:gpu_mps=yes+ngpus=2+{text}");
            assert_eq!(gpu_terms(&select).unwrap()[0], "ngpus=2", "{select:?}");
        }
    }
}
