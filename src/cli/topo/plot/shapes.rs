//! The few SVG elements that the picture is made of.

use svg::node::element::{Circle, Path, Rectangle, Text};

#[derive(Clone, Copy)]
pub struct Rect {
    pub x: i32,
    pub y: i32,
    pub width: i32,
    pub height: i32,
}

impl Rect {
    pub fn filled(self, colour: &str) -> Rectangle {
        let corner = Rectangle::new().set("x", self.x).set("y", self.y);
        let sized = corner.set("width", self.width).set("height", self.height);
        sized.set("fill", colour)
    }
}

pub fn dot(x: i32, y: i32, radius: i32, colour: &str) -> Circle {
    let centre = Circle::new().set("cx", x).set("cy", y);
    centre.set("r", radius).set("fill", colour)
}

/// A line in the colour of its group.
pub fn stroke(data: String) -> Path {
    Path::new().set("d", data).set("fill", "none")
}

/// A line of text whose middle is at `y`.
pub fn text(x: i32, y: i32, words: &str) -> Text {
    Text::new(words).set("x", x).set("y", y + 4)
}
