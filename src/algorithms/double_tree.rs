//! Two binary trees, each for half of the data. The leaves of one are the inner ranks of the other,
//! so every rank sends as much as it gets.

use super::ring;
use super::rule::Rule;
use super::tree::Tree;
use crate::topology;

pub(super) const RULE: Rule = Rule {
    name: "double-binary-tree",
    tree: |size, root| tree(0, size, root),
    is_tree: true,
    twin: Some(&SECOND),
    ..ring::BOTH_WAYS
};

const SECOND: Rule = Rule {
    tree: |size, root| tree(1, size, root),
    is_tree: true,
    ..*ring::BOTH_WAYS.twin.unwrap()
};

/// A given root feeds the roots of the two trees of all other members.
fn tree(which: usize, size: u32, root: Option<u32>) -> Tree {
    let above = u32::from(root.is_some());
    if size == 1 {
        return Tree::default();
    }
    let shape = topology::Tree::double(size - above)[which];
    let top = std::iter::successors(Some(0), |&member| shape.parent(member)).last();
    let top = top.unwrap_or(0);
    let below = |edges: &Vec<(u32, u32)>| {
        let children = edges.iter().flat_map(|&(_, parent)| {
            let children = [shape.left(parent - above), shape.right(parent - above)];
            (children.into_iter().flatten()).map(move |child| (parent, child + above))
        });
        Some(children.collect::<Vec<_>>()).filter(|edges| !edges.is_empty())
    };
    let rounds = std::iter::successors(Some(vec![(0, top + above)]), below);
    match root {
        Some(_) => Tree::counted_from(root, size, rounds),
        None => Tree {
            root: top,
            rounds: rounds.skip(1).collect(),
        },
    }
}
