//! What a file turned out to be, before it is known which package it belongs to, or whether a later
//! layer of an image deletes it.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::archive::oci::Document;
use super::fault::{Fault, Read};
use super::member_name::join;
use super::package::Manifest;
use super::{BinaryFile, limits};

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Content {
    /// Shared, as stacking an image's layers copies their members.
    #[serde(with = "super::stored")]
    Binary(Arc<BinaryFile>),
    Archive(Listing),
    /// Says which files belong to a package.
    Manifest(Box<Manifest>),
    /// The lines that matter of another file of a package's record.
    Lines(Vec<String>),
    /// Says which layers make up a container image.
    ImageDocument(Box<Document>),
    Folder,
    /// A symbolic link. The target is relative to the link's folder, or to the archive's root if it starts with `/`.
    Symlink(String),
    /// A hard link. The target is relative to the archive's root.
    HardLink(String),
    /// A file that may hold device code but cannot be read, with the reason.
    Unread(Cow<'static, str>),
    Failed(Box<Fault>),
    Other,
}

impl From<Read<Content>> for Content {
    fn from(outcome: Read<Content>) -> Self {
        outcome.unwrap_or_else(|fault| Self::Failed(Box::new(fault)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum ListingKind {
    Folder,
    Zip,
    Tar,
    /// A tar without its end mark: cut short, or a layer as umoci writes it.
    OpenEndedTar,
    /// A Debian package.
    Ar,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listing {
    pub kind: ListingKind,
    pub members: Vec<Member>,
    /// The hexadecimal hash of the archive's stored bytes. Computed only if it may be a container layer.
    pub digest: Option<String>,
    pub is_compressed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    /// The member's normalised path: `/` between its parts, and none of them `.` or `..`.
    pub name: String,
    pub size: u64,
    pub content: Content,
}

impl Listing {
    pub(super) fn new(kind: ListingKind) -> Self {
        Self {
            kind,
            members: Vec::new(),
            digest: None,
            is_compressed: false,
        }
    }

    pub(super) fn add(&mut self, name: &str, size: u64, content: Content) -> Read<()> {
        if self.members.len() >= limits::MEMBERS {
            let most = limits::MEMBERS;
            return Err(Fault::past_limit(format!("it has over {most} members")));
        }
        self.members.push(Member {
            name: join("", name),
            size,
            content,
        });
        Ok(())
    }
}
