//! Shapes, rings and trees.

use jumar::topology::Direction::{Anticlockwise, Clockwise};
use jumar::topology::{Dims, Tree};

fn dims(text: &str) -> Dims {
    text.parse().unwrap()
}

#[test]
fn a_shape_reads_as_it_prints() {
    let shape = dims("4X2x8");
    assert_eq!((shape.sizes(), shape.ranks()), (&[4, 2, 8][..], 64));
    assert_eq!(shape.to_string(), "4x2x8");
    assert_eq!(dims(&["2"; 16].join("x")).ranks(), 65536);
}

#[test]
fn bad_shapes_are_refused_by_cause() {
    let message = |text: &str| text.parse::<Dims>().unwrap_err().to_string();
    for text in ["", "4x", "4,2", "+4", "-1x2", "4 x 2", "4294967296"] {
        let expected = "expected sizes of 1 to 65536 joined by x, such as 4x2x8";
        assert_eq!(message(text), format!("found {text:?}, {expected}"));
    }
    for text in ["65537", "65536x65536", "4294967295x4294967295"] {
        let expected = format!("a shape has at most 65536 ranks, and {text} has more");
        assert_eq!(message(text), expected);
    }
    let empty = "dimension 1 has size 0, expected at least 1";
    assert_eq!(message("4x0"), empty);
    for count in [0, 17] {
        let error = Dims::new(&vec![1; count]).unwrap_err().to_string();
        let expected = format!("a shape has 1 to 16 dimensions, not {count}");
        assert_eq!(error, expected);
    }
}

#[test]
fn questions_out_of_range_are_refused() {
    let shape = dims("2x2x4");
    let group = shape.group(3, 1).unwrap();
    let errors = [
        shape.group(16, 0).unwrap_err(),
        shape.group(0, 3).unwrap_err(),
        group.member(2).unwrap_err(),
        group.index(0).unwrap_err(),
        group.receiver(2, Clockwise).unwrap_err(),
        group.sender(5, Clockwise).unwrap_err(),
    ];
    let expected = [
        "rank 16 is out of range, expected 0 to 15",
        "dimension 3 is out of range, expected 0 to 2",
        "index 2 is out of range, expected 0 to 1",
        "rank 0 is not among the 2 ranks from 1 in steps of 2",
        "rank 2 is not among the 2 ranks from 1 in steps of 2",
        "rank 5 is not among the 2 ranks from 1 in steps of 2",
    ];
    assert_eq!(errors.map(|error| error.to_string()), expected);
}

#[test]
fn only_the_rings_of_rank_0_are_enabled() {
    let shape = dims("2x2x4");
    let enabled = [0, 1, 2].map(|dimension| {
        Vec::from_iter((0..16).filter(|&rank| shape.group(rank, dimension).unwrap().is_enabled()))
    });
    assert_eq!(enabled, [vec![0, 1], vec![0, 2], vec![0, 4, 8, 12]]);
}

#[test]
fn a_ring_runs_both_ways_in_any_dimension() {
    let group = dims("2x3x1x4x2").group(31, 3).unwrap();
    assert_eq!((group.base(), group.stride(), group.size()), (25, 6, 4));
    assert_eq!(Vec::from_iter(group.members()), [25, 31, 37, 43]);
    for (from, to) in [(25, 31), (31, 37), (37, 43), (43, 25)] {
        assert_eq!(group.receiver(from, Clockwise), Ok(to));
        assert_eq!(group.sender(to, Clockwise), Ok(from));
        assert_eq!(group.receiver(to, Anticlockwise), Ok(from));
        assert_eq!(group.sender(from, Anticlockwise), Ok(to));
    }
}

#[test]
fn trees_have_the_known_parents() {
    for (size, expected) in [
        (1, ["-", "-"]),
        (5, ["1-303", "-2420"]),
        (6, ["15313-", "-24204"]),
        (8, ["1317535-", "-2420646"]),
    ] {
        let parents = Tree::double(size).map(|tree| {
            let parent = |index| tree.parent(index).map_or("-".into(), |it| it.to_string());
            String::from_iter((0..size).map(parent))
        });
        assert_eq!(parents, expected);
    }
}

/// Appends the subtree of `index` in order, and returns its depth.
fn walk(tree: Tree, index: u32, visited: &mut Vec<u32>) -> u32 {
    let descend = |child: Option<u32>, visited: &mut Vec<u32>| {
        child.map_or(0, |child| {
            assert_eq!(tree.parent(child), Some(index));
            1 + walk(tree, child, visited)
        })
    };
    let left = descend(tree.left(index), visited);
    visited.push(index);
    left.max(descend(tree.right(index), visited))
}

#[test]
fn both_trees_span_every_size_and_share_the_work() {
    for size in 1..300_u32 {
        let trees = Tree::double(size);
        for (which, tree) in trees.into_iter().enumerate() {
            let (root, mut visited) = (tree.root().unwrap(), Vec::new());
            assert_eq!(tree.parent(root), None);
            assert!(walk(tree, root, &mut visited) <= size.next_power_of_two().ilog2());
            visited.rotate_right(usize::from(which == 0 && size % 2 == 1));
            assert_eq!(visited, Vec::from_iter(0..size));
        }
        let is_busy = |&i: &u32| trees.iter().all(|t| t.left(i).or(t.right(i)).is_some());
        let expected = Vec::from_iter((size > 1 && size % 2 == 1).then_some(0));
        assert_eq!(Vec::from_iter((0..size).filter(is_busy)), expected);
    }
}

#[test]
fn trees_answer_at_the_ends_of_the_range() {
    for size in [0, 5, 6, u32::MAX] {
        for tree in Tree::double(size) {
            let around = [tree.parent(size), tree.left(size), tree.right(size)];
            assert_eq!(around, [None; 3]);
        }
    }
    assert_eq!(Tree::double(0).map(Tree::root), [None; 2]);
    let [_, widest] = Tree::double(u32::MAX);
    assert_eq!(widest.right(0), Some(1 << 31));
    assert_eq!(widest.parent(1 << 31), Some(0));
}
