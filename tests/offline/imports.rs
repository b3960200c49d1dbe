//! Which file of `src` uses which, following `use` items and paths through re-exports.
//!
//! It reads tokens instead of a syntax tree, so that paths inside macros count too.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path, or of a module's place in the crate.
type Path = Vec<String>;

/// The files that each file uses, by their paths below `src`.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Path>,
    globs: Vec<Path>,
    mentioned: Vec<Path>,
}

enum Resolved {
    Module(Path),
    /// An item, by the module that defines it.
    Item(Path),
}

#[derive(Default)]
struct Crate(BTreeMap<Path, Module>);

/// Takes the path below `src` and the text of each file. Code under `#[cfg(test)]` is left out.
pub fn graph(files: &[(String, String)]) -> Graph {
    let mut all = Crate::default();
    for (file, text) in files {
        let segments = file.trim_end_matches(".rs").split('/');
        let module = segments.filter(|name| !["mod", "lib"].contains(name));
        let tokens = text
            .parse()
            .unwrap_or_else(|error| panic!("{file}: {error}"));
        all.scan(file, &module.map(Into::into).collect(), tokens);
    }
    let mut graph = Graph::new();
    for (place, module) in &all.0 {
        let used = graph.entry(module.file.clone()).or_default();
        let items = module.imported.values().chain(&module.mentioned);
        for path in items {
            if let Some(Resolved::Item(home)) = all.resolve(place, path) {
                used.insert(all.0[&home].file.clone());
            }
        }
        for path in &module.globs {
            if let Some(Resolved::Module(home) | Resolved::Item(home)) = all.resolve(place, path) {
                used.insert(all.0[&home].file.clone());
            }
        }
        used.remove(&module.file);
    }
    graph
}

/// The shortest circle through each file that lies on one, as `a -> b -> a`.
pub fn circles(graph: &Graph) -> BTreeSet<String> {
    let mut circles = BTreeSet::new();
    for start in graph.keys() {
        let mut routes = std::collections::VecDeque::from([vec![start.as_str()]]);
        let mut seen = BTreeSet::new();
        while let Some(mut route) = routes.pop_front() {
            let used = &graph[*route.last().unwrap()];
            if used.contains(start) {
                let first = (0..route.len()).min_by_key(|at| route[*at]).unwrap();
                route.rotate_left(first);
                circles.insert(format!("{} -> {}", route.join(" -> "), route[0]));
                break;
            }
            for next in used.iter().filter(|next| seen.insert(*next)) {
                routes.push_back([&route[..], &[next.as_str()]].concat());
            }
        }
    }
    circles
}

impl Crate {
    fn scan(&mut self, file: &str, place: &Path, tokens: TokenStream) {
        self.0.entry(place.clone()).or_default().file = file.into();
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let module = self.0.get_mut(place).unwrap();
            let consumed = match rest {
                [hash, TokenTree::Group(attribute), ..]
                    if is(hash, "#") && is_for_tests(attribute.stream()) =>
                {
                    rest.iter()
                        .position(ends_item)
                        .map_or(rest.len(), |end| end + 1)
                }
                [keyword, name, TokenTree::Group(body), ..] if is(keyword, "mod") => {
                    self.scan(file, &child(place, &name.to_string()), body.stream());
                    3
                }
                [keyword, TokenTree::Ident(_), ..] if is(keyword, "use") => {
                    let end = rest.iter().position(|token| is(token, ";")).unwrap();
                    module.add_use(Path::new(), &rest[1..end]);
                    end
                }
                [keyword, TokenTree::Ident(name), ..] if defines_item(keyword) => {
                    module.defined.insert(name.to_string());
                    1
                }
                [TokenTree::Group(group), ..] => {
                    self.scan(file, place, group.stream());
                    1
                }
                _ => {
                    let path = leading_path(rest);
                    let length = (path.len() * 3).saturating_sub(2).max(1);
                    if path.len() > 1 {
                        module.mentioned.push(path);
                    }
                    length
                }
            };
            rest = &rest[consumed..];
        }
    }

    /// `None` for a path that leads out of the crate.
    fn resolve(&self, from: &Path, path: &[String]) -> Option<Resolved> {
        let mut place = from.clone();
        for (index, name) in path.iter().enumerate() {
            let is_last = index + 1 == path.len();
            let found = match name.as_str() {
                "crate" => Resolved::Module(Path::new()),
                "self" => continue,
                "super" => Resolved::Module(place.split_last()?.1.to_vec()),
                _ => self.look_up(&place, name, is_last)?,
            };
            match found {
                Resolved::Module(module) => place = module,
                item => return Some(item),
            }
        }
        Some(Resolved::Module(place))
    }

    /// A function may share its name with a module, which is meant unless the name ends the path.
    fn look_up(&self, place: &Path, name: &str, is_last: bool) -> Option<Resolved> {
        let module = &self.0[place];
        let submodule = child(place, name);
        let imported = module.imported.get(name);
        let means_import = is_last && imported.is_some();
        if self.0.contains_key(&submodule) && !means_import {
            return Some(Resolved::Module(submodule));
        }
        if let Some(path) = imported {
            let is_external_crate = path[0] == name && !self.0.contains_key(&submodule);
            return if is_external_crate {
                None
            } else {
                self.resolve(place, path)
            };
        }
        if module.defined.contains(name) {
            return Some(Resolved::Item(place.clone()));
        }
        // Only globs that lead down are followed, since those that lead up could loop.
        let mut globs = module.globs.iter().map(|glob| [&place[..], glob].concat());
        globs.find_map(|below| {
            self.0
                .get(&below)
                .and_then(|_| self.look_up(&below, name, is_last))
        })
    }
}

impl Module {
    fn add_use(&mut self, mut path: Path, tree: &[TokenTree]) {
        let mut alias = None;
        for (index, token) in tree.iter().enumerate() {
            match token {
                TokenTree::Group(group) => {
                    let inner = Vec::from_iter(group.stream());
                    let branches = inner.split(|token| is(token, ","));
                    for branch in branches.filter(|branch| !branch.is_empty()) {
                        self.add_use(path.clone(), branch);
                    }
                    return;
                }
                _ if is(token, "*") => return self.globs.push(path),
                _ if is(token, "as") => {
                    alias = Some(tree[index + 1].to_string());
                    break;
                }
                TokenTree::Ident(name) if name != "self" => path.push(name.to_string()),
                _ => {}
            }
        }
        let name = alias.unwrap_or_else(|| path.last().unwrap().clone());
        // `_` and imports inside functions can repeat a name, and the replaced path still counts.
        self.mentioned.extend(self.imported.insert(name, path));
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_for_tests(attribute: TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    text == "cfg(test)" || text.starts_with("cfg(all(test,")
}

fn ends_item(token: &TokenTree) -> bool {
    is(token, ";")
        || matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

fn defines_item(keyword: &TokenTree) -> bool {
    ["struct", "enum", "trait", "type", "fn", "const", "static"]
        .iter()
        .any(|text| is(keyword, text))
}

/// The `a::b::c` that the tokens start with.
fn leading_path(mut tokens: &[TokenTree]) -> Path {
    let mut path = Path::new();
    while let [TokenTree::Ident(name), rest @ ..] = tokens {
        path.push(name.to_string());
        match rest {
            [first, second, rest @ ..] if is(first, ":") && is(second, ":") => tokens = rest,
            _ => break,
        }
    }
    path
}

fn child(place: &Path, name: &str) -> Path {
    [&place[..], &[name.into()]].concat()
}
