//! A logical shape as CSV: each rank's neighbours in its rings and trees.

use std::io::Write;

use anyhow::Result;
use jumar::topology::{Dims, Direction, Group, Tree};

const HEADER: &str = "dims,rank,dimension,kind,index,size,next,previous,\
                      parent0,left0,right0,parent1,left1,right1";

/// Without `all_trees`, only the trees that astra-sim has too, so that the two can be compared.
pub fn write(dims: &Dims, all_trees: bool, out: &mut dyn Write) -> Result<()> {
    let (name, last) = (dims.to_string(), dims.sizes().len() - 1);
    writeln!(out, "{HEADER}")?;
    for rank in 0..dims.ranks() {
        for dimension in 0..=last {
            let group = dims.group(rank, dimension)?;
            let (index, size) = (group.index(rank)?, group.size());
            let start = |kind| format!("{name},{rank},{dimension},{kind},{index},{size}");
            let next = group.receiver(rank, Direction::Clockwise)?;
            let previous = group.sender(rank, Direction::Clockwise)?;
            writeln!(out, "{},{next},{previous},,,,,,", start("ring"))?;
            if all_trees || (dimension == last && size > 1 && size.is_power_of_two()) {
                writeln!(out, "{},,{}", start("tree"), tree_cells(group, index)?)?;
            }
        }
    }
    Ok(())
}

fn tree_cells(group: Group, index: u32) -> Result<String> {
    let mut cells = String::new();
    for tree in Tree::double(group.size()) {
        for other in [tree.parent(index), tree.left(index), tree.right(index)] {
            let rank = other.map(|other| group.member(other)).transpose()?;
            cells += &format!(",{}", rank.map_or(-1, i64::from));
        }
    }
    Ok(cells)
}
