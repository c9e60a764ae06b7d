//! `jumar topo --plot`.

use serde_json::json;
use svg::node::Attributes;
use svg::node::element::tag::Type;
use svg::parser::Event;

use super::command::topo;
use super::fixtures::*;

fn picture(args: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("machine.svg");
    topo(&format!("{args} --plot {}", path.display()), 0);
    std::fs::read_to_string(path).unwrap()
}

fn elements(picture: &str) -> Vec<(&str, Attributes)> {
    let opened = |event| match event {
        Event::Tag(name, Type::Start | Type::Empty, attributes) => Some((name, attributes)),
        Event::Error(error) => panic!("{error}"),
        _ => None,
    };
    svg::read(picture).unwrap().filter_map(opened).collect()
}

fn counts(picture: &str) -> [usize; 5] {
    let elements = elements(picture);
    let classes: Vec<_> = elements.iter().filter_map(|it| it.1.get("class")).collect();
    ["device", "server", "link", "switch", "uplink"]
        .map(|class| classes.iter().filter(|&&it| &**it == class).count())
}

#[test]
fn every_device_and_link_of_64_ranks_is_drawn_apart_and_within_a_screen() {
    for (preset, servers, links, switches, uplinks) in [
        ("950", 8, 224, 1, 64),
        ("950-pod", 1, 224, 1, 64),
        ("950-4x4", 4, 96, 5, 128),
        ("950-16", 4, 480, 1, 64),
        ("950-clos", 4, 0, 1, 64),
        ("950-2d", 1, 448, 1, 64),
        ("910b", 8, 224, 1, 64),
        ("910b-16", 4, 224, 5, 128),
        ("910-93", 4, 32, 6, 192),
    ] {
        let picture = picture(&format!("--topology {preset} --ranks 64"));
        assert_eq!(
            counts(&picture),
            [64, servers, links, switches, uplinks],
            "{preset}"
        );
        let elements = elements(&picture);
        let number = |of: &Attributes, key: &str| of[key].parse::<i32>().unwrap();
        let [width, height] = ["width", "height"].map(|key| number(&elements[0].1, key));
        assert!(
            width <= 1920 && height <= 1200,
            "{preset}: {width} x {height}"
        );
        let circles = elements.iter().filter(|it| it.0 == "circle");
        let circles = circles.map(|it| ["cx", "cy", "r"].map(|key| number(&it.1, key)));
        let devices: Vec<_> = circles.filter(|&[.., radius]| radius > 10).collect();
        assert_eq!(devices.len(), 64);
        for (at, &[x, y, radius]) in devices.iter().enumerate() {
            assert!((radius..width - radius).contains(&x) && (radius..height).contains(&y));
            let is_apart = |it: &[i32; 3]| (it[0] - x).abs().max((it[1] - y).abs()) > 2 * radius;
            assert!(devices[..at].iter().all(is_apart), "{preset}: rank {at}");
        }
    }
}

#[test]
fn the_legend_tells_full_meshes_from_others() {
    let grid = picture("--topology 950-2d --dims 4x3");
    assert!(grid.contains("18 links, fully meshed in groups of 4: direct"));
    assert!(grid.contains("12 links, fully meshed in groups of 3: direct"));
    assert!(picture("--ranks 11").contains("31 links: direct"));
}

#[test]
fn a_machine_without_links_is_drawn() {
    assert_eq!(counts(&picture("--ranks 1")), [1, 1, 0, 0, 0]);
    let unwired = picture(&format!("--rank-table {V2_0}"));
    assert_eq!(counts(&unwired), [4, 2, 0, 0, 0]);
    assert!(unwired.contains("links are unknown"));
}

#[test]
fn a_users_names_stay_text() {
    let name = json!("</text><b>&\u{1}\u{ffff}").to_string();
    let table = std::fs::read_to_string(V2_0).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        table.replace("\"ash\"", &name).replace("\"red\"", &name),
    )
    .unwrap();
    let path = file.path().display();
    let picture = picture(&format!("--rank-table {path} --topo-file {WIRING}"));
    let escaped = r"&lt;/text&gt;&lt;b&gt;&amp;\u{1}\u{ffff}";
    assert_eq!(picture.matches(escaped).count(), 2);
    assert!(elements(&picture).iter().all(|it| it.0 != "b"));
}

#[test]
fn what_cannot_be_drawn_is_refused_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    for (ranks, name, cause) in [
        (1025, "a.svg", "at most 1024 ranks, not 1025"),
        (8, "a.png", "ends in .svg"),
        (8, "missing/a.svg", "No such file"),
    ] {
        let path = folder.path().join(name);
        let message = topo(&format!("--ranks {ranks} --plot {}", path.display()), 2);
        assert!(
            message.contains(name) && message.contains(cause),
            "{message}"
        );
        assert!(!path.exists());
    }
}
