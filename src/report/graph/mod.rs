//! Lays out what waits for what, from left to right. Lengths are in pixels.
//!
//! Three things keep a large platform readable: sets at the end of the order that follow the same
//! sets share one box and its arrows, an arrow that others imply is left out, and no arrow passes
//! behind a box.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;

use super::{SetRow, SetState};
use crate::plan::{order::grouped, platform::SetOrder};

const NODE_HEIGHT: usize = 24;
/// Between the sets of a box, and around them.
const PADDING: usize = 5;
const ROW_GAP: usize = 10;
const COLUMN_GAP: usize = 64;
/// The font is monospaced. `LABEL_MARGIN` includes room for the status dot.
const LETTER_WIDTH: f32 = 7.3;
const LABEL_MARGIN: usize = 28;
const LONGEST_LABEL: usize = 28;
/// A box grows sideways past this many rows, up to its greatest width.
const BOX_ROWS: usize = 12;
const BOX_WIDTH: usize = 560;
/// The sets that neither follow nor are followed fill rows of at least this width, below the others.
const SHELF_WIDTH: usize = 960;

#[derive(Debug, Default, Serialize)]
pub struct Graph<'a> {
    width: usize,
    height: usize,
    nodes: Vec<Node<'a>>,
    /// Around the sets that share their arrows.
    boxes: Vec<Area>,
    /// The arrows that block a set come last, so that they are drawn on top.
    arrows: Vec<Arrow>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
struct Area {
    x: usize,
    y: usize,
    width: usize,
    height: usize,
}

#[derive(Debug, Serialize)]
struct Node<'a> {
    row: &'a SetRow,
    label: String,
    area: Area,
}

#[derive(Debug, Serialize)]
struct Arrow {
    /// In SVG's syntax.
    path: String,
    /// Whether a set at its head waits for the set at its tail.
    blocks: bool,
}

/// One set, or several in a box.
struct Block<'a> {
    sets: Vec<&'a SetRow>,
    needs: Vec<&'a str>,
}

