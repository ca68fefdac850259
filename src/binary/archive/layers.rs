//! The files that are left once archives have been unpacked over each other.

use std::collections::BTreeMap;

use crate::binary::content::{Content, Member};
use crate::binary::member_name::{join, split};

/// In a container layer, a `.wh.NAME` file deletes NAME, and an `OPAQUE` file empties its folder.
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";
const MOST_LINKS: usize = 40;

#[derive(Default)]
pub(in crate::binary) struct Files(pub BTreeMap<String, Member>);

impl Files {
    /// Unpacks a layer over the files so far. Deletions go first, as they apply only to lower layers.
    pub(super) fn apply_layer(&mut self, members: Vec<Member>) {
        let is_deletion = |member: &Member| split(&member.name).1.starts_with(WHITEOUT);
        let (deletions, members): (Vec<_>, _) = members.into_iter().partition(is_deletion);
        for deletion in deletions {
            match split(&self.landing(&deletion.name)) {
                (folder, OPAQUE) => self.empty(folder),
                (folder, name) => self.remove(&join(folder, &name[WHITEOUT.len()..])),
            }
        }
        // Neighbours mostly share a folder, which lands in the same place until a link is made or something is replaced.
        let mut last = None::<(String, String)>;
        for mut member in members {
            let (folder, name) = split(&member.name);
            let known = last.take().filter(|(known, _)| known == folder);
            let way = known.unwrap_or_else(|| (folder.to_owned(), self.real_folder(folder)));
            member.name = join(&way.1, name);
            let (count, is_link) = (
                self.0.len(),
                matches!(member.content, Content::Symlink(_) | Content::HardLink(_)),
            );
            if !matches!(member.content, Content::Folder) {
                self.empty(&member.name);
            }
            self.unpack(vec![member]);
            last = (!is_link && self.0.len() == count + 1).then_some(way);
        }
    }

    /// The path that `name` is unpacked to, once the symbolic links among its parent folders are resolved.
    pub(super) fn landing(&self, name: &str) -> String {
        let (folder, last) = split(name);
        join(&self.real_folder(folder), last)
    }

    fn real_folder(&self, folder: &str) -> String {
        let way = std::iter::successors(Some(folder.to_owned()), |folder| {
            self.through_first_link(folder)
        });
        way.take(MOST_LINKS).last().unwrap_or_default()
    }

    pub(in crate::binary) fn unpack(&mut self, members: Vec<Member>) {
        for mut member in members {
            // A hard link becomes a copy, as a later layer may delete the original.
            if let Content::HardLink(target) = &member.content
                && let Some(original) = self.0.get(&self.landing(target))
            {
                (member.size, member.content) = (original.size, original.content.clone());
            }
            self.0.insert(member.name.clone(), member);
        }
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
        self.empty(name);
    }

    pub(super) fn empty(&mut self, folder: &str) {
        if folder.is_empty() {
            return self.0.clear();
        }
        // `0` is the character after `/` in ASCII, so this range is every path below the folder.
        let inside = [folder, "/"].concat()..[folder, "0"].concat();
        let names: Vec<_> = self.0.range(inside).map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|name| _ = self.0.remove(name));
    }

    /// Looks up the member called `name`, following symbolic links.
    pub(in crate::binary) fn follow(&self, name: &str) -> Option<&Member> {
        let mut name = name.to_owned();
        for _ in 0..MOST_LINKS {
            match self.0.get(&name) {
                Some(member) if !matches!(member.content, Content::Symlink(_)) => {
                    return Some(member);
                }
                _ => name = self.through_first_link(&name)?,
            }
        }
        None
    }

    fn through_first_link(&self, name: &str) -> Option<String> {
        let mut ends = name
            .match_indices('/')
            .map(|(end, _)| end)
            .chain([name.len()]);
        ends.find_map(|end| match &self.0.get(&name[..end])?.content {
            Content::Symlink(target) => {
                let reached = join(split(&name[..end]).0, target);
                Some(join(&reached, name[end..].trim_start_matches('/')))
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(layers: &[&str]) -> String {
        let mut files = Files::default();
        for layer in layers {
            let member = |name: &str| Member {
                name: join("", name.split('>').next().unwrap()),
                size: 0,
                content: if let Some((_, target)) = name.split_once('>') {
                    Content::Symlink(target.to_owned())
                } else if name.ends_with('/') {
                    Content::Folder
                } else {
                    Content::Other
                },
            };
            files.apply_layer(layer.split(' ').map(member).collect());
        }
        crate::words::join(files.0.keys(), " ")
    }

    #[test]
    fn a_layer_deletes_and_replaces_only_what_it_names() {
        for (layers, expected) in [
            (&["a/x a/y ab a.b", ".wh.a"][..], "a.b ab"),
            (&["a/x a/y b", "a/z a/.wh..wh..opq"], "a/z b"),
            (&["a/x", "a/x a/.wh.x"], "a/x"),
            (&["a/x", "a"], "a"),
            (&["l>a a/x a/y", "l/x l/.wh.y"], "a/x l"),
            (&["l>a a/x", "l/ l/x"], "a/x l l/x"),
            (&["a/x", "./ a/ a/y"], " a a/x a/y"),
            (&["a/x b", ".wh..wh..opq c"], "c"),
        ] {
            assert_eq!(left(layers), expected, "{layers:?}");
        }
    }
}
