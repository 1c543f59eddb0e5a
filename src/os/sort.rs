//! Sorts short lists, such as a node's GPUs.

/// A stable sort by insertion. Each use of the standard library's sort adds 5 KB to the binary.
pub fn by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for next in 1..items.len() {
        let own = key(&items[next]);
        let place = items[..next].partition_point(|earlier| key(earlier) <= own);
        items[place..=next].rotate_right(1);
    }
}

#[test]
fn it_agrees_with_the_standard_sort() {
    let mut random = fastrand::Rng::with_seed(5);
    for length in 0..50 {
        let mut own = Vec::from_iter((0..length).map(|place| (random.u8(..8), place)));
        let mut standard = own.clone();
        by_key(&mut own, |(key, _)| *key);
        standard.sort_by_key(|(key, _)| *key);
        assert_eq!(own, standard);
    }
}
