//! Slurm's bracket lists: `gpu[01-16,20],login`, `/dev/nvidia[3,0-1]`.
//!
//! Host-list crates lack two things. A list of files must keep its written order. A list of a
//! hundred thousand hosts must be searched without being expanded.

use std::ops::RangeInclusive;

use super::text;

const MOST_NAMES: usize = 4096;
const MOST_BRACKETS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum BadList {
    #[error("{} is not a list such as name[0-3,5]", text::quoted(.0))]
    Malformed(String),
    #[error("a list of files may name at most {MOST_NAMES}")]
    TooLong,
}

pub struct Hostlist<'a>(Vec<Vec<Piece<'a>>>);

enum Piece<'a> {
    Text(&'a str),
    Numbers(Vec<Numbers>),
}

struct Numbers {
    range: RangeInclusive<u64>,
    /// `08-10` pads with zeros.
    width: usize,
}

impl Numbers {
    fn parse(range: &str) -> Option<Self> {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = first.parse().ok()?..=last.parse().ok()?;
        (!range.is_empty()).then_some(Self { range, width: first.len() })
    }

    fn spell(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn contains(&self, digits: &str) -> bool {
        let number = digits.parse();
        number.is_ok_and(|number| self.range.contains(&number) && self.spell(number) == digits)
    }
}

impl<'a> Hostlist<'a> {
    pub fn parse(list: &'a str) -> Result<Self, BadList> {
        let patterns: Option<_> = text::split_list(list).map(parse_pattern).collect();
        patterns.map(Self).ok_or_else(|| BadList::Malformed(list.to_owned()))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| matches(pattern, name))
    }

    /// How many names the list has, repeats included.
    pub fn count(&self) -> u64 {
        let of_range = |each: &Numbers| (each.range.end() - each.range.start()).saturating_add(1);
        let of_piece = |piece: &Piece| match piece {
            Piece::Text(_) => 1,
            Piece::Numbers(ranges) => ranges.iter().map(of_range).fold(0, u64::saturating_add),
        };
        let of_pattern =
            |pattern: &Vec<_>| pattern.iter().map(of_piece).fold(1, u64::saturating_mul);
        self.0.iter().map(of_pattern).fold(0, u64::saturating_add)
    }

    /// The first name of each item. The item's other names differ only in their digits.
    pub fn first_names(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|pattern| expand(pattern).next())
    }

    /// The names one by one, of which there may be billions.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|pattern| expand(pattern))
    }

    pub fn expand(&self) -> Result<Vec<String>, BadList> {
        let names: Vec<String> = self.names().take(MOST_NAMES + 1).collect();
        if names.len() > MOST_NAMES { Err(BadList::TooLong) } else { Ok(names) }
    }
}

/// Writes names as one list, such as `gpu[01-03,07],login`. Only neighbours are joined.
pub fn compressed(names: &[String]) -> String {
    let split = |name: &'_ String| {
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        (stem.to_owned(), digits.to_owned(), digits.parse::<u32>().ok().map(u64::from))
    };
    let names = Vec::from_iter(names.iter().map(split));
    let families =
        names.chunk_by(|a, b| a.0 == b.0 && a.2.is_some() && b.2.is_some()).map(|family| {
            let runs =
                family.chunk_by(|a, b| a.2.map(|it| it + 1) == b.2 && a.1.len() == b.1.len());
            let ranges = runs.map(|run| match run {
                [first, .., last] => format!("{}-{}", first.1, last.1),
                _ => run[0].1.clone(),
            });
            match family {
                [(stem, digits, _)] => format!("{stem}{digits}"),
                _ => format!("{}[{}]", family[0].0, Vec::from_iter(ranges).join(",")),
            }
        });
    Vec::from_iter(families).join(",")
}

fn parse_pattern(mut pattern: &str) -> Option<Vec<Piece<'_>>> {
    if pattern.matches('[').count() > MOST_BRACKETS {
        return None;
    }
    let mut pieces = Vec::new();
    while let Some((text, rest)) = pattern.split_once('[') {
        let (ranges, rest) = rest.split_once(']')?;
        let numbers = ranges.split(',').map(Numbers::parse).collect::<Option<_>>()?;
        pieces.extend([Piece::Text(text), Piece::Numbers(numbers)]);
        pattern = rest;
    }
    pieces.push(Piece::Text(pattern));
    Some(pieces)
}

fn matches(pattern: &[Piece], name: &str) -> bool {
    match pattern {
        [] => name.is_empty(),
        [Piece::Text(text), rest @ ..] => {
            name.strip_prefix(text).is_some_and(|name| matches(rest, name))
        }
        [Piece::Numbers(ranges), rest @ ..] => {
            let digits = name.bytes().take_while(u8::is_ascii_digit).count();
            (1..=digits).map(|length| name.split_at(length)).any(|(number, name)| {
                ranges.iter().any(|range| range.contains(number)) && matches(rest, name)
            })
        }
    }
}

fn expand<'a>(pattern: &'a [Piece]) -> Box<dyn Iterator<Item = String> + 'a> {
    match pattern {
        [] => Box::new(std::iter::once(String::new())),
        [Piece::Text(text), rest @ ..] => {
            Box::new(expand(rest).map(move |tail| format!("{text}{tail}")))
        }
        [Piece::Numbers(ranges), rest @ ..] => {
            let heads =
                ranges.iter().flat_map(|each| each.range.clone().map(|number| each.spell(number)));
            Box::new(heads.flat_map(|head| expand(rest).map(move |tail| format!("{head}{tail}"))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_match_whole_and_with_its_padding() {
        let list = Hostlist::parse("gpu[08-10],r[1-2]n[1-4000000000]-ib,login").unwrap();
        for name in ["gpu08", "gpu10", "r2n3999999999-ib", "login"] {
            assert!(list.contains(name), "{name}");
        }
        for name in ["gpu8", "gpu010", "gpu11", "gpu", "r3n1-ib", "r1n01-ib", "r1n1", "login1"] {
            assert!(!list.contains(name), "{name}");
        }
    }

    #[test]
    fn a_compressed_list_expands_to_the_same_names() {
        let names =
            ["a", "gpu08", "gpu09", "gpu10", "gpu12", "n9", "n10", "r1n1"].map(String::from);
        let list = compressed(&names);
        assert_eq!(list, "a,gpu[08-10,12],n[9,10],r1n1");
        assert_eq!(Hostlist::parse(&list).unwrap().expand().unwrap(), names);
    }

    #[test]
    fn broken_and_endless_lists_are_errors() {
        for list in ["n[1-", "n[]", "n[3-1]", "n[a]"] {
            assert!(Hostlist::parse(list).is_err(), "{list}");
        }
        assert!(Hostlist::parse("n[0-99999999999]").unwrap().expand().is_err());
    }
}
