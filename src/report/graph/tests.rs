//! Tables of orders, and how they are drawn.

use super::*;
use crate::report::{
    PlatformReport,
    examples::{fail, platform},
};

fn rows(platform: &PlatformReport) -> Vec<&SetRow> {
    platform.sets.iter().map(|set| &set.row).collect()
}

fn many(count: usize, set: impl Fn(usize) -> String) -> String {
    (0..count).map(set).join(" ")
}

#[test]
fn sets_fall_into_columns_and_boxes_with_their_nearest_needs() {
    for (sets, columns, unordered) in [
        ("", "", ""),
        ("a b", "", "a b"),
        ("a b:a c", "a | b:a", "c"),
        ("a b:a c:a", "a | b+c:a", ""),
        ("a b:a c:a d:c", "a | b:a c:a | d:c", ""),
        ("a b:a c:a,b d:b", "a | b:a | c+d:b", ""),
        ("a b c:a d:b,c", "a b | c:a | d:b,c", ""),
        ("a:gone", "", "a"),
    ] {
        let platform = platform(sets);
        let names = |sets: &[&SetRow], between| sets.iter().map(|it| &it.name).join(between);
        let block = |block: &Block| {
            let text = format!("{}:{}", names(&block.sets, "+"), block.needs.join(","));
            text.trim_end_matches(':').to_owned()
        };
        let found = columns_of(&rows(&platform));
        let mut text = found.0.iter().map(|it| it.iter().map(block).join(" "));
        assert_eq!(text.join(" | "), columns, "{sets}");
        assert_eq!(names(&found.1, " "), unordered, "{sets}");
    }
}

#[test]
fn every_set_is_drawn_once_and_apart_in_a_picture_of_bounded_size() {
    let star = format!("a b:a {}", many(98, |n| format!("app-{n}:a,b")));
    let tree = format!("s0 {}", many(99, |n| format!("s{}:s{}", n + 1, n / 5)));
    let long = many(100, |n| format!("{n:x>63}"));
    for (sets, arrows, width, height) in [
        ("a b:a c:b d:b e", 2, 400, 200),
        (&star, 2, 900, 600),
        (&tree, 36, 900, 3200),
        (&many(100, |n| format!("app-{n}")), 0, SHELF_WIDTH, 300),
        (&long, 0, SHELF_WIDTH, 800),
    ] {
        let platform = platform(sets);
        let graph = Graph::of(&rows(&platform));
        let drawn = graph.nodes.iter().map(|node| &node.row.name).sorted();
        assert!(drawn.eq(rows(&platform).iter().map(|it| &it.name).sorted()));
        assert_eq!(graph.arrows.len(), arrows, "{sets}");
        assert!(graph.width <= width && graph.height <= height, "{sets}");
        let is_before = |a: Area, b: Area| a.x + a.width < b.x || a.y + a.height < b.y;
        for (index, a) in graph.nodes.iter().enumerate() {
            assert!(a.area.x + a.area.width <= graph.width);
            assert!(a.area.y + a.area.height <= graph.height);
            for b in &graph.nodes[..index] {
                assert!(is_before(a.area, b.area) || is_before(b.area, a.area));
            }
        }
    }
}

#[test]
fn an_arrow_that_skips_a_column_has_a_lane_of_its_own() {
    let platform = platform("a b c:a d:a e:c,b");
    let graph = Graph::of(&rows(&platform));
    let long = graph.arrows.iter().map(|arrow| &arrow.path);
    let long = long.filter(|path| path.matches('C').count() == 2);
    let path = long.exactly_one().ok().unwrap();
    let lane = path.split('H').nth(1).unwrap().rsplit(' ').next().unwrap();
    let lane: usize = lane.parse().unwrap();
    for node in &graph.nodes {
        let is_crossed = (node.area.y..=node.area.y + NODE_HEIGHT).contains(&lane);
        assert!(!(["c", "d"].contains(&&*node.row.name) && is_crossed));
    }
}

#[test]
fn only_an_arrow_that_holds_a_set_up_blocks() {
    let mut platform = platform("a b c:a,b");
    fail(&mut platform, "a", "");
    let graph = Graph::of(&rows(&platform));
    let blocks = Vec::from_iter(graph.arrows.iter().map(|arrow| arrow.blocks));
    assert_eq!(blocks, [false, true]);
}