/// What takes up height in a column.
enum Slot<'a> {
    Block(Block<'a>),
    /// The arrows of this set pass through to later columns.
    Lane(&'a str),
}

/// The arrows of one set, as far as they have been laid out.
struct Trail {
    path: String,
    y: usize,
}

impl<'a> Graph<'a> {
    pub fn of(rows: &[&'a SetRow]) -> Self {
        let (columns, unordered) = columns_of(rows);
        let mut last_use = BTreeMap::new();
        for (index, blocks) in columns.iter().enumerate() {
            let needs = blocks.iter().flat_map(|block| &block.needs);
            last_use.extend(needs.map(|need| (*need, index)));
        }
        let (mut graph, mut trails) = (Self::default(), BTreeMap::new());
        for (index, blocks) in columns.into_iter().enumerate() {
            let goes_on = |set: &&str| last_use.get(set).is_some_and(|last| *last > index);
            let lanes = trails.keys().copied().filter(goes_on).map(Slot::Lane);
            let slots = lanes.chain(blocks.into_iter().map(Slot::Block)).collect();
            trails = graph.add_column(slots, &trails);
        }
        if !unordered.is_empty() {
            let y = graph.height + if graph.height > 0 { NODE_HEIGHT } else { 0 };
            let per_row = graph.width.max(SHELF_WIDTH) / (node_width(&unordered) + PADDING);
            graph.add_grid(&unordered, per_row, (0, y));
        }
        graph.arrows.sort_by_key(|arrow| arrow.blocks);
        graph
    }

    /// Each slot comes as near as it can to the height of the arrows that reach it.
    fn add_column(
        &mut self,
        slots: Vec<Slot<'a>>,
        trails: &BTreeMap<&'a str, Trail>,
    ) -> BTreeMap<&'a str, Trail> {
        let left = self.width;
        let x = if left > 0 { left + COLUMN_GAP } else { 0 };
        let curve_to = |trail: &Trail, y: usize| {
            let middle = left.midpoint(x);
            format!(
                "{}H{left}C{middle} {} {middle} {y} {x} {y}",
                trail.path, trail.y
            )
        };
        let preferred_y = |slot: &Slot| {
            let sources = match slot {
                Slot::Block(block) => &block.needs,
                Slot::Lane(set) => std::slice::from_ref(set),
            };
            let heights = sources.iter().filter_map(|set| trails.get(set));
            heights.map(|trail| trail.y).sum::<usize>() / sources.len().max(1)
        };
        // Large boxes go to the bottom of the column, where they do not push the other sets far down.
        let size = |slot: &Slot| match slot {
            Slot::Block(block) => block.sets.len(),
            Slot::Lane(_) => 1,
        };
        let place = |slot: &Slot| (size(slot) > BOX_ROWS / 2, preferred_y(slot), size(slot));
        let (mut next, mut free) = (BTreeMap::new(), 0);
        for slot in slots.into_iter().sorted_by_key(place) {
            let preferred_y = preferred_y(&slot);
            match slot {
                Slot::Lane(set) => {
                    let y = preferred_y.max(free);
                    let path = |trail| curve_to(trail, y);
                    next.extend(
                        trails
                            .get(set)
                            .map(path)
                            .map(|path| (set, Trail { path, y })),
                    );
                    free = y + ROW_GAP;
                    self.height = self.height.max(y + 1);
                }
                Slot::Block(Block { sets, needs }) => {
                    let top = preferred_y.saturating_sub(NODE_HEIGHT / 2).max(free);
                    let area = self.add_block(&sets, (x, top));
                    let y = top + NODE_HEIGHT / 2;
                    for (need, trail) in needs.iter().filter_map(|it| trails.get_key_value(it)) {
                        self.arrows.push(Arrow {
                            path: curve_to(trail, y) + "m-6 -4l6 4l-6 4",
                            blocks: sets.iter().any(|set| waits_for(set, need)),
                        });
                    }
                    if let [set] = sets[..] {
                        let path = format!("M{} {y}", x + area.width);
                        next.insert(set.name.as_str(), Trail { path, y });
                    }
                    free = top + area.height + ROW_GAP;
                }
            }
        }
        next
    }

    fn add_block(&mut self, sets: &[&'a SetRow], (x, y): (usize, usize)) -> Area {
        if sets.len() == 1 {
            return self.add_grid(sets, 1, (x, y));
        }
        let most = BOX_WIDTH / (node_width(sets) + PADDING);
        let per_row = sets.len().div_ceil(BOX_ROWS).min(most);
        let grid = self.add_grid(sets, per_row, (x + PADDING, y + PADDING));
        let area = Area {
            x,
            y,
            width: grid.width + 2 * PADDING,
            height: grid.height + 2 * PADDING,
        };
        self.boxes.push(area);
        self.grow_around(area)
    }

    /// `sets` must not be empty, and `per_row` must be at least 1.
    fn add_grid(&mut self, sets: &[&'a SetRow], per_row: usize, (x, y): (usize, usize)) -> Area {
        let width = node_width(sets);
        let (across, down) = (width + PADDING, NODE_HEIGHT + PADDING);
        let node = |(index, row): (usize, &&'a SetRow)| Node {
            row,
            label: label(&row.name),
            area: Area {
                x: x + index % per_row * across,
                y: y + index / per_row * down,
                width,
                height: NODE_HEIGHT,
            },
        };
        self.nodes.extend(sets.iter().enumerate().map(node));
        self.grow_around(Area {
            x,
            y,
            width: sets.len().min(per_row) * across - PADDING,
            height: sets.len().div_ceil(per_row) * down - PADDING,
        })
    }

    fn grow_around(&mut self, area: Area) -> Area {
        self.width = self.width.max(area.x + area.width);
        self.height = self.height.max(area.y + area.height);
        area
    }
}

/// The blocks of each column, and the sets that neither follow nor are followed.
fn columns_of<'a>(rows: &[&'a SetRow]) -> (Vec<Vec<Block<'a>>>, Vec<&'a SetRow>) {
    let by_name = BTreeMap::from_iter(rows.iter().map(|row| (row.name.as_str(), *row)));
    let needs = |row: &SetRow| BTreeSet::from_iter(row.depends_on.iter().cloned());
    let order = SetOrder::from_iter(rows.iter().map(|row| (row.name.clone(), needs(row))));
    let followed = BTreeSet::from_iter(rows.iter().flat_map(|row| &row.depends_on));
    let nearest_needs = |set: &str| -> Vec<&'a str> {
        let mut needs = Vec::from_iter(order.needs(set).filter_map(|it| by_name.get(it.as_str())));
        if needs.len() > 1 {
            let implied =
                BTreeSet::from_iter(needs.iter().flat_map(|it| order.all_needs(&it.name)));
            needs.retain(|need| !implied.contains(need.name.as_str()));
        }
        needs.iter().map(|need| need.name.as_str()).collect()
    };
    let (mut columns, mut unordered) = (Vec::new(), Vec::new());
    for level in order.levels() {
        let sets = level.iter().filter_map(|name| by_name.get(name.as_str()));
        let alike = grouped(sets.map(|set| {
            let alone = followed.contains(&set.name).then_some(&set.name);
            ((nearest_needs(&set.name), alone), *set)
        }));
        let mut blocks = Vec::new();
        for ((needs, alone), sets) in alike {
            match needs.is_empty() && alone.is_none() {
                true => unordered = sets,
                false => blocks.push(Block { sets, needs }),
            }
        }
        columns.push(blocks);
    }
    (columns, unordered)
}

fn waits_for(set: &SetRow, need: &str) -> bool {
    set.status == SetState::Waiting && set.waits_for.iter().any(|it| it == need)
}

/// A long name loses its middle, since generated names differ at either end.
fn label(name: &str) -> String {
    let letters = Vec::from_iter(name.chars());
    if letters.len() <= LONGEST_LABEL {
        return name.into();
    }
    let kept = (LONGEST_LABEL - 1) / 2;
    let (start, end) = (&letters[..kept], &letters[letters.len() - kept..]);
    start.iter().chain(&['…']).chain(end).collect()
}

fn node_width(sets: &[&SetRow]) -> usize {
    let letters = sets.iter().map(|set| label(&set.name).chars().count());
    (letters.max().unwrap_or(0) as f32 * LETTER_WIDTH) as usize + LABEL_MARGIN
}

#[cfg(test)]
mod tests;
