//! The weight and its mask.

use serde_json::json;

use crate::node::*;

fn weight(node: &Node) -> u32 {
    node.simulate("features --weight").exits(0).stdout.trim().parse().unwrap()
}

#[test]
fn each_generation_and_size_weighs_more_than_the_last() {
    let node = Node::with_minors(&[0]);
    for (capability, memory_mib, expected) in [
        ((3, 7), 11_441, 1111),
        ((6, 0), 16_384, 1122),
        ((7, 0), 32_768, 1134),
        ((7, 5), 15_360, 1142),
        ((8, 6), 23_028, 1153),
        ((8, 9), 46_068, 1165),
        ((9, 0), 143_771, 1178),
        ((10, 0), 183_359, 1189),
    ] {
        node.set(0, "compute_capability", json!(capability));
        node.set(0, "memory_mib", memory_mib);
        assert_eq!(weight(&node), expected);
    }
}

#[test]
fn the_mask_orders_the_digits_and_none_spills_into_the_next() {
    let node = Node::with_minors(&Vec::from_iter(0..16));
    for (mask, expected) in [("mgc", 679), ("2C0G", 2907), ("CCCCCCCCC", 999_999_999)] {
        node.configure(&format!("features.weight_mask = '{mask}'"));
        assert_eq!(weight(&node), expected);
    }
}

#[test]
fn a_node_without_gpus_is_the_lightest_but_for_its_own_memory() {
    let node = Node::with_minors(&[]);
    assert_eq!(weight(&node), 1000);
    node.configure("features.weight_mask = 'CGM'");
    assert_eq!(weight(&node), 1);
    node.configure("features.weight_mask = 'RC'");
    assert!(matches!((weight(&node) / 10, weight(&node) % 10), (1..=9, 0)));
}

#[test]
fn a_bad_mask_is_told_with_the_good_letters() {
    let node = Node::new();
    for mask in ["", "CGX", "1234567890", "é"] {
        node.configure(&format!("features.weight_mask = '{mask}'"));
        node.run("features --weight").exits(1).says("line 7").says("G (GPU generation)");
    }
}
