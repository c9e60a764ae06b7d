//! The double binary tree.

/// A binary tree over the indices `0..size`, which [`Group::member`](super::Group::member) turns
/// into ranks. An index out of range has no parent and no children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tree {
    size: u32,
    labels: Labels,
}

/// How indices lie on the nodes of the plain tree: the one that has node 0 as its root, counts
/// its nodes in order, and has only leaves at the odd ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Labels {
    Plain,
    Mirrored,
    /// For odd sizes, where a mirror would give the even indices children again.
    Shifted,
}

impl Tree {
    /// Two trees of depth at most `ceil(log2(size))`, each for half of the data. No index has
    /// children in both, but for index 0 of an odd size.
    pub const fn double(size: u32) -> [Self; 2] {
        let labels = match size % 2 {
            0 => Labels::Mirrored,
            _ => Labels::Shifted,
        };
        let plain = Self {
            size,
            labels: Labels::Plain,
        };
        [Self { size, labels }, plain]
    }

    /// The index without a parent. A tree of size 0 has none.
    pub fn root(self) -> Option<u32> {
        (self.size > 0).then(|| self.index(0))
    }

    /// The parent of `index`.
    pub fn parent(self, index: u32) -> Option<u32> {
        let node = self.node(index).filter(|&node| node > 0)?;
        let bit = 1 << node.trailing_zeros();
        let (below, beside) = (node - bit, (node - bit) | bit << 1);
        Some(self.index(if beside < self.size { beside } else { below }))
    }

    /// The left child of `index`. An index may have a right child alone.
    pub fn left(self, index: u32) -> Option<u32> {
        self.children(index)?[0]
    }

    /// The right child of `index`.
    pub fn right(self, index: u32) -> Option<u32> {
        self.children(index)?[1]
    }

    fn children(self, index: u32) -> Option<[Option<u32>; 2]> {
        let node = self.node(index)?;
        // Half of the node's lowest set bit, which for the root lies beyond all others.
        let reach = ((1_u64 << node.trailing_zeros()) / 2) as u32;
        let lower = (node > 0 && reach > 0).then(|| node - reach);
        let room = reach.min(self.size - 1 - node);
        let higher = room.checked_ilog2().map(|bits| node + (1 << bits));
        let children = match self.labels {
            Labels::Mirrored => [higher, lower],
            _ => [lower, higher],
        };
        Some(children.map(|child| Some(self.index(child?))))
    }

    fn node(self, index: u32) -> Option<u32> {
        (index < self.size).then(|| match self.labels {
            Labels::Plain => index,
            Labels::Mirrored => self.size - 1 - index,
            Labels::Shifted => index.checked_sub(1).unwrap_or(self.size - 1),
        })
    }

    fn index(self, node: u32) -> u32 {
        match self.labels {
            Labels::Plain => node,
            Labels::Mirrored => self.size - 1 - node,
            Labels::Shifted => (node + 1) % self.size,
        }
    }
}
